"""An FVP's command line, whichever firmware it runs."""

from collections.abc import Iterable, Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from hilt.passes.base.errors import ConfigError
from hilt.targets.ethosu.npu import Npu

from ..systems import subsystem_with
from .install import HOW_TO_GET_AN_FVP, Description, describe, executable_names, find_fvp

if TYPE_CHECKING:
    from ..keys import FvpEntry

Parameters = Mapping[str, str | int]

_TERMINALS = (0, 1, 2, 5)
_FOLDER = "cpu0.semihosting-cwd"


class FvpCommand:
    def __init__(self, label: str, npu: Npu, entry: "FvpEntry") -> None:
        self._label, self._npu, self._entry = label, npu, entry
        self.is_320 = subsystem_with(npu).board == "mps4"
        self.board = "mps4_board." if self.is_320 else "mps3_board."
        self.subsystem = "mps4_board.subsystem." if self.is_320 else ""
        self.counts_cycles = entry.count_cycles and not any(
            name.endswith("ethosu.extra_args") and "--fast" in str(value)
            for name, value in entry.parameters.items()
        )

    @property
    def executable(self) -> Path:
        if executable := find_fvp(self._npu, self._entry):
            return executable
        raise ConfigError(f"{self._label} needs {executable_names(self._npu)[0]}. {HOW_TO_GET_AN_FVP}")

    @cached_property
    def description(self) -> Description:
        return describe(self.executable)

    def semihosting_in(self, folder: Path) -> Parameters:
        if self.subsystem + _FOLDER in self._entry.parameters:
            raise ConfigError(
                f"{self._label}: hilt gives the firmware a private folder, so remove "
                f"{self.subsystem}{_FOLDER} from the lab file's `parameters`."
            )
        return {f"{self.subsystem}cpu0.semihosting-enable": 1, self.subsystem + _FOLDER: str(folder)}

    def words(self, elf: Path, parameters: Parameters) -> list[str]:
        """`parameters` are those that the firmware needs."""
        pairs = (("-C", f"{name}={value}") for name, value in self._with_usual(parameters).items())
        return [str(self.executable), "-a", str(elf), *(word for pair in pairs for word in pair)]

    def examine(self, parameters: Parameters) -> str:
        """Its version. A ConfigError names each parameter that it would be given and does not list."""
        version, listed = self.description.version, self.description.parameters
        name = f"Fast Models {'.'.join(map(str, version))}" if version else "an FVP that names no version"
        if not listed:
            return f"{name}, which lists no parameters"
        missing = self._with_usual(parameters).keys() - listed
        problems = []
        if own := missing - self._entry.parameters.keys():
            only_semihosting = not self._entry.runner and all("semihosting" in each for each in own)
            cure = 'set link = "uart" in the lab file' if only_semihosting else "is it the right FVP?"
            problems.append(f"lacks {_listed(own)}, which hilt sets for an {self._npu.name}; {cure}")
        if given := missing - own:
            problems.append(f"lacks {_listed(given)}; correct the lab file's `parameters`")
        if problems:
            raise ConfigError("\n      ".join(f"{name} {problem}" for problem in problems))
        return f"{name}, which has all the parameters that it is given"

    def _with_usual(self, parameters: Parameters) -> dict[str, str | int]:
        values: dict[str, str | int] = {
            f"{self.subsystem}ethosu.num_macs": self._npu.macs,
            f"{self.board}visualisation.disable-visualisation": 1,
            **{f"{self.board}telnetterminal{number}.start_telnet": 0 for number in _TERMINALS},
        }
        if self.is_320:
            values["vis_hdlcd.disable_visualisation"] = 1
        if not self._entry.count_cycles:
            values[f"{self.subsystem}ethosu.extra_args"] = "--fast"
        return {**values, **parameters, **self._entry.parameters}


def _listed(names: Iterable[str]) -> str:
    return ", ".join(sorted(names))
