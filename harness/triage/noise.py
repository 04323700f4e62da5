"""The SQNR of each layer of the lowered graph, what each one loses, and which ranges clip."""

import math
from dataclasses import dataclass, replace

import numpy as np
import onnx_ir as ir

from hilt.passes.base.errors import UnsupportedModel
from hilt.passes.base.program import Array
from hilt.passes.graph.helpers import op_name, operands, produced_by, sole_consumer
from hilt.passes.graph.primitives import SELECTING
from hilt.passes.quantization.model_scales import quantization_of

from ..compare.differences import closeness_db
from ..compare.layers import deployed_values
from ..compare.run import Answer, Run
from ..compare.verdict import Verdict
from .diagnosis import Layer, LayerNoise
from .inquiry import Inquiry
from .matching import Matcher, computed_values

_WELL_CALIBRATED_DB = {1: 40.0, 2: 80.0}
"""By bytes a value: about what a bell-shaped tensor keeps when it is rounded. Losses count from here."""

_KEEPING_ALL = {"Concat", "Identity", "Pad", "Reshape", "Tile", "Transpose"}
_SHOWN = 3


@dataclass(frozen=True)
class _Tensor:
    truth: Array
    """In real numbers."""

    sqnr_db: float
    best_db: float = math.inf
    clipped: float = 0.0
    clipping: str = ""


def plot_lowering(inquiry: Inquiry) -> None:
    """Add the lowered graph's curve to what was measured on the device."""
    inquiry.require_time()
    layers, measured = Noise(inquiry).layers, inquiry.diagnosis.layers
    first = len(layers) - len(measured)
    for index, each in enumerate(measured, first):
        layers[index] = replace(layers[index], device_sqnr_db=each.device_sqnr_db)
    inquiry.plot(layers)


class Noise:
    def __init__(self, inquiry: Inquiry, truth: Matcher | None = None, *, deployed: bool = False) -> None:
        """Against the last float graph, or `truth`. With `deployed`, of the program and not its graph."""
        inquiry.require_time()
        self._inquiry, self._cutter, self._truth = inquiry, inquiry.graph_cutter, truth
        inputs, final = inquiry.lowering.inputs, inquiry.snapshots[-1]
        self._lowered = computed_values(final.model, inputs)
        is_quantized = (in_float := inquiry.float_snapshots[-1]) is not final
        self._floats = computed_values(in_float.model, inputs) if is_quantized else self._lowered
        if deployed:
            self._lowered = self._lowered | deployed_values(self._cutter, inquiry.on_reference)

        rounded_inputs = {
            value.name or "": node.outputs[0]
            for value in final.model.graph.inputs
            for node in value.consumers()
            if op_name(node) == "QuantizeLinear"
        }
        measured = {
            name: self._measure(value) for name, value in (rounded_inputs | self._cutter.stored).items()
        }
        self._tensors = {name: tensor for name, tensor in measured.items() if tensor}
        self._clipping: dict[Layer, str] = {}
        self.layers = [self._layer(Layer(name, "input"), (), (name,), (name,)) for name in rounded_inputs]
        for index, unit in enumerate(self._cutter.units):
            results = tuple(self._cutter.results(index, index + 1))
            self.layers.append(self._layer(inquiry.layer(*unit.sources), unit.reads, results, unit.writes))

    def name_clipped(self, *, is_main_cause: bool) -> None:
        inquiry = self._inquiry
        clipped = [each.layer for each in self.layers if each.clipped]
        if clipped and is_main_cause:  # later layers mostly leave their ranges because this one has
            inquiry.found(layer=clipped[0])
        for layer in clipped[:_SHOWN]:
            inquiry.note(f"clipped: {layer}: {self._clipping[layer]}")
        if len(clipped) > _SHOWN:
            inquiry.note(f"clipped: {len(clipped) - _SHOWN} more layers")

    def shrink(self, truth_name: str) -> None:
        """Find few layers, up to the one that was named, that fail even on the right inputs."""
        inquiry, cutter, named = self._inquiry, self._cutter, self._inquiry.diagnosis.layer
        holders = (
            index
            for index, unit in enumerate(cutter.units)
            if named and any(inquiry.layer(source).node == named.node for source in unit.sources)
        )
        last = next(holders, None)

        def failing(start: int, stop: int) -> Run | None:
            try:
                part = cutter.part(start, stop)
                if not all(
                    name in self._tensors or name in cutter.inputs for name in (*part.inputs, *part.outputs)
                ):
                    return None
                known = {name: self._stored(name) for name in part.inputs if name in cutter.stored}
                truth = Answer(truth_name, [self._tensors[name].truth for name in part.outputs])
                run = replace(
                    inquiry.run_part(part, {**cutter.inputs, **known}, inquiry.tolerance), source=truth
                )
            except UnsupportedModel:
                return None
            return run if Verdict(run, inquiry.tolerance).failed else None

        if last is not None and inquiry.shrink(last, failing) is None and last + 1 < len(cutter.units):
            inquiry.smallest = failing(0, last + 1)

    def _stored(self, name: str) -> Array:
        """A tensor's right values, in its own type."""
        truth, dtype = self._tensors[name].truth, self._lowered[name].dtype
        quantizer = produced_by(self._cutter.stored[name], "QuantizeLinear")
        return quantization_of(quantizer).quantize(truth, dtype) if quantizer else truth.astype(dtype)

    def _right(self, name: str | None) -> Array | None:
        array = self._floats.get(name or "")
        return self._truth.closest(array) if self._truth and array is not None else array

    def _measure(self, value: ir.Value) -> _Tensor | None:
        if (actual := self._lowered.get(value.name or "")) is None:
            return None
        if not (quantizer := produced_by(value, "QuantizeLinear")):
            truth = self._right(value.name)
            return None if truth is None else _Tensor(truth, closeness_db(actual, truth))
        scaling, limits = quantization_of(quantizer), np.iinfo(actual.dtype)
        is_given = value.name in self._floats  # the source rounds here too
        truth = self._right(value.name if is_given else operands(quantizer)[0].name)
        if truth is None:
            return None
        truth = scaling.dequantize(truth) if is_given else truth
        low, high = scaling.dequantize(np.array([limits.min, limits.max])).tolist()
        inside = np.clip(truth, low, high)
        if _loses_values_later(value):
            truth = inside
        best = _WELL_CALIBRATED_DB.get(actual.dtype.itemsize, math.inf)
        tensor = _Tensor(truth, closeness_db(scaling.dequantize(actual), truth), best)
        if produced_by(operands(quantizer)[0], "Reshape", "Transpose"):  # it clips as the tensor before it
            return tensor
        excess = np.abs(truth - inside, dtype=np.float64)
        if closeness_db(inside, truth) >= _WELL_CALIBRATED_DB[1] - 10 or excess.max() <= scaling.scale:
            return tensor
        share = float(np.mean(excess > scaling.scale / 2))
        text = (
            f"{100 * share:.2g}% of its values are outside the calibrated range [{low:.3g}, {high:.3g}]; "
            f"they span [{truth.min():.3g}, {truth.max():.3g}]"
        )
        return replace(tensor, clipped=share, clipping=text)

    def _layer(
        self, layer: Layer, reads: tuple[str, ...], results: tuple[str, ...], writes: tuple[str, ...]
    ) -> LayerNoise:
        before, after, inner = (
            [self._tensors[name] for name in names if name in self._tensors]
            for names in (reads, results, writes)
        )
        if not after:
            return LayerNoise(layer)
        worst = min(after, key=lambda tensor: tensor.sqnr_db)
        start = min([worst.best_db, *(tensor.sqnr_db for tensor in before)])
        lost = start - worst.sqnr_db if math.isfinite(start) else None
        clipped = max(inner, key=lambda tensor: tensor.clipped)
        self._clipping[layer] = clipped.clipping
        return LayerNoise(layer, worst.sqnr_db, lost, clipped.clipped)


def _loses_values_later(stored: ir.Value) -> bool:
    """A tensor on its way to a clamp, slice or maximum has their range, and need not fit it."""
    while True:
        readers = [user for node in stored.consumers() for user in node.outputs[0].consumers()]
        if len(readers) != 1 or op_name(readers[0]) not in SELECTING | {"Clip"}:
            return False
        if op_name(readers[0]) not in _KEEPING_ALL:
            return True
        if not (quantizer := sole_consumer(readers[0].outputs[0])):
            return False
        stored = quantizer.outputs[0]
