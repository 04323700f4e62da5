"""Turn a graph of primitives into a TOSA program.

Float ops are lowered as they are for the FP profile. For the INT profile each QuantizeLinear is lowered
together with the float ops that lead to it from the DequantizeLinears before it.
"""

from dataclasses import replace
from pkgutil import resolve_name

import numpy as np
import onnx_ir as ir

from hilt.passes.base.capabilities import Capabilities
from hilt.passes.base.errors import ConfigError, Refusal, Refused, UnsupportedModel
from hilt.passes.base.program import Port, Quantization, Segment, Signature
from hilt.passes.base.storage import INT8, INT32, DType, Grid
from hilt.passes.graph.helpers import (
    constant_of,
    dtype_of,
    is_float,
    op_name,
    operands,
    produced_by,
    shape_of,
)
from hilt.passes.graph.provenance import refusal, source_of
from hilt.passes.quantization.model_scales import grid_of, quantization_of
from hilt.passes.quantization.tables import table_ending_at

from . import plain, quantized
from .fixed_point import centred, on_grid, requantize, rescale
from .ops import Ops
from .tables import tabulate
from .tensor import Tensor, storage_type
from .writer import Writer


def emit(model: ir.Model, capabilities: Capabilities, inputs: Signature, outputs: Signature) -> Segment:
    graph, emitter = model.graph, _Emitter(model.graph, capabilities)
    input_ports = tuple(
        emitter.add_input(value, position, *inputs[position])
        for position, value in enumerate(graph.inputs)
        if value.uses()
    )
    for node in graph:
        emitter.lower(node)
    if emitter.refusals:
        raise UnsupportedModel(capabilities.target, list(dict.fromkeys(emitter.refusals)))
    output_ports = tuple(
        emitter.add_output(value, position, *outputs[position])
        for position, value in enumerate(graph.outputs)
    )
    writer = emitter.writer
    return Segment("tosa", writer.serialize(), input_ports, output_ports, origins=tuple(writer.origins))


def lowered_with_their_quantizer(graph: ir.Graph) -> set[ir.Node]:
    """The float ops, and the conditions that are wanted only inside a table."""
    tables = [table_ending_at(operands(node)[0]) for node in graph if op_name(node) == "QuantizeLinear"]
    tabulated = {node for table in tables if table for node in table.nodes}
    deferred: set[ir.Node] = set()
    for node in reversed(graph):
        result = node.outputs[0]
        if (is_float(result) and op_name(node) != "DequantizeLinear" and not result.is_graph_output()) or (
            node in tabulated and all(user in tabulated and user in deferred for user in result.consumers())
        ):
            deferred.add(node)
    return deferred


def _ops_type(capabilities: Capabilities) -> type[Ops]:
    try:
        found: type[Ops] = resolve_name(capabilities.ops)
    except (ImportError, AttributeError, ValueError) as error:
        raise ConfigError(
            f"what emits TOSA for {capabilities.target}, {capabilities.ops}, cannot be imported ({error}); "
            "install its package again"
        ) from error
    return found


def _own_quantization(value: ir.Value) -> Quantization | None:
    """Of an input that the user gives as integers, if the model reads them all by one scale."""
    readers = value.consumers()
    if not all(op_name(node) == "DequantizeLinear" and not shape_of(operands(node)[1]) for node in readers):
        return None
    first, *others = set(map(quantization_of, readers))
    return None if others else first


class _Emitter:
    def __init__(self, graph: ir.Graph, capabilities: Capabilities) -> None:
        self.writer = Writer(has_booleans=capabilities.has_booleans)
        self.refusals: list[Refusal] = []
        self._ops = _ops_type(capabilities)(self.writer, capabilities)
        self._is_quantized = capabilities.profile == "int"
        self._deferred = lowered_with_their_quantizer(graph) if self._is_quantized else set()
        self._tensors: dict[ir.Value, Tensor] = {}
        self._port_names: set[str] = set()

    def add_input(self, value: ir.Value, position: int, name: str, dtype: DType) -> Port:
        """The host quantizes a float input, so the program starts at its QuantizeLinear."""
        self.writer.source = name
        grid = grid_of(value.consumers()[0]) if self._is_quantized and is_float(value) else None
        tensor = self.writer.add_input(shape_of(value), grid.dtype if grid else storage_type(value))
        self._tensors[value] = on_grid(tensor, grid) if grid else tensor
        self._port_names.add(tensor.name)
        return Port(
            name,
            position,
            tensor.shape,
            dtype,
            self.writer.stored_type(tensor.dtype),
            grid.quantization if grid else _own_quantization(value),
        )

    def add_output(self, value: ir.Value, position: int, name: str, dtype: DType) -> Port:
        self.writer.source, self.writer.layer = name, (name, "output")
        tensor = self._tensor(value)
        # A copy on the way out is a cost of the layer that has computed the output.
        self.writer.layer = self.writer.layer_of(tensor) or self.writer.layer
        tensor = self._ops.as_output(tensor)
        if tensor.data is not None or tensor.name in self._port_names:
            tensor = self._ops.move("IDENTITY", [tensor], tensor.shape)
        self._port_names.add(tensor.name)
        self.writer.add_output(tensor)
        quantization = tensor.grid.quantization if self._is_quantized and is_float(value) else None
        identity = value.producer()
        if quantizer := identity and produced_by(identity.inputs[0], "QuantizeLinear"):
            # The user gets the integers, but the check weighs their errors as those of real numbers.
            quantization = quantization_of(quantizer)
        return Port(name, position, tensor.shape, dtype, self.writer.stored_type(tensor.dtype), quantization)

    def lower(self, node: ir.Node) -> None:
        """After a refusal, go on with a stand-in for the output, so that every refusal is found."""
        result = node.outputs[0]
        self._write_for(node)
        try:
            tensor = self._lowered(node)
        except Refused as error:
            self.refusals.append(refusal(node, str(error)))
            tensor = self.writer.add_input(shape_of(result), storage_type(result))
        if tensor is not None:
            self._tensors[result] = tensor

    def _write_for(self, node: ir.Node) -> None:
        self.writer.layer = layer = source_of(node)
        self.writer.source = layer[0]

    def _lowered(self, node: ir.Node) -> Tensor | None:
        op, result = op_name(node), node.outputs[0]
        if op == "QuantizeLinear":
            return replace(self._on_grid(operands(node)[0], grid_of(node)), scale=1.0, zero_point=0)
        if op == "DequantizeLinear":
            return self._dequantized(node)
        if node in self._deferred:
            return None
        if not self._is_quantized or result.is_graph_output() or not any(map(is_float, operands(node))):
            return plain.LOWERINGS[op](self._ops, node, *self._inputs(node))
        if op not in quantized.DECISIONS:
            raise Refused("it has no integer form")
        return quantized.DECISIONS[op](self._ops, node, *self._inputs(node))

    def _dequantized(self, node: ir.Node) -> Tensor:
        stored, scale, zero_point = operands(node)
        scales, zero_points = np.asarray(constant_of(scale)), np.asarray(constant_of(zero_point))
        if scales.ndim:  # weights or a bias, whose channels share the zero point
            tensor = self._tensor(stored)
            return replace(tensor, channel_scales=scales.astype(np.float64), zero_point=int(zero_points[0]))
        tensor = self._tensors.get(stored) or self._tensor(stored)
        if dtype_of(stored) == np.uint8 and tensor.dtype == INT32:
            tensor = rescale(self._ops, tensor, 1, INT8, -128)
        return on_grid(tensor, grid_of(node))

    def _on_grid(self, value: ir.Value, grid: Grid) -> Tensor:
        """A float value, computed in integers and rounded to `grid`."""
        node = value.producer()
        if node is None or produced_by(value, "DequantizeLinear"):
            return requantize(self._ops, self._tensor(value), grid)
        self._write_for(node)
        if table := table_ending_at(value):
            result = tabulate(self._ops, self._tensor(table.argument), table, grid)
            return self._ops.reshape(result, shape_of(value))
        if op_name(node) == "Clip":
            return quantized.clamp(self._ops, node, self._on_grid(operands(node)[0], grid))
        if op_name(node) not in quantized.LOWERINGS:
            raise Refused("it has no integer form")
        return self._ops.lower(quantized.LOWERINGS[op_name(node)], node, grid, *self._inputs(node))

    def _inputs(self, node: ir.Node) -> list[Tensor]:
        return [self._tensor(value) for value in operands(node)]

    def _tensor(self, value: ir.Value) -> Tensor:
        if (array := constant_of(value)) is not None:
            return Tensor(array.shape, storage_type(value), data=array)
        tensor = self._tensors[value]
        if dtype_of(value) == np.uint8 and tensor.dtype == INT8:  # as a QuantizeLinear leaves it
            return centred(self._ops, replace(tensor, zero_point=-128))
        return tensor
