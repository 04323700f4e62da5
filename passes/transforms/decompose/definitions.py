"""Ops that the ONNX standard defines in terms of other ops."""

from typing import Any

import onnx
import onnx_ir as ir

from hilt.passes.base.errors import Refused
from hilt.passes.graph.builder import Builder
from hilt.passes.graph.helpers import schema_of, shape_of
from hilt.passes.graph.rewrite import Rule


def expand(b: Builder, node: ir.Node, *inputs: ir.Value | None) -> list[ir.Value | None]:
    function, attributes = _definition(node)
    values: dict[str, ir.Value | None] = dict(zip(function.input, inputs, strict=False))
    for step in function.node:
        arguments = {}
        for argument in step.attribute:
            given = attributes.get(argument.ref_attr_name) if argument.ref_attr_name else argument
            if given is not None:
                parsed = ir.serde.deserialize_attribute(given)
                arguments[argument.name] = ir.Attr(argument.name, parsed.type, parsed.value)
        operands = [values.get(name) for name in step.input]
        if step.op_type == "CastLike" and operands[0] and operands[1] and operands[1].dtype:
            # Said as a Cast, it folds when its first input is a constant.
            results = [b.cast(operands[0], operands[1].dtype.numpy())]
        else:
            results = list(b.many(step.op_type, operands, arguments, len(step.output)))
        values.update((name, result) for name, result in zip(step.output, results, strict=True) if name)
    return [values.get(name) for name in function.output]


def _definition(node: ir.Node) -> tuple[onnx.FunctionProto, dict[str, onnx.AttributeProto]]:
    """The newest function body of the node's op, and the attributes that it may refer to."""
    schema: Any = schema_of(node.op_type)  # its stubs lack the methods for function bodies
    if schema is None:
        raise Refused("it is not a standard op")
    proto = ir.serde.serialize_node(node)
    attributes = {
        name: spec.default_value for name, spec in schema.attributes.items() if spec.default_value.type
    }
    attributes |= {attribute.name: attribute for attribute in proto.attribute}
    if schema.has_context_dependent_function:
        types = [
            onnx.helper.make_tensor_type_proto(value.dtype or 0, shape_of(value))
            if value
            else onnx.TypeProto()
            for value in node.inputs
        ]
        body = schema.get_context_dependent_function_with_opset_version(
            max(schema.context_dependent_function_opset_versions),
            proto.SerializeToString(),
            [type_.SerializeToString() for type_ in types],
        )
    else:
        body = schema.get_function_with_opset_version(max(schema.function_opset_versions))
    if not body:
        raise Refused("the standard does not define it for these inputs and attributes")
    return onnx.FunctionProto.FromString(body), attributes


# Range's definition is a loop, and the others are random or work on sequences.
_UNUSABLE = {"Bernoulli", "Range", "SequenceMap"}
_SCHEMAS: list[Any] = list(onnx.defs.get_all_schemas())

RULES: dict[str, Rule] = {
    schema.name: expand
    for schema in _SCHEMAS
    if not schema.domain
    and (schema.has_function or schema.has_context_dependent_function)
    and schema.name not in _UNUSABLE
}
