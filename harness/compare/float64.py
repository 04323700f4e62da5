"""The source model in float64: a second reference, for when the source's own rounding may be at fault."""

from collections.abc import Sequence

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper

from hilt.passes.base.errors import ToolError
from hilt.passes.base.program import Array
from hilt.passes.base.worker import run_isolated
from hilt.passes.frontends.onnx.source import OnnxSource
from hilt.passes.frontends.source import GraphSource

_EVALUATOR = "ONNX's reference evaluator"
_FIRST_OPSET = 13
"""The evaluator gives some older ops, such as Softmax, their newer meaning."""

_TIMEOUT_S = 60
_NARROW = (TensorProto.FLOAT, TensorProto.FLOAT16)


def run_in_float64(source: GraphSource, inputs: Sequence[Array]) -> tuple[str, list[Array]] | None:
    """Who computed the outputs, and those. None if the model cannot run so."""
    if not isinstance(source, OnnxSource):
        outputs = source.run_in_float64(inputs)
        return None if outputs is None else (f"{source.framework} in float64", outputs)
    try:
        outputs = run_isolated(
            _evaluate, source.runnable(), list(inputs), tool=_EVALUATOR, timeout_s=_TIMEOUT_S
        )
    except ToolError:
        return None
    return None if outputs is None else (f"{_EVALUATOR} in float64", outputs)


def _evaluate(data: bytes, inputs: list[Array]) -> list[Array] | None:
    """In the worker, since the evaluator is slow on some ops and has no deadline of its own."""
    from onnx.reference import ReferenceEvaluator

    model = onnx.ModelProto.FromString(data)
    if any(each.domain in ("", "ai.onnx") and each.version < _FIRST_OPSET for each in model.opset_import):
        return None
    constants = {tensor.name for tensor in model.graph.initializer}
    names = [value.name for value in model.graph.input if value.name not in constants]
    arrays = [array.astype(np.float64) if array.dtype.kind == "f" else array for array in inputs]
    try:
        _widen(model.graph)
        for function in model.functions:
            _widen_nodes(function.node)
        with np.errstate(all="ignore"):
            outputs = ReferenceEvaluator(model).run(None, dict(zip(names, arrays, strict=True)))
    except Exception:  # it lets NumPy's own errors through
        return None
    return [np.asarray(output) for output in outputs]


def _widen(graph: onnx.GraphProto) -> None:
    for tensor in graph.initializer:
        _widen_tensor(tensor)
    _widen_nodes(graph.node)


def _widen_nodes(nodes: Sequence[onnx.NodeProto]) -> None:
    for node in nodes:
        for attribute in node.attribute:
            if attribute.type == attribute.GRAPH:
                _widen(attribute.g)
            elif attribute.type == attribute.TENSOR:
                _widen_tensor(attribute.t)
            elif (node.op_type, attribute.name) == ("Cast", "to") and attribute.i == TensorProto.FLOAT:
                attribute.i = TensorProto.DOUBLE


def _widen_tensor(tensor: TensorProto) -> None:
    if tensor.data_type in _NARROW:
        tensor.CopyFrom(
            numpy_helper.from_array(numpy_helper.to_array(tensor).astype(np.float64), tensor.name)
        )
