"""An imported graph as part of a cache key. Serializing it would copy all its weights twice."""

from collections.abc import Callable, Mapping
from typing import Any

import onnx_ir as ir

from ..base.cache.encoding import digest


def describe(model: ir.Model, *, with_notes: bool = True) -> object:
    """All that the passes read or that a program carries on, for `digest`. Notes may hold a file's path."""
    describer = _Describer(_notes if with_notes else lambda owner: None)
    functions = [
        (name, describer.graph(function.graph), describer.attributes(function.attributes))
        for name, function in model.functions.items()
    ]
    origin = model.producer_name, model.producer_version, model.domain, model.model_version
    about = (model.ir_version, origin, _notes(model)) if with_notes else ()
    return *about, functions, describer.graph(model.graph)


class _Describer:
    def __init__(self, notes: Callable[[Any], object]) -> None:
        self._notes = notes
        self._numbers: dict[ir.Value, int] = {}

    def graph(self, graph: ir.Graph) -> object:
        return (
            graph.name,
            sorted(graph.opset_imports.items()),
            self._notes(graph),
            [self._value(value) for value in graph.inputs],
            [self._value(value) for value in graph.initializers.values()],
            [self._node(node) for node in graph],
            [self._value(value) for value in graph.outputs],
        )

    def attributes(self, attributes: Mapping[str, ir.Attr]) -> object:
        return [
            (name, each.type, each.ref_attr_name, each.doc_string, self._content(each.value))
            for name, each in attributes.items()
        ]

    def _node(self, node: ir.Node) -> object:
        return (
            (node.domain, node.op_type, node.overload, node.version),
            node.name,
            self._notes(node),
            self.attributes(node.attributes),
            [self._value(value) for value in node.inputs],
            [self._value(value) for value in node.outputs],
        )

    def _value(self, value: ir.Value | None) -> object:
        """In full where it is first met, and then by its number, as names may be missing or repeated."""
        if value is None:
            return None
        if value in self._numbers:
            return self._numbers[value]
        self._numbers[value] = len(self._numbers)
        return value.name, _type(value), self._notes(value), self._content(value.const_value)

    def _content(self, content: object) -> object:
        if isinstance(content, int | float | str | bytes | None):
            return content
        if isinstance(content, list | tuple):
            return [self._content(each) for each in content]
        if isinstance(content, ir.Graph):
            return self.graph(content)
        if isinstance(content, ir.TypeAndShape):
            return _type(content)
        if isinstance(content, ir.Tensor | ir.TensorProtocol):  # the test of a protocol is slow
            return content.dtype, digest(content.numpy())
        return content


def _type(typed: ir.Value | ir.TypeAndShape) -> object:
    shape = typed.shape
    sizes = None if shape is None else [size if isinstance(size, int) else size.value for size in shape]
    return repr(typed.type), sizes


def _notes(owner: ir.Model | ir.Graph | ir.Node | ir.Value) -> object:
    """A node's source name is among them."""
    return owner.doc_string, sorted(owner.metadata_props.items())
