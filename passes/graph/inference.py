"""The types and shapes of a node's outputs, found from its inputs."""

import math
from collections.abc import Hashable

import onnx
import onnx_ir as ir

from ..base.errors import Refused
from .domain import DOMAIN, definition
from .helpers import OPSET, Shape, bodies_of, is_static, op_name, schema_of, shape_of
from .host import bare_proto
from .limits import check_request, check_shape, check_work
from .primitives import ELEMENTWISE, WEIGHTED
from .validity import WEIGHT_PLACES, check_parameters

# Shapes, axes and pads are short; anything longer is data, and copying it to the inference would be slow.
_LONGEST_PARAMETER = 64
_WITHOUT_PARAMETERS = (
    ELEMENTWISE | WEIGHTED | {"BatchNormalization", "Conv", "DequantizeLinear", "QuantizeLinear"}
)
_WINDOWS = {"AveragePool", "LpPool", "MaxPool", *WEIGHT_PLACES}
_PLAIN_ATTRIBUTES = {
    ir.AttributeType[name] for name in ("FLOAT", "FLOATS", "INT", "INTS", "STRING", "STRINGS")
}

_KEPT_ANSWERS = 4096
_answers: dict[Hashable, list[tuple[ir.DataType, Shape]]] = {}


class Inconsistent(Refused):
    """The node does not fit its inputs."""


class TooSmall(Inconsistent):
    """Its input is too short for it."""


def infer(node: ir.Node) -> None:
    """Set the type and shape of each output, from inputs whose own are known."""
    check_parameters(node)
    check_request(node)
    if op_name(node) == "STFT" and "onesided" not in node.attributes:  # inference has another default
        node.attributes.add(ir.AttrInt64("onesided", 1))
    key = _question(node)
    if known := _answers.get(key):
        for value, (dtype, shape) in zip(node.outputs, known, strict=True):
            value.type, value.shape = ir.TensorType(dtype), ir.Shape(shape)
        return
    try:
        types = _output_types(node)
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError) as error:
        raise Inconsistent(f"its inputs or attributes are not valid: {error}") from None
    for value, found in zip(node.outputs, types, strict=True):
        if found is not None:
            value.type = ir.serde.deserialize_type_proto_for_type(found)
            value.shape = ir.serde.deserialize_type_proto_for_shape(found)
        if is_static(value):
            _check_fit(node, shape_of(value))
            check_shape(shape_of(value))
    if node.outputs and is_static(node.outputs[0]):
        check_work(node)
    if key and None not in types and all(map(is_static, node.outputs)):
        if len(_answers) >= _KEPT_ANSWERS:
            _answers.clear()
        _answers[key] = [(value.dtype or ir.DataType.UNDEFINED, shape_of(value)) for value in node.outputs]


def _check_fit(node: ir.Node, result: Shape) -> None:
    """What ONNX's inference lets through."""
    first = shape_of(node.inputs[0]) if node.inputs and node.inputs[0] else ()
    is_emptied = op_name(node) in _WINDOWS and 0 in result[2:] and 0 not in first
    if is_emptied or min(result, default=0) < 0:
        raise TooSmall(
            f"its input {list(first)} is too small: the output would have the shape {list(result)}"
        )
    if op_name(node) == "Reshape" and math.prod(first) != math.prod(result):
        raise Inconsistent(f"it cannot give its input {list(first)} the shape {list(result)}")


def _question(node: ir.Node) -> Hashable:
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
    # Runtimes take a vector of one element for each of Range's scalars, and ONNX's own AffineGrid has such.
    scalars = [name for name, value in inputs.items() if node.op_type == "Range" and shape_of(value) == (1,)]
    types = {
        name: onnx.helper.make_tensor_type_proto(value.dtype or 0, () if name in scalars else shape_of(value))
        for name, value in inputs.items()
    }
    if node.domain == DOMAIN and (function := definition(node.op_type)):
        return [
            *onnx.shape_inference.infer_function_output_types(function, [*types.values()], proto.attribute)
        ]
    schema = schema_of(op_name(node))
    if schema is None or bodies_of(node):
        return [None] * len(node.outputs)
    parameters = {
        name: ir.serde.serialize_tensor(tensor)
        for name, value in inputs.items()
        if (tensor := _parameter(node, value)) is not None
    }
    for name in parameters.keys() & scalars:
        parameters[name].ClearField("dims")
    found = onnx.shape_inference.infer_node_outputs(
        schema, proto, types, parameters, opset_imports=[onnx.helper.make_opsetid("", OPSET)]
    )
    return [found.get(name) for name in proto.output]
