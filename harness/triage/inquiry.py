"""The state of one triage: what failed, the time that is left, and what has been found so far."""

import re
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import onnx_ir as ir

from hilt.passes.base.errors import LoweringError
from hilt.passes.base.program import Array, Segment
from hilt.passes.cutting import Cutter, Part
from hilt.passes.cutting.graph import GraphCutter
from hilt.targets.engine import Engine, Execution
from hilt.targets.formats.tflite.reference import TOSA

from ..compare.run import Expected
from ..gather import Subject, execute
from ..job import Request
from ..tolerance import Tolerance
from .diagnosis import Diagnosis, Layer, LayerNoise
from .failure import Trial


class OutOfTime(Exception):
    pass


@dataclass(frozen=True)
class Snapshot:
    """The graph as a pass, or "import", left it."""

    step: str
    model: ir.Model


class Inquiry:
    def __init__(
        self, engine: Engine, subject: Subject, tolerance: Tolerance, diagnosis: Diagnosis, seconds: float
    ) -> None:
        self.engine, self.subject, self.tolerance = engine, subject, tolerance
        self.diagnosis = diagnosis
        self.smallest: Trial | None = None
        self._seconds, self._start = seconds, time.monotonic()

    @property
    def time_used(self) -> float:
        """As a share of the budget."""
        return (time.monotonic() - self._start) / self._seconds

    @property
    def request(self) -> Request:
        """For a model that was lowered."""
        assert self.subject.job.request is not None
        return self.subject.job.request

    def require_time(self) -> None:
        if self.time_used > 1:
            raise OutOfTime

    def found(self, **facts: Any) -> None:
        self.diagnosis = replace(self.diagnosis, **facts)

    def note(self, line: str) -> None:
        self.found(notes=(*self.diagnosis.notes, line))

    def layer(self, *sources: tuple[str, str]) -> Layer:
        """Splitting a model has numbered its nodes' names, which the user need not know."""
        is_numbered = self.subject.trial.evidence.is_segment
        named = {re.sub(r"\[\d+\]$", "", name) if is_numbered else name: op for name, op in sources}
        (node, op), *others = named.items()
        return Layer(node, op, tuple(f"{name} ({kind})" for name, kind in others))

    def name_layer(self, *sources: tuple[str, str]) -> None:
        self.found(layer=self.layer(*sources))
        self.note(f"first differing layer: {self.diagnosis.layer}")

    def plot(self, layers: Sequence[LayerNoise]) -> None:
        self.found(layers=tuple(layers))

    @cached_property
    def snapshots(self) -> list[Snapshot]:
        """The model is lowered again for these, so that a check that passes pays nothing for them."""
        taken = []

        def observe(step: str, model: ir.Model) -> None:
            self.require_time()
            taken.append(Snapshot(step, model.clone()))

        observe("import", graph := self.request.import_graph())
        if self.request.job(graph, observe).segment.data != self.subject.job.segment.data:
            raise LoweringError("lowering the model again gave another program; does it change as it runs?")
        return taken

    @cached_property
    def graph_cutter(self) -> GraphCutter:
        return GraphCutter(self.snapshots[-1].model, self.subject.job.inputs, self.engine.capabilities)

    @cached_property
    def cutter(self) -> Cutter:
        trial = self.subject.trial
        if self.subject.job.request:
            return self.graph_cutter
        if trial.segment.format == "tflite":
            from hilt.targets.formats.tflite.cutter import TfliteCutter

            return TfliteCutter(trial.segment, trial.inputs)
        from hilt.targets.formats.tosa.cutter import TosaCutter

        return TosaCutter(trial.segment, trial.inputs)

    def on_device(self, segment: Segment, inputs: Sequence[Array]) -> Execution:
        self.require_time()
        self.found(device_runs=self.diagnosis.device_runs + 1)
        return execute(self.engine, segment, inputs)

    def on_reference(self, segment: Segment, inputs: Sequence[Array]) -> list[Array]:
        self.require_time()
        return (self.subject.reference or TOSA).run(segment, inputs)

    def trial(self, part: Part, known: Mapping[str, Array], source: Expected | None = None) -> Trial:
        """Run a part of the model on the device and on its reference."""
        segment, inputs, whole = part.segment, part.device_inputs(known), self.subject.trial.evidence
        execution = self.on_device(segment, inputs)
        reference = whole.reference and replace(whole.reference, outputs=self.on_reference(segment, inputs))
        silicon = None
        if whole.silicon and (witness := self.engine.witness()):
            silicon = replace(whole.silicon, outputs=witness.run(segment, inputs).outputs)
        evidence = replace(
            whole.for_ports(segment.outputs), reference=reference, source=source, silicon=silicon
        )
        return Trial(segment, inputs, evidence.with_execution(execution))

    def shrink(self, last: int, failing: Callable[[int, int], Trial | None]) -> int | None:
        """Find few layers that end with `last` and fail without those before. Returns the first of them."""
        count = 1
        while count <= last:
            if trial := failing(last + 1 - count, last + 1):
                self.smallest = trial
                return last + 1 - count
            count *= 2
        return None
