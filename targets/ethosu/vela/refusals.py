"""What Vela cannot put on the NPU, in the source model's words. Only the worker imports this file."""

import re

from hilt.passes.base.errors import Refusal
from hilt.passes.frontends.tosa.file import TosaFile

from ..npu import Npu
from .core import VERSION, Rejected, run_vela
from .settings import VelaSettings
from .tflite_file import NPU_OPERATOR, Subgraph

_WARNING = re.compile(
    r"Warning \(supported operators\) operator: \w+, ofm: '(.*)'\n(?:Reason: )?((?:.+\n?)*)"
)


def left_on_cpu(graph: Subgraph, log: str) -> list[Refusal]:
    """The operators that a compiled TFLite model still has, with the reasons that Vela's log gives."""
    reasons = {name: "; ".join(reason.splitlines()) for name, reason in _WARNING.findall(log)}
    refusals = []
    for operator in graph.operators:
        if operator.op != NPU_OPERATOR:
            name = graph.tensors[operator.outputs[0]].name if operator.outputs else operator.op.lower()
            reason = reasons.get(name) or "hilt runs only what is on the NPU"
            refusals.append(Refusal(operator.op, name, f"Vela leaves it on the CPU: {reason}"))
    return refusals


def of_tosa(data: bytes, npu: Npu, settings: VelaSettings) -> list[Refusal]:
    """Vela stops at the first TOSA operator that it cannot place and names no tensor, so try each alone."""
    refusals = []
    for operator, graphs in TosaFile(data).pieces():
        for graph in graphs:
            try:
                run_vela(graph, "tosa", npu, settings)
                break
            except Rejected as rejection:
                reason = " ".join(str(rejection).split())
        else:
            why = f"Vela {VERSION} for the {npu.name}: {reason}"
            refusals.append(Refusal(operator.op, operator.node, why))
    return list(dict.fromkeys(refusals))
