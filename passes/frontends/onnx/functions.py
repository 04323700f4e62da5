"""Inlining a model's own functions, whose calls multiply as they nest."""

import onnx_ir as ir
from onnx_ir.passes.common import InlinePass

from hilt.passes.base.errors import Refusal, UnsupportedModel
from hilt.passes.graph.limits import MAX_NODES, TooLarge

from ..files import MAX_MODEL_BYTES

MAX_DEPTH = 64
"""Of calls within calls."""


def inline_functions(model: ir.Model) -> None:
    sizes = _Sizes(model)
    nodes, size, _ = sizes.of_graph(model.graph, depth=0)
    if nodes - sum(1 for _ in model.graph.all_nodes()) > MAX_NODES:
        raise sizes.refusal(f"inlined, its functions have over the limit of {MAX_NODES:,} nodes")
    if size > MAX_MODEL_BYTES:
        raise sizes.refusal("inlined, its functions are over the limit of 2 GiB")
    for unused in model.functions.keys() - sizes.called.keys():  # the pass would inline into these too
        del model.functions[unused]
    # A function may name another version only where its operators are the same in both.
    for function in model.functions.values():
        for domain, version in function.opset_imports.items():
            function.opset_imports[domain] = model.opset_imports.setdefault(domain, version)
    InlinePass()(model)


class _Sizes:
    """What graphs come to once inlined: their nodes, the bytes of their tensors, and their depth of calls."""

    def __init__(self, model: ir.Model) -> None:
        self._model = model
        self.called: dict[ir.OperatorIdentifier, tuple[int, int, int]] = {}

    def of_graph(self, graph: ir.Graph, depth: int) -> tuple[int, int, int]:
        nodes = size = height = 0
        for node in graph.all_nodes():
            nodes += 1
            size += sum(map(_bytes_in, node.attributes.values()))
            if (name := node.op_identifier()) in self._model.functions:
                if name not in self.called and depth < MAX_DEPTH:
                    self.called[name] = self.of_graph(self._model.functions[name].graph, depth + 1)
                if name not in self.called or self.called[name][2] >= MAX_DEPTH:
                    raise self.refusal(
                        f"its functions call themselves, or nest over the limit of {MAX_DEPTH} deep"
                    )
                nodes, size = nodes + self.called[name][0], size + self.called[name][1]
                height = max(height, self.called[name][2] + 1)
        return nodes, size, height

    def refusal(self, reason: str) -> UnsupportedModel:
        return UnsupportedModel(
            "hilt", [Refusal("model", self._model.graph.name or "model", reason)], TooLarge.CURE
        )


def _bytes_in(attribute: ir.Attr) -> int:
    match attribute.value:
        case ir.TensorProtocol() as tensor:
            return tensor.nbytes
        case ir.Graph() as graph:
            return sum(each.const_value.nbytes for each in graph.initializers.values() if each.const_value)
        case tuple() | list() as numbers:
            return 4 * len(numbers)
    return 0
