"""What Vela cannot put on the NPU, in the source model's words. Only the worker imports this file."""

import re
from collections.abc import Iterable

from hilt.passes.base.errors import Refusal
from hilt.passes.frontends.tflite.model import NPU_OPERATOR, Subgraph

from ...formats.format import Format, Piece
from .core import VERSION, Rejected, Vela

_WARNING = re.compile(
    r"Warning \(supported operators\) operator: \w+, ofm: '(.*)'\n(?:Reason: )?((?:.+\n?)*)"
)


def left_on_cpu(graph: Subgraph, log: str) -> list[Refusal]:
    """The operators that a compiled TFLite model still has, with the reasons that Vela's log gives."""
    reasons = {name: "; ".join(reason.splitlines()) for name, reason in _WARNING.findall(log)}
    refusals = []
    for operator in graph.operators:
        if operator.op != NPU_OPERATOR:
            reason = reasons.get(operator.name) or "the NPU has no such operator"
            refusals.append(operator.refusal(f"Vela leaves it on the CPU: {reason}"))
    return refusals


def of_pieces(pieces: Iterable[Piece], vela: Vela) -> list[Refusal]:
    """Vela stops at the first TOSA operator that it cannot place and names no tensor, so try each alone."""
    refusals = []
    for piece in pieces:
        for graph in piece.graphs:
            try:
                vela.compile(graph)
                break
            except Rejected as rejection:
                reason = " ".join(str(rejection).split())
        else:
            why = f"Vela {VERSION} for the {vela.npu.name}: {reason}"
            refusals.append(Refusal(piece.op, piece.node, why))
    return list(dict.fromkeys(refusals))


def in_company(form: Format, data: bytes, vela: Vela, rejection: Rejected) -> Refusal:
    """For a graph whose every operator Vela takes alone."""

    def is_refused(graph: bytes) -> bool:
        try:
            vela.compile(graph)
        except Rejected:
            return True
        return False

    if found := form.first_refused(data, is_refused):
        reason = " ".join(str(rejection).split())
        return Refusal(
            *found, f"Vela {VERSION} for the {vela.npu.name}, after the operators before it: {reason}"
        )
    return Refusal("graph", "the whole model", f"Vela {VERSION}: {rejection}")
