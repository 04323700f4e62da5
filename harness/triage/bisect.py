"""Finds the first layer at which a device differs, by running ever closer beginnings of the model on it.

Each beginning outputs every tensor that later layers read. So once one differs, all longer ones do.
"""

from dataclasses import replace

from hilt.passes.base.errors import ToolError, UnsupportedModel
from hilt.passes.base.program import Array
from hilt.passes.cutting import Cutter

from ..compare.run import Run, lowest_sqnr
from ..compare.verdict import OF_DEVICE, Verdict
from ..tolerance import Tolerance
from .diagnosis import Layer, LayerNoise
from .inquiry import Inquiry

_MAX_REFUSED_CUTS = 8


def find_layer(inquiry: Inquiry) -> None:
    # An atol that suits the outputs need not suit the tensors before them.
    choices = (replace(inquiry.tolerance, atol=None), inquiry.tolerance, Tolerance(max_steps=0))
    tolerance = next((each for each in choices if Verdict(inquiry.run, each, OF_DEVICE).failed), None)
    if tolerance and (cutter := inquiry.cutter) and cutter.units:
        _Search(inquiry, cutter, tolerance).run()


class _Search:
    def __init__(self, inquiry: Inquiry, cutter: Cutter, tolerance: Tolerance) -> None:
        self._inquiry, self._cutter, self._tolerance = inquiry, cutter, tolerance
        self._layers = [inquiry.layer(*unit.sources) for unit in self._cutter.units]
        self._agreeing, self._differing = 0, len(self._layers)
        """The lengths of the longest beginning that is known to agree, and of the shortest that differs."""

        self._known: dict[str, Array] = dict(self._cutter.inputs)
        """The reference's values of the tensors at the cuts."""

        self._ratios: dict[int, float] = {}
        self._measure(len(self._layers), inquiry.run)

    def run(self) -> None:
        try:
            self._narrow()
        finally:
            self._inquiry.plot(
                [
                    LayerNoise(layer, device_sqnr_db=self._ratios.get(i))
                    for i, layer in enumerate(self._layers)
                ]
            )
            if self._differing - self._agreeing > 1:
                first, last = self._layers[self._agreeing], self._layers[self._differing - 1]
                self._inquiry.note(f"first differing layer: one from {first} to {last}")
        if self._differing - self._agreeing > 1:
            self._inquiry.note("the compiler or the reference refuses the graph when it is cut between those")
        else:
            self._confirm(self._agreeing)

    def _narrow(self) -> None:
        refused: set[int] = set()
        while len(refused) < _MAX_REFUSED_CUTS:
            untried = [count for count in range(self._agreeing + 1, self._differing) if count not in refused]
            if not untried:
                return
            count = untried[len(untried) // 2]
            if (run := self._try(0, count)) is None:
                refused.add(count)
                continue
            self._measure(count, run)
            if Verdict(run, self._tolerance, OF_DEVICE).failed:
                self._differing, self._inquiry.smallest = count, run
            else:
                self._agreeing = count

    def _confirm(self, index: int) -> None:
        """Run the layer without those before it. A fault may need them, or the whole model."""
        inquiry, layer, last = self._inquiry, self._layers[index], len(self._layers) - 1
        notes = inquiry.diagnosis.notes
        inquiry.found(layer=layer)
        inquiry.note(_first_differing(layer, index))
        if index == 0:
            if last > 0 and self._failing(last, last + 1):
                inquiry.note(f"{self._layers[last]} differs on its own too, so the fault is not one layer's")
            return
        start = inquiry.shrink(index, self._failing)
        if start is None and index == last:
            inquiry.found(layer=None, notes=notes)
            inquiry.note(
                "no layer differs: cutting the graph makes the fault vanish, "
                "so it depends on how the whole model is scheduled or laid out in memory"
            )
        elif start != index:
            needed = f"the layers from {self._layers[start]} on" if start else "all the layers before it"
            inquiry.note(f"cutting the graph just before it makes the fault vanish; it shows with {needed}")

    def _failing(self, start: int, stop: int) -> Run | None:
        run = self._try(start, stop)
        return run if run and Verdict(run, self._tolerance, OF_DEVICE).failed else None

    def _try(self, start: int, stop: int) -> Run | None:
        """None if the layers cannot run on their own."""
        try:
            part = self._cutter.part(start, stop)
            if not self._known.keys() >= set(part.inputs):
                before = self._cutter.part(0, start)
                outputs = self._inquiry.on_reference(before.segment, before.device_inputs(self._known))
                self._known |= before.named(outputs)
            run = self._inquiry.run_part(part, self._known, self._tolerance)
        except (UnsupportedModel, ToolError):
            return None
        assert run.reference is not None
        self._known |= part.named(run.reference.outputs)
        return run

    def _measure(self, count: int, run: Run) -> None:
        assert run.reference is not None
        self._ratios[count - 1] = lowest_sqnr(run.ports, run.outputs, run.reference.outputs)


def _first_differing(layer: Layer, index: int) -> str:
    return f"first differing layer: {layer}; {'the layers before it agree' if index else 'it is the first'}"
