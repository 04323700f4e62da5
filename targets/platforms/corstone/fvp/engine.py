"""The engine `fvp`."""

from functools import cached_property

from hilt.passes.base.errors import ConfigError
from hilt.targets.engine import Fidelity
from hilt.targets.monitor.engine import FirmwareEngine

from ..keys import FvpEntry
from .device import FvpDevice
from .install import HOW_TO_GET_AN_FVP, find_fvp


class FvpEngine(FirmwareEngine):
    lab_keys = FvpEntry
    fidelity = Fidelity.FVP

    @cached_property
    def description(self) -> str:  # type: ignore[override]
        entry = self.spec.keys(FvpEntry)
        mode = "counting cycles" if entry.count_cycles else "in fast mode"
        return f"hilt's firmware on {find_fvp(self.npu, entry) or 'an FVP'}, {self.npu.name} {mode}"

    def require_tools(self) -> None:
        if not find_fvp(self.npu, self.spec.keys(FvpEntry)):
            raise ConfigError(f"{self.name} needs Arm's FVP, and none was found. {HOW_TO_GET_AN_FVP}")
        super().require_tools()

    def examine(self) -> str:
        with self.spec.redactor:
            return self.device().examine()

    def device(self) -> FvpDevice:
        return FvpDevice(self.spec.label, self.npu, self.spec.keys(FvpEntry))
