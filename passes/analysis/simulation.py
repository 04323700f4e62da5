"""A quantized graph in which each source of error has a switch, to measure what it costs at the outputs."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import onnx_ir as ir
from onnx_ir.passes.common import RemoveUnusedNodesPass

from ..base.program import Array
from ..base.storage import INT8, DType, Grid
from ..graph.builder import fresh_name
from ..graph.helpers import constant_of, is_float, op_name, operands, produced_by, shape_of
from ..graph.host import HostRunner, evaluate, in_graph_types
from ..graph.primitives import WEIGHTED
from ..graph.provenance import source_of
from ..quantization.annotate import annotate, inherited_from, layers_around
from ..quantization.model_scales import grid_of

_FINE = 2.0**-24
"""Rounding to this share of a step changes nothing in float32."""

_INT16_STEP = 2 / 32767
"""As a share of the range's larger side."""

_PRODUCTS_A_VALUE = 32
"""About so many multiplications take an NPU as long as it takes to move one value."""


@dataclass(eq=False)
class Activation:
    """The tensors that share a grid, from the one that a layer or the host rounds."""

    source: tuple[str, str]
    grid: Grid
    layers: set[str]
    """Each of these, in 16 bits, would widen it."""

    readers: set[str] = field(default_factory=set)
    work: float = 0.0
    """A rough measure of the device's work on it, which 16 bits would double."""


@dataclass(eq=False)
class Weights:
    """A node's constants."""

    source: tuple[str, str]
    is_layer: bool
    exact: dict[ir.Value, Array] = field(default_factory=dict)
    rounded: dict[ir.Value, Array] = field(default_factory=dict)


@dataclass(frozen=True)
class Errors:
    """Those that a run has. All else is exact."""

    rounded: Collection[Activation] = ()
    clipped: Collection[Activation] = ()
    widened: Collection[Activation] = ()
    """Rounded to 16 bits instead."""

    weights: Collection[Weights] = ()
    steps: Mapping[str, Array] = field(default_factory=dict)
    """Added to the tensors that the program stores, by name."""


class Simulation:
    def __init__(self, in_float: ir.Model, quantized: ir.Model, widest: DType) -> None:
        """The graphs that enter and leave `quantize`, which keeps the tensors' names."""
        self._in_float, self._model = in_float, quantized.clone()
        self._known = ir.convenience.create_value_mapping(in_float.graph)
        self._controls: dict[Activation, Sequence[ir.Value]] = {}
        self._offsets: dict[str, tuple[ir.Value, float]] = {}
        self.weights = list(self._switch_weights())
        self._switch_activations(widest)
        self.activations = list(self._controls)
        RemoveUnusedNodesPass()(self._model)
        self._runner = HostRunner(self._model)

    def run(self, inputs: Sequence[Array], errors: Errors) -> list[Array]:
        feeds: dict[ir.Value, Array] = {}
        rounded, clipped, widened, weights = map(
            set, (errors.rounded, errors.clipped, errors.widened, errors.weights)
        )
        for each in self.weights:
            feeds |= each.rounded if each in weights else each.exact
        for tensor, controls in self._controls.items():
            grid, limits = tensor.grid, np.iinfo(tensor.grid.dtype)
            ends = (np.array([limits.min, limits.max]) - grid.zero_point) * grid.scale
            step = grid.scale if tensor in rounded else grid.scale * _FINE
            if tensor in widened and grid.dtype == INT8:
                step, ends = _INT16_STEP * np.abs(ends).max(), 2 * np.abs(ends).max() * np.array([-1, 1])
            numbers = step, *(ends / step if tensor in clipped else (-math.inf, math.inf))
            feeds |= {
                value: np.array(number, np.float32) for value, number in zip(controls, numbers, strict=True)
            }
        for name, (value, scale) in self._offsets.items():
            feeds[value] = np.asarray(errors.steps.get(name, 0) * np.float32(scale), np.float32)
        added = self._model.graph.inputs[len(inputs) :]
        return self._runner.run([*in_graph_types(self._in_float, inputs), *(feeds[value] for value in added)])

    def _switch_weights(self) -> Iterator[Weights]:
        for node in self._model.graph:
            twin = self._known.get(node.outputs[0].name or "")
            before = twin.producer() if twin else None
            weights = Weights(source_of(node), op_name(node) in WEIGHTED)
            for index, (old, new) in enumerate(
                zip(before.inputs if before else (), node.inputs, strict=False)
            ):
                exact, reader = constant_of(old), produced_by(new, "DequantizeLinear")
                if old and is_float(old) and exact is not None and reader:
                    arrays = {value: np.asarray(constant_of(value)) for value in operands(reader)}
                    node.replace_input_with(index, fed := self._input(exact.shape))
                    weights.exact[fed], weights.rounded[fed] = exact, evaluate(reader, arrays)[0]
            if weights.exact:
                yield weights

    def _switch_activations(self, widest: DType) -> None:
        annotation = annotate(self._in_float.graph, widest)
        around, owners = layers_around(annotation), dict[ir.Value | None, Activation]()
        quantizers = {
            operands(node)[0].name: node
            for node in self._model.graph
            if op_name(node) == "QuantizeLinear" and node.outputs[0].name not in self._known
        }
        for group in annotation.groups:
            owner = owners.get(inherited_from(group, annotation.tabulated))
            for value in group:
                if quantizer := quantizers.get(value.name):
                    if owner is None:
                        source = (
                            source_of(node) if (node := value.producer()) else (value.name or "", "input")
                        )
                        owner = Activation(source, grid_of(quantizer), around[group[-1]])
                        self._controls[owner] = [self._input(()) for _ in range(3)]
                    owner.readers |= {source_of(user)[0] for user in value.consumers()}
                    owner.work += _work_on(value)
                    owners[value] = owner
                    self._switch(quantizer, *self._controls[owner])

    def _switch(self, quantizer: ir.Node, step: ir.Value, low: ir.Value, high: ir.Value) -> None:
        graph, value, offset = self._model.graph, operands(quantizer)[0], self._input(None)
        self._offsets[quantizer.outputs[0].name or ""] = offset, grid_of(quantizer).scale
        for op, *others in (("Div", step), ("Round",), ("Clip", low, high), ("Mul", step), ("Add", offset)):
            result = ir.Value(name=fresh_name(graph), type=value.type)
            graph.insert_before(
                quantizer, ir.node(op, [value, *others], outputs=[result], name=fresh_name(graph))
            )
            value = result
        for reader in quantizer.outputs[0].consumers():
            reader.outputs[0].replace_all_uses_with(value)

    def _input(self, shape: Sequence[int] | None) -> ir.Value:
        graph = self._model.graph
        graph.inputs.append(value := ir.val(fresh_name(graph), ir.DataType.FLOAT, shape))
        return value


def _work_on(value: ir.Value) -> float:
    products = (
        math.prod(shape_of(node.outputs[0])) * math.prod(shape_of(operands(node)[1])[1:])
        for node in value.consumers()
        if op_name(node) in WEIGHTED
    )
    return math.prod(shape_of(value)) * (1 + len(value.consumers())) + sum(products) / _PRODUCTS_A_VALUE
