"""Types, shapes and constant values of a node's outputs, found from its inputs."""

import math
from collections.abc import Hashable, Sequence

import numpy as np
import onnx
import onnx_ir as ir

from .domain import DOMAIN, definition
from .errors import Refused
from .frontends.source import OPSET
from .graph import (
    Shape,
    constant_of,
    dtype_of,
    is_constant,
    is_static,
    op_name,
    operands,
    schema_of,
    shape_of,
)
from .host import bare_proto, evaluate
from .primitives import ELEMENTWISE, WEIGHTED
from .program import Array

MAX_ELEMENTS = 2**28
"""The most values in one tensor."""

# Shapes, axes and pads are short; anything longer is data, and copying it to the inference would be slow.
_LONGEST_PARAMETER = 64
_RANDOM = ("Random", "Bernoulli", "Multinomial", "Dropout")
_SHAPE_READERS = {"Shape", "Size"}
_WITHOUT_PARAMETERS = (
    ELEMENTWISE | WEIGHTED | {"BatchNormalization", "Conv", "DequantizeLinear", "QuantizeLinear"}
)
_PLAIN_ATTRIBUTES = {
    ir.AttributeType[name] for name in ("FLOAT", "FLOATS", "INT", "INTS", "STRING", "STRINGS")
}
_ARITHMETIC: dict[str, np.ufunc] = {
    "Add": np.add,
    "Div": np.divide,
    "Mul": np.multiply,
    "Sqrt": np.sqrt,
    "Sub": np.subtract,
}

_KEPT_SIGNATURES = 4096
_inferred: dict[Hashable, list[tuple[ir.DataType, Shape]]] = {}


def infer(node: ir.Node) -> None:
    """Set the type and shape of each output, from inputs whose own are known."""
    key = _signature(node)
    if known := _inferred.get(key):
        for value, (dtype, shape) in zip(node.outputs, known, strict=True):
            value.type, value.shape = ir.TensorType(dtype), ir.Shape(shape)
        return
    try:
        types = _output_types(node)
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError) as error:
        raise Refused(f"its inputs or attributes are not valid: {error}") from None
    for value, found in zip(node.outputs, types, strict=True):
        if found is not None:
            value.type = ir.serde.deserialize_type_proto_for_type(found)
            value.shape = ir.serde.deserialize_type_proto_for_shape(found)
        if is_static(value) and min(shape_of(value), default=0) < 0:
            raise Refused(
                f"its inputs are too small: the output would have the shape {list(shape_of(value))}"
            )
        if is_static(value) and math.prod(shape_of(value)) > MAX_ELEMENTS:
            raise Refused(f"its output of shape {list(shape_of(value))} has over {MAX_ELEMENTS:,} values")
    if key and None not in types and all(map(is_static, node.outputs)):
        if len(_inferred) >= _KEPT_SIGNATURES:
            _inferred.clear()
        _inferred[key] = [(value.dtype or ir.DataType.UNDEFINED, shape_of(value)) for value in node.outputs]


def _signature(node: ir.Node) -> Hashable:
    """All that inference looks at, since layers repeat. None for a node with a tensor or a graph in it."""
    if not all(attribute.type in _PLAIN_ATTRIBUTES for attribute in node.attributes.values()):
        return None
    inputs = [
        value and (value.dtype, shape_of(value), _bytes_of(_parameter(node, value))) for value in node.inputs
    ]
    attributes = [(each.name, each.type, repr(each.value)) for each in node.attributes.values()]
    return op_name(node), len(node.outputs), *inputs, *attributes


def _bytes_of(tensor: ir.TensorProtocol | None) -> bytes | None:
    return None if tensor is None else tensor.numpy().tobytes()


def _parameter(node: ir.Node, value: ir.Value) -> ir.TensorProtocol | None:
    """The numbers in `value`, if they may decide the shape of the node's output."""
    is_short = value.const_value is not None and value.const_value.size <= _LONGEST_PARAMETER
    return value.const_value if is_short and op_name(node) not in _WITHOUT_PARAMETERS else None


def _output_types(node: ir.Node) -> list[onnx.TypeProto | None]:
    proto = bare_proto(node)
    inputs = {name: value for name, value in zip(proto.input, node.inputs, strict=True) if value}
    types = {
        name: onnx.helper.make_tensor_type_proto(value.dtype or 0, shape_of(value))
        for name, value in inputs.items()
    }
    if node.domain == DOMAIN and (function := definition(node.op_type)):
        return [
            *onnx.shape_inference.infer_function_output_types(function, [*types.values()], proto.attribute)
        ]
    schema = schema_of(op_name(node))
    if schema is None or _has_subgraph(node):
        return [None] * len(node.outputs)
    parameters = {
        name: ir.serde.serialize_tensor(tensor)
        for name, value in inputs.items()
        if (tensor := _parameter(node, value)) is not None
    }
    found = onnx.shape_inference.infer_node_outputs(
        schema, proto, types, parameters, opset_imports=[onnx.helper.make_opsetid("", OPSET)]
    )
    return [found.get(name) for name in proto.output]


def _has_subgraph(node: ir.Node) -> bool:
    return any(attribute.type == ir.AttributeType.GRAPH for attribute in node.attributes.values())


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
    if op == "DequantizeLinear" or op.startswith(_RANDOM) or _has_subgraph(node):
        return None
    arrays = {value: array for value in inputs if (array := constant_of(value)) is not None}
    try:
        results = evaluate(node, arrays)
    except Exception as error:  # the evaluator lets NumPy's own errors through
        raise Refused(f"it cannot be computed on its constant inputs: {error}") from None
    return [result.astype(dtype_of(v), copy=False) for result, v in zip(results, node.outputs, strict=True)]
