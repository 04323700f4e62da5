"""The outputs of a node that are known before the model runs."""

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from ..base.errors import Refused
from ..base.program import Array
from .helpers import bodies_of, constant_of, dtype_of, is_constant, is_static, op_name, operands, shape_of
from .host import evaluate

_RANDOM = ("Random", "Bernoulli", "Multinomial", "Dropout")
_SHAPE_READERS = {"Shape", "Size"}
_ARITHMETIC: dict[str, np.ufunc] = {
    "Add": np.add,
    "Div": np.divide,
    "Mul": np.multiply,
    "Sqrt": np.sqrt,
    "Sub": np.subtract,
}


def folded_arithmetic(op: str, inputs: Sequence[ir.Value | None]) -> Array | None:
    """The result of `op` on float32 constants that need no broadcasting, without the cost of a node."""
    if op not in _ARITHMETIC:
        return None
    arrays = [array for array in map(constant_of, inputs) if array is not None and array.dtype == np.float32]
    if len(arrays) < len(inputs) or len({array.shape for array in arrays} - {()}) > 1:
        return None
    with np.errstate(all="ignore"):
        return np.asarray(_ARITHMETIC[op](*arrays))


def constant_outputs(node: ir.Node) -> list[Array] | None:
    """The outputs of an inferred node, if they are the same whatever the model's inputs hold."""
    op, inputs = op_name(node), operands(node)
    if op in _SHAPE_READERS:
        return evaluate(node, {inputs[0]: np.broadcast_to(np.zeros((), np.int8), shape_of(inputs[0]))})
    if all(is_static(value) and 0 in shape_of(value) for value in node.outputs):
        return [np.zeros(shape_of(value), dtype_of(value)) for value in node.outputs]
    if not all(map(is_constant, inputs)) or not all(isinstance(v.type, ir.TensorType) for v in node.outputs):
        return None
    # A dequantized constant stays as it is, so that a model that arrives quantized keeps its scales.
    if op == "DequantizeLinear" or op.startswith(_RANDOM) or bodies_of(node):
        return None
    arrays = {value: array for value in inputs if (array := constant_of(value)) is not None}
    try:
        results = evaluate(node, arrays)
    except Exception as error:  # the evaluator lets NumPy's own errors through
        raise Refused(f"it cannot be computed on its constant inputs: {error}") from None
    return [result.astype(dtype_of(v), copy=False) for result, v in zip(results, node.outputs, strict=True)]
