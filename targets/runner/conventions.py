"""The ways in which a runner takes a model and gives its outputs."""

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from itertools import accumulate, pairwise

from hilt.passes.base.errors import Refused

from .boot import Boot, Outcome

Sizes = Sequence[int | None]
"""Of each output in bytes, or None for one that is no tensor."""


class Convention(ABC):
    first_words: str
    error: str
    """Patterns for any line that the runner logs, and for one that tells of a failure."""

    @abstractmethod
    def boot(self, model: bytes, inputs: Sequence[bytes | None], sizes: Sizes) -> Boot:
        """Raises Refused for what does not fit the convention."""

    @abstractmethod
    def outputs(self, outcome: Outcome, sizes: Sizes) -> list[bytes] | str:
        """Each tensor's bytes, or else what is wrong, as the predicate of a sentence about the runner."""

    @abstractmethod
    def counts(self, console: str) -> dict[str, int]:
        """The NPU's, by the names of `metrics`."""


class Mlek(Convention):
    """The inference runner of Arm's ML evaluation kit, built with DYNAMIC_MEM_LOAD_ENABLED."""

    first_words = r"^(INFO|WARN|ERROR) - "
    error = r"^ERROR - "

    _MODEL, _INPUTS, _OUTPUTS, _END = 0x9000_0000, 0x9200_0000, 0x9300_0000, 0x9400_0000

    def boot(self, model: bytes, inputs: Sequence[bytes | None], sizes: Sizes) -> Boot:
        joined, size = b"".join(filter(None, inputs)), sum(filter(None, sizes))
        rooms = pairwise((self._MODEL, self._INPUTS, self._OUTPUTS, self._END))
        needs = {"model": len(model), "inputs": len(joined), "outputs": size}
        for (what, needed), (start, end) in zip(needs.items(), rooms, strict=True):
            if needed > end - start:
                raise Refused(f"it has {end - start:,} bytes for the {what}, and {needed:,} are needed")
        loads = {address: data for address, data in ((self._MODEL, model), (self._INPUTS, joined)) if data}
        return Boot(self.first_words, loads, (self._OUTPUTS, size) if size else None)

    def outputs(self, outcome: Outcome, sizes: Sizes) -> list[bytes] | str:
        ends = [0, *accumulate(size for size in sizes if size is not None)]
        copied = re.search(r"output tensor/s worth (\d+) bytes copied to 0x([0-9a-f]+)", outcome.console)
        if "Inference completed." not in outcome.console:
            return "ended before the inference was complete"
        if not copied or int(copied[2], 16) != self._OUTPUTS:
            return f"did not copy its outputs to {self._OUTPUTS:#x}, as one with dynamic memory loading does"
        if int(copied[1]) != ends[-1]:
            return f"gave {int(copied[1]):,} bytes of outputs, where the model has {ends[-1]:,}"
        if len(outcome.dump) != ends[-1]:
            return f"finished, but its simulator saved {len(outcome.dump):,} of {ends[-1]:,} bytes of outputs"
        return [outcome.dump[start:end] for start, end in pairwise(ends)]

    def counts(self, console: str) -> dict[str, int]:
        return _named({name: int(n) for name, n in re.findall(r"(?m)^INFO - NPU (\w+): (\d+) ", console)})


class ExecuTorch(Convention):
    """ExecuTorch's arm_executor_runner, built with SEMIHOSTING."""

    first_words = r"^[DIEF] \[executorch:"
    error = r"^[EF][: ]|Assertion"

    _LONGEST_LINE = 255
    """An FVP cuts a longer one."""

    def boot(self, model: bytes, inputs: Sequence[bytes | None], sizes: Sizes) -> Boot:
        # It wants a file even for an input that is no tensor, and cannot allocate an empty one.
        files = {f"i{number}": data or b"\0" for number, data in enumerate(inputs)}
        arguments = ["runner", "-m", "model.pte", "-o", "out", *(x for name in files for x in ("-i", name))]
        if len(" ".join(arguments)) > self._LONGEST_LINE:
            raise Refused(f"its command line has no room for {len(files)} inputs")
        files["model.pte"] = model
        return Boot(self.first_words, arguments=arguments, files=files, results=list(_files_of(sizes)))

    def outputs(self, outcome: Outcome, sizes: Sizes) -> list[bytes] | str:
        if "Program complete, exiting." not in outcome.console:
            return "ended before the inference was complete"
        for name, size in _files_of(sizes).items():
            if name not in outcome.results:
                return f"wrote no {name}, as one that is built with SEMIHOSTING does"
            if (found := len(outcome.results[name])) != size:
                return f"wrote {found:,} bytes to {name}, where the model has {size:,}"
        return [outcome.results[name] for name in _files_of(sizes)]

    def counts(self, console: str) -> dict[str, int]:
        # The counters have numbers, and the last line names their events in that order.
        listed = re.search(r"Ethos-U PMU Events:\[(.*)\]", console)
        names = {f"cntr{n}": name for n, name in enumerate(listed[1].split(", ") if listed else ())}
        names["cycle_cntr"] = "TOTAL"
        found = re.findall(r"ethosu_pmu_(\w+) : +\d+ \((\d+)\.\d+ per inference", console)
        return _named({names.get(counter, ""): int(count) for counter, count in found})


def _files_of(sizes: Sizes) -> dict[str, int]:
    return {f"out-{number}.bin": size for number, size in enumerate(sizes) if size is not None}


_METRICS = {
    "TOTAL": "cycles",
    "ACTIVE": "active_cycles",
    **{f"{port}_RD_DATA_BEAT_RECEIVED": "sram_read_beats" for port in ("AXI0", "SRAM")},
    **{f"{port}_WR_DATA_BEAT_WRITTEN": "sram_write_beats" for port in ("AXI0", "SRAM")},
    **{f"{port}_RD_DATA_BEAT_RECEIVED": "external_read_beats" for port in ("AXI1", "EXT")},
    "EXT_WR_DATA_BEAT_WRITTEN": "external_write_beats",
}


def _named(printed: Mapping[str, int]) -> dict[str, int]:
    events = {name.removeprefix("ETHOSU_PMU_"): count for name, count in printed.items()}
    return {metric: events[event] for event, metric in _METRICS.items() if event in events}


CONVENTIONS: Mapping[str, Convention] = {"mlek": Mlek(), "executorch": ExecuTorch()}
