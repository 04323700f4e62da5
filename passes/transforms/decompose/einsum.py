"""Einsum, as transposes, sums and one matrix product for each pair of operands."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import onnx_ir as ir

from hilt.passes.base.errors import Refused
from hilt.passes.graph.builder import Builder
from hilt.passes.graph.helpers import attribute, is_constant, is_float, rank_of, shape_of
from hilt.passes.graph.rewrite import Rule

from .movement import result_shape


@dataclass(frozen=True)
class _Term:
    """A tensor, and the size of each of its axes by label. Axes of size 1 have none, and so broadcast."""

    value: ir.Value
    sizes: dict[str, int]

    def grouped(self, b: Builder, *groups: Sequence[str]) -> ir.Value:
        """The tensor with one axis for each group of labels."""
        labels = list(self.sizes)
        x = b.reshape(self.value, list(self.sizes.values()))
        x = b.transpose(x, [labels.index(label) for group in groups for label in group])
        return b.reshape(x, [math.prod(self.sizes[label] for label in group) for group in groups])

    def only(self, b: Builder, wanted: Collection[str]) -> "_Term":
        """Summed over every other label."""
        axes = [axis for axis, label in enumerate(self.sizes) if label not in wanted]
        if not axes:
            return self
        total = b("ReduceSum", b.reshape(self.value, list(self.sizes.values())), axes)
        return _Term(total, {label: size for label, size in self.sizes.items() if label in wanted})


def _labels(subscripts: str, rank: int) -> list[str]:
    """The axes of an ellipsis are numbered from its end, as they broadcast."""
    before, _, after = subscripts.partition("...")
    return [*before, *map(str, range(len(before + after) - rank, 0)), *after]


def _term(b: Builder, x: ir.Value, labels: list[str]) -> _Term:
    """Takes the diagonal wherever a label repeats."""
    while repeated := [label for label in labels if labels.count(label) > 1]:
        pair = [axis for axis, label in enumerate(labels) if label == repeated[0]][:2]
        others, size = [axis for axis in range(len(labels)) if axis not in pair], shape_of(x)[pair[0]]
        x = b.reshape(b.transpose(x, pair + others), (-1, *(shape_of(x)[axis] for axis in others)))
        x, labels = b.slice(x, 0, 0, size * size, size + 1), [repeated[0], *(labels[axis] for axis in others)]
    return _Term(x, {label: size for label, size in zip(labels, shape_of(x), strict=True) if size != 1})


def _product(b: Builder, x: _Term, y: _Term, wanted: set[str]) -> _Term:
    if is_constant(x.value):
        x, y = y, x
    x, y = x.only(b, wanted | set(y.sizes)), y.only(b, wanted | set(x.sizes))
    batch = [label for label in x.sizes if label in y.sizes and label in wanted]
    depth = [label for label in x.sizes if label in y.sizes and label not in wanted]
    rows = [label for label in x.sizes if label not in y.sizes]
    columns = [label for label in y.sizes if label not in x.sizes]
    if not depth:
        value = b("Mul", x.grouped(b, batch, rows, []), y.grouped(b, batch, [], columns))
    elif is_float(x.value):
        value = b("MatMul", x.grouped(b, batch, rows, depth), y.grouped(b, batch, depth, columns))
    else:
        products = b("Mul", x.grouped(b, batch, rows, [], depth), y.grouped(b, batch, [], columns, depth))
        value = b("ReduceSum", products, [3])
    return _Term(value, {label: (x.sizes | y.sizes)[label] for label in batch + rows + columns})


def _einsum(b: Builder, node: ir.Node, *inputs: ir.Value) -> ir.Value:
    shape = result_shape(node)
    given, arrow, output = "".join(attribute(node, "equation").split()).partition("->")
    if not arrow:
        output = "..." + "".join(sorted(c for c in given if c.isalpha() and given.count(c) == 1))
    result = _labels(output, len(shape))
    terms = [_term(b, x, _labels(text, rank_of(x))) for x, text in zip(inputs, given.split(","), strict=True)]
    sizes = {label: size for term in terms for label, size in term.sizes.items()}
    if any(sizes[label] != size for term in terms for label, size in term.sizes.items()):
        raise Refused("axes that have one label differ in size")
    term, *rest = terms
    while rest:
        other = rest.pop(0)
        term = _product(b, term, other, {*result, *(label for later in rest for label in later.sizes)})
    value = term.only(b, result).grouped(b, *([label] for label in result if label in sizes))
    # ONNX's inference takes a label's size from its first axis, even if that one broadcasts.
    node.outputs[0].shape = ir.Shape([sizes.get(label, 1) for label in result])
    return b.reshape(value, result_shape(node))


RULES: dict[str, Rule] = {"Einsum": _einsum}
