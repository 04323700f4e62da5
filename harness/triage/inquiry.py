"""The state of one triage: what failed, the time that is left, and what has been found so far."""

import re
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import takewhile
from typing import Any

import onnx_ir as ir

from hilt.passes.base.errors import LoweringError
from hilt.passes.base.program import Array, Segment
from hilt.passes.cutting import Cutter, Part
from hilt.passes.cutting.graph import GraphCutter
from hilt.passes.frontends.source import InputSpec, ProgramSource
from hilt.passes.lowering import Lowering
from hilt.passes.user.placement import QUANTIZE
from hilt.targets.formats import format_of

from ..call import Call
from ..compare.answers import Recording
from ..compare.run import Run
from ..deployment import Deployment
from ..session import Session
from ..tolerance import Tolerance
from .diagnosis import Diagnosis, Layer, LayerNoise


class OutOfTime(Exception):
    pass


@dataclass(frozen=True)
class Snapshot:
    """The graph as a pass, or "import", left it."""

    step: str
    model: ir.Model


class Inquiry:
    def __init__(
        self, session: Session, run: Run, tolerance: Tolerance, diagnosis: Diagnosis, seconds: float
    ) -> None:
        self.session, self.whole, self.tolerance = session, run, tolerance
        self.run = run if run.segment else run.segments[0]
        """Of a model that hilt has split, the segment that is examined."""

        self.diagnosis = diagnosis
        self.smallest: Run | None = None
        self._seconds, self._start = seconds, time.monotonic()

    @property
    def time_used(self) -> float:
        """As a share of the budget."""
        return (time.monotonic() - self._start) / self._seconds

    @property
    def lowering(self) -> Lowering:
        assert self.run.lowering is not None
        return self.run.lowering

    @property
    def segment(self) -> Segment:
        assert self.run.segment is not None
        return self.run.segment

    def require_time(self) -> None:
        if self.time_used > 1:
            raise OutOfTime

    def found(self, **facts: Any) -> None:
        self.diagnosis = replace(self.diagnosis, **facts)

    def note(self, line: str) -> None:
        self.found(notes=(*self.diagnosis.notes, line))

    def layer(self, *sources: tuple[str, str]) -> Layer:
        """Splitting a model has numbered its nodes' names, which the user need not know."""
        is_numbered = self.run.is_segment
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

        observe("import", graph := self.lowering.import_graph())
        if self.lowering.lower(graph, observe)[0].data != self.segment.data:
            raise LoweringError("lowering the model again gave another program; does it change as it runs?")
        return taken

    @property
    def float_snapshots(self) -> list[Snapshot]:
        return list(takewhile(lambda each: each.step != QUANTIZE, self.snapshots))

    @cached_property
    def graph_cutter(self) -> GraphCutter:
        return GraphCutter(self.snapshots[-1].model, self.lowering.inputs, self.lowering.capabilities)

    @cached_property
    def cutter(self) -> Cutter | None:
        return (
            self.graph_cutter
            if self.run.lowering
            else format_of(self.segment).cutter(self.segment, self.run.inputs)
        )

    def on_reference(self, segment: Segment, inputs: Sequence[Array]) -> list[Array]:
        self.require_time()
        reference = format_of(segment).reference(segment, "a part")
        assert reference is not None
        return reference.run(segment, inputs)

    def run_again(self) -> Run:
        source = Recording.of(self.run)
        return self._judged(source, source.placed(self.run.inputs), self.tolerance)

    def run_part(self, part: Part, known: Mapping[str, Array], tolerance: Tolerance) -> Run:
        """Some layers of the model, on the device and on their reference."""
        inputs = [known[name] for name in part.inputs]
        specs = tuple(InputSpec(name, x.dtype, x.shape) for name, x in zip(part.inputs, inputs, strict=True))
        segment = replace(part.segment, compiler=self.segment.compiler)
        return self._judged(ProgramSource("a part", specs, segment), inputs, tolerance)

    def _judged(self, source: ProgramSource, inputs: Sequence[Array], tolerance: Tolerance) -> Run:
        self.require_time()
        self.found(device_runs=self.diagnosis.device_runs + 1)
        return Deployment(self.session, source).judge(Call(inputs), tolerance).run

    def shrink(self, last: int, failing: Callable[[int, int], Run | None]) -> int | None:
        """Find few layers that end with `last` and fail without those before. Returns the first of them."""
        count = 1
        while count <= last:
            if run := failing(last + 1 - count, last + 1):
                self.smallest = run
                return last + 1 - count
            count *= 2
        return None
