"""A target's open engine, with what lasts from one call to the next."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from hilt.passes.base.errors import ConfigError
from hilt.passes.base.lanes import giving_way
from hilt.passes.base.program import Array, Program, Segment
from hilt.targets.engine import Engine
from hilt.targets.errors import DeviceError, lab_fault_behind
from hilt.targets.formats.state import StateTracker
from hilt.targets.lab.pool.roster import Roster
from hilt.targets.registry import TargetSpec

from . import records
from .compare.run import Run
from .compare.verdict import Verdict
from .errors import Mismatch, failure_of, naming_target
from .layers import Layer
from .provenance import Provenance
from .records import CheckRecord


@dataclass
class Session:
    spec: TargetSpec
    engine: Engine
    roster: Roster
    explain: Callable[[str, Verdict], Mismatch]
    """Finds the cause of a failed check of the model with that name."""

    states: StateTracker = field(default_factory=StateTracker)
    last_device: str = ""
    provenance: Provenance = field(default_factory=Provenance)
    """Of the call that is under way."""

    is_closed: bool = False

    def run(self, segment: Segment, inputs: Sequence[Array]) -> Run:
        """`inputs` are in the device's types."""
        engine = self.engine
        with giving_way():
            execution = engine.run(segment, inputs)
        returned = [f"{array.dtype}{list(array.shape)}" for array in execution.outputs]
        declared = [f"{port.device_dtype}{list(port.shape)}" for port in segment.outputs]
        if returned != declared:
            raise DeviceError(
                f"{engine.name} returned the outputs {returned}, but the program has {declared}"
            )
        self.last_device = execution.device
        self.states.add(segment, inputs)
        run = Run(
            engine.name,
            segment.outputs,
            quantized=engine.capabilities.profile == "int",
            precision=engine.capabilities.precision,
            is_reference=engine.is_reference,
            segment=segment,
            inputs=inputs,
            earlier=self.states.earlier(segment),
        )
        return run.with_execution(execution)

    def recall(self, run: Run) -> None:
        """Before a run that was not the last is judged or examined, so that its own device is."""
        self.last_device = run.device
        self.engine.recall(run.device)

    def record(self, record: CheckRecord) -> None:
        for listener in records.listeners[-1:]:
            record = self.provenance.stamped(record, self.engine) if listener.wants_hashes else record
            listener.hear(self.spec, self.engine, self.roster, replace(record, device=self.last_device))

    def record_layers(self, record: CheckRecord, program: Program, layers: Callable[[], list[Layer]]) -> None:
        """They are worked out only for a report, and only once for each test and program."""
        for listener in records.listeners[-1:]:
            if listener.hear_layers and record.model:
                listener.hear_layers(record, tuple(each.identity for each in program.segments), layers)

    @contextmanager
    def recording_errors(self) -> Iterator[None]:
        """Around each of the user's calls."""
        if self.is_closed:
            raise ConfigError(
                f"{self.engine.name} is closed; use it inside its `with` block, or connect again"
            )
        self.last_device, self.provenance = "", Provenance()
        try:
            with naming_target(self.engine.capabilities.target):
                yield
        except BaseException as error:
            is_error = isinstance(error, Exception) or lab_fault_behind(error)
            if is_error and not failure_of(error):  # which `check` has recorded, with its figures
                self.record(
                    CheckRecord(self.engine.name, "mismatched" if isinstance(error, Mismatch) else "error")
                )
            raise

    def close(self) -> None:
        if not self.is_closed:
            self.is_closed = True
            self.states.clear()
            self.engine.close()
