"""The engine behind a lab device with `firmware` and `runner`."""

import re
from abc import abstractmethod
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import dropwhile
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NoReturn

from hilt.passes.base.errors import Refusal, Refused, UnsupportedModel
from hilt.passes.base.program import Array, Segment

from ..engine import Connections, Cost, DeviceSpec, Engine, Execution, require_inputs
from ..errors import DeviceError, ProgramFault
from ..ethosu.compiled import Slot
from ..ethosu.engine import EthosUEngine
from ..files import parts_of
from ..formats import format_of
from ..lab.process import Log
from .boot import END_OF_TRANSMISSION, Boot, Outcome
from .conventions import CONVENTIONS
from .image import EXECUTORCH, Runtime, image_at
from .keys import RunnerEntry
from .witness import FileOnModel

_HAS_RUN = {Slot(0, 0): b""}
_INFORMATION = re.compile(r"INFO -|[DI] \[|Info: ")
_QUOTED_LINES, _LONGEST_LINE = 12, 300
# What Arm's driver logs after a job that has failed, and when the NPU is not the one that it was built for.
_NPU_FAULT = re.compile(r"NPU error\(s\) occur+ed|NPU inference timed out|NPU status=")
_NO_NPU = re.compile(r"(?i)failed to initiali[sz]e (the )?(arm )?(ethos-u|npu|device)")


class RunnerEngine(EthosUEngine):
    is_supervised = True
    counts_cycles = False

    def __init__(self, spec: DeviceSpec, connections: Connections | None = None) -> None:
        super().__init__(spec)
        self._entry = entry = spec.keys(RunnerEntry)
        assert entry.firmware is not None
        assert entry.runner is not None
        self.elf, self.timeout_s, self._convention = (
            Path(entry.firmware),
            entry.timeout,
            CONVENTIONS[entry.runner],
        )
        self._log = Log()

    @abstractmethod
    def boot(self, boot: Boot, folder: Path) -> Outcome:
        """Start a simulator in that folder, which has the boot's files, and end it."""

    @cached_property
    def _runtime(self) -> Runtime:
        found = image_at(self.elf).runtime
        return EXECUTORCH if self._entry.runner == "executorch" else found

    @property
    def runtime(self) -> str:  # type: ignore[override]
        return self._runtime.name

    @property
    def runs_lowered(self) -> bool:  # type: ignore[override]
        return self._runtime is not EXECUTORCH

    def require_tools(self) -> None:
        image_at(self.elf)

    def empty_boot(self) -> Boot:
        """With no model, which a runner that works complains of."""
        return self._convention.boot(bytes(64), [b"\0"], [])

    def probe(self) -> str:
        with self.spec.redactor:
            outcome = self._boot(self.empty_boot())
            if not outcome.has_spoken:
                self._fail(outcome, outcome.ending or "ended without a word")
        return f"the runner boots; only a .pte file can show more, as it has {self.runtime}"

    def prepare(self, segment: Segment) -> Mapping[str, float]:
        is_pte = format_of(segment).suffix == EXECUTORCH.suffix
        if self._runtime.suffix and is_pte != (self._runtime is EXECUTORCH):
            reason = f"{self.elf.name} has {self.runtime}, which runs .{self._runtime.suffix} files"
            cure = "Give it such a file, or choose a device with another `firmware`."
            raise UnsupportedModel(self.name, [Refusal("graph", "the whole model", reason)], cure)
        format_of(segment).raw_ports(segment)
        if not format_of(segment).is_compiled:
            return self._compile_file(segment).metrics
        try:
            program = parts_of(segment, self)
        except UnsupportedModel:  # as the host lacks a kernel, which the runner may have
            return {}
        figures = Counter[str]()
        for part in program.segments if program else [segment]:
            figures.update(self.compile(part).metrics if part.on_device else {})
        return figures

    def costs(self, segment: Segment) -> Mapping[tuple[str, str], Cost] | None:
        return None if format_of(segment).is_compiled else super().costs(segment)

    def run(self, segment: Segment, inputs: Sequence[Array]) -> Execution:
        form, figures = format_of(segment), self.prepare(segment)
        require_inputs(segment, inputs)
        if segment.identity in self._states:
            self._refuse(
                "it boots for each inference, so the model's state from the last run is lost",
                "Run a model with state once on each target, or on a device without `runner`.",
            )
        model, ports = (
            segment.data if form.is_compiled else self.artifact(segment).data,
            form.raw_ports(segment),
        )
        try:
            boot = self._convention.boot(model, ports.packed(inputs), ports.output_sizes)
        except Refused as refused:
            self._refuse(str(refused), "Use a smaller model, or a device without `runner`.")
        with self.spec.redactor:
            outcome = self._boot(boot)
            outputs = self._convention.outputs(outcome, ports.output_sizes)
            self._require_no_complaint(outcome)
            if outcome.ending or isinstance(outputs, str):
                self._fail(outcome, outcome.ending or str(outputs))
        if form.has_state(segment):
            self._states[segment.identity] = _HAS_RUN
        counts = self._convention.counts(outcome.console) if self.counts_cycles else {}
        return Execution(ports.unpacked(outputs), {**counts, **figures})

    def hashes(self, segment: Segment) -> Mapping[str, str]:
        """The streams of a compiled file are in its own hash."""
        of_stream = {} if format_of(segment).is_compiled else super().hashes(segment)
        return {**of_stream, "firmware": image_at(self.elf).digest}

    def witness(self) -> Engine:
        return FileOnModel(self.spec)

    def must_equal_witness(self, segment: Segment) -> bool:
        """The runtime's kernels for the CPU need not round as the host's do."""
        try:
            program = parts_of(segment, self)
        except UnsupportedModel:
            return False
        return not (program and program.host_nodes)

    def take_log(self) -> str:
        return self.spec.redactor(self._log.take())

    def _boot(self, boot: Boot) -> Outcome:
        try:
            with TemporaryDirectory(prefix="hilt-runner-") as name:
                folder = Path(name)
                for file, data in boot.files.items():
                    (folder / file).write_bytes(data)
                outcome = self.boot(boot, folder)
                found = filter(Path.is_file, map(folder.joinpath, boot.results))
                outcome = replace(outcome, results={path.name: path.read_bytes() for path in found})
        except OSError as error:
            raise DeviceError(f"{self.spec.label} cannot be started: {error}") from error
        self._log.add("".join(f"{line}\n" for line in _lines(outcome)).encode())
        return outcome

    def _require_no_complaint(self, outcome: Outcome) -> None:
        if _NPU_FAULT.search(outcome.console):
            self._fail(outcome, "met an NPU fault")
        if _NO_NPU.search(outcome.console):
            self._fail(outcome, f"cannot drive an {self.npu.name}; correct `platform` in the lab file")
        if re.search(self._convention.error, outcome.console, re.MULTILINE):
            self._refuse(
                "\n    ".join(["it says", *self._complaints(outcome)]),
                "Build it with what it lacks, such as a kernel or a larger arena, or change the model.",
            )

    def _complaints(self, outcome: Outcome) -> list[str]:
        """A runtime gives its reason before the runner's error, in lines of its own form."""
        lines = dropwhile(lambda line: not re.match(self._convention.first_words, line), _lines(outcome))
        return [line for line in lines if not _INFORMATION.match(line)][:_QUOTED_LINES]

    def _refuse(self, reason: str, cure: str) -> NoReturn:
        raise UnsupportedModel(self.name, [Refusal("runner", self.elf.name, reason)], cure)

    def _fail(self, outcome: Outcome, what: str) -> NoReturn:
        text = f"{self.spec.label}: the runner {self.elf.name} {what}."
        if not outcome.has_spoken:
            text += " Check that `firmware` is built for this platform, logs, and follows this `runner`."
        if lines := _lines(outcome)[-2 * _QUOTED_LINES :]:
            text += "\n    ".join(["\n  its console ends:", *lines])
        raise ProgramFault(text) if outcome.has_spoken else DeviceError(text)


def _lines(outcome: Outcome) -> list[str]:
    lines = (line.strip(f" \t\0{END_OF_TRANSMISSION}") for line in outcome.console.splitlines())
    return [line[:_LONGEST_LINE] for line in lines if line]
