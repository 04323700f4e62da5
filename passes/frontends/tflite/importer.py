"""From a float TFLite model to ONNX, one operator at a time, with shapes inferred from the inputs given."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
from onnx_ir.passes.common import NameFixPass, RemoveUnusedNodesPass

from hilt.passes.base.errors import Refusal, Refused, UnsupportedModel
from hilt.passes.base.program import Array
from hilt.passes.graph.builder import add_constant
from hilt.passes.graph.helpers import OPSET
from hilt.passes.graph.limits import TooLarge
from hilt.passes.graph.provenance import set_source

from ..files import damaged, first_line
from . import ops_control, ops_elementwise, ops_layers, ops_movement, ops_recurrent, ops_windows  # noqa: F401
from .model import ABSENT, Operator, Subgraph, Tensor, TfliteModel
from .table import MAPPINGS, Call
from .weights import NUMPY_TYPES, dtype_of_tensor, hybrid_weights, real_values, stored_values

MAX_DEPTH = 16
"""Of subgraphs within subgraphs."""

MAX_OPERATORS = 100_000
"""With loops unrolled."""

MAX_CALLS = 20_000
"""Of subgraphs. An iteration of a loop makes two."""


def import_model(model: TfliteModel, inputs: Sequence[Array]) -> ir.Model:
    main = model.main
    values = [
        _value(main.tensors[index].name, array.dtype, array.shape)
        for index, array in zip(main.inputs, inputs, strict=True)
    ]
    graph = ir.Graph(values, [], nodes=[], opset_imports={"": OPSET}, name=model.path.stem)
    importer = _Importer(model, graph, dict(zip(values, inputs, strict=True)))
    try:
        outputs = importer.inline(0, values)
    except (Refused, ValueError) as error:  # from an output that no operator computes
        raise damaged(model.path, error) from None
    if importer.refusals:
        raise UnsupportedModel("hilt", list(importer.refusals))

    for index, value in zip(main.outputs, outputs, strict=True):
        name = main.tensors[index].name
        if value.producer() is None or value.is_graph_output():
            node = ir.node("Identity", [value])
            set_source(node, name, "output")
            graph.append(node)
            node.outputs[0].type, node.outputs[0].shape = value.type, value.shape
            value = node.outputs[0]
        value.name = name
        graph.outputs.append(value)
    imported = ir.Model(graph, ir_version=onnx.IR_VERSION, producer_name="hilt")
    RemoveUnusedNodesPass()(imported)
    NameFixPass()(imported)
    return imported


def _value(name: str, dtype: np.dtype[Any], shape: Sequence[int]) -> ir.Value:
    return ir.val(name, ir.DataType.from_numpy(dtype), ir.Shape(shape))


class _Importer:
    def __init__(self, model: TfliteModel, graph: ir.Graph, given: dict[ir.Value, Array]) -> None:
        self._model, self._graph, self._given = model, graph, given
        self._constants: dict[tuple[int, bool], ir.Value] = {}
        self._depth = self._count = self._calls = 0
        self.refusals: dict[Refusal, None] = {}
        """In order, and each once."""

    def inline(self, number: int, inputs: Sequence[ir.Value]) -> list[ir.Value]:
        if self._depth == MAX_DEPTH:
            raise self._too_large(f"its subgraphs nest deeper than the limit of {MAX_DEPTH}")
        self._calls += 1
        if self._calls > MAX_CALLS:
            raise self._too_large(f"unrolled, it calls subgraphs more than the limit of {MAX_CALLS:,} times")
        subgraph = self._model.subgraphs[number]
        values = dict(zip(subgraph.inputs, inputs, strict=True))
        self._depth += 1
        for operator in subgraph.operators:
            values.update(self._results(subgraph, operator, values))
        self._depth -= 1
        return [values.get(index) or self._constant(subgraph.tensors[index]) for index in subgraph.outputs]

    def _results(
        self, subgraph: Subgraph, operator: Operator, values: dict[int, ir.Value]
    ) -> dict[int, ir.Value]:
        self._count += 1
        if self._count > MAX_OPERATORS:
            raise self._too_large(f"unrolled, it has more than the limit of {MAX_OPERATORS:,} operators")
        try:
            return dict(zip(operator.outputs, self._call(subgraph, operator, values), strict=True))
        except Refused as refused:
            reason = str(refused)
        except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
            reason = f"its inputs or options are not what the operator takes ({first_line(error)})"
        self.refusals[operator.refusal(reason)] = None
        # Stand-ins, so that the operators after it are judged too.
        return {
            index: _value(each.name, np.dtype(each.type if each.type in NUMPY_TYPES else "f4"), each.shape)
            for index in operator.outputs
            for each in [subgraph.tensors[index]]
        }

    def _call(
        self, subgraph: Subgraph, operator: Operator, values: dict[int, ir.Value]
    ) -> Sequence[ir.Value]:
        if operator.is_custom:
            raise Refused("it is a custom operator, which hilt cannot import")
        if operator.op not in MAPPINGS:
            raise Refused("hilt does not import this TFLite operator")
        hybrid = hybrid_weights(subgraph, operator)
        operands: list[ir.Value | None] = []
        for place, index in enumerate(operator.inputs):
            if index == ABSENT:
                operands.append(None)
                continue
            tensor = subgraph.tensors[index]
            if tensor.is_variable and index in values:
                raise Refused(f"it shares the state '{tensor.name}' with another operator")
            operands.append(values.get(index) or self._constant(tensor, dequantize=place in hybrid))
            if tensor.is_variable:
                values[index] = self._constant(tensor)

        anchor = ir.node("Identity", [], num_outputs=0, name="end")
        set_source(anchor, operator.name, operator.op)
        self._graph.append(anchor)
        try:
            call = Call(anchor, subgraph, operator, self._given, self.inline)
            results = MAPPINGS[operator.op](call, *operands)
        finally:
            self._graph.remove(anchor)
        return [results] if isinstance(results, ir.Value) else results

    def _constant(self, tensor: Tensor, dequantize: bool = False) -> ir.Value:
        key = id(tensor), dequantize
        if key not in self._constants:
            if dequantize and tensor.type == "uint8":
                raise Refused("its weights are hybrid uint8, an obsolete form; convert the model again")
            if tensor.is_variable:
                array = np.zeros(tensor.shape, dtype_of_tensor(tensor))
            elif tensor.data is None and 0 not in tensor.shape:
                raise Refused(f"nothing gives '{tensor.name}' a value")
            else:
                array = real_values(tensor) if dequantize else stored_values(tensor)
            self._constants[key] = add_constant(self._graph, array)
        return self._constants[key]

    def _too_large(self, reason: str) -> UnsupportedModel:
        return UnsupportedModel("hilt", [Refusal("model", self._model.path.stem, reason)], TooLarge.CURE)
