"""What a lowering's graphs add to a check: the outputs' parts, and the evidence on passes and emission."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
import onnx_ir as ir

from hilt.passes.base.cache.results import Step, cached
from hilt.passes.base.errors import LoweringError
from hilt.passes.base.program import Array
from hilt.passes.frontends.files import first_line
from hilt.passes.graph.host import deserialized, open_graph, runner_for
from hilt.targets.formats.tosa.reference import run_tosa

from ..job import Job
from ..triage.diagnosis import Layer
from . import emission_difference
from .run import Evidence, Expected

FLOAT_GRAPH = "the graph after the float passes"

_TOOLS = ("numpy", "onnx", "onnx-ir", "onnxruntime", "onnxruntime-gpu", "tosa-tools")
_RUNNING, _EMISSION = Step("run a graph", _TOOLS), Step("check the emission", _TOOLS)


def with_lowering(evidence: Evidence, job: Job) -> Evidence:
    """`evidence` has the source's outputs."""
    graphs = job.graphs
    evidence = with_parts(evidence, graphs.parts, job.inputs)
    if graphs.in_float:
        evidence = replace(evidence, float_graph=Expected(FLOAT_GRAPH, _run(graphs.in_float, job)))
    elif evidence.precision != "fp32" and evidence.reference:  # which is that graph, in fp32
        evidence = replace(evidence, float_graph=Expected(FLOAT_GRAPH, evidence.reference.outputs))
    if graphs.quantized and _differ(evidence, _run(graphs.quantized, job)):
        key = job.segment, graphs.quantized, job.inputs, evidence.deployed
        if fault := cached(_EMISSION, lambda: key, lambda: _emission_fault(evidence, job)):
            evidence = replace(evidence, quantized_graph=Expected("its quantized graph", *fault))
    return evidence


def with_canonical_graph(evidence: Evidence, model: ir.Model, inputs: Sequence[Array]) -> Evidence:
    """For a model that is split: each segment is held to its share of this graph, and this to the source."""
    with suppress(Exception):  # neither runtime has every op, or a common base for its errors
        outputs = [np.asarray(output) for output in runner_for(model)(inputs)]
        return replace(evidence, float_graph=Expected(FLOAT_GRAPH, outputs))
    return evidence


def with_parts(evidence: Evidence, graph: bytes | None, inputs: Sequence[Array]) -> Evidence:
    """Until a comparison fails, rounding is taken to move nothing, which gives the tightest limits."""
    still = [np.broadcast_to(np.float32(0), port.shape) for port in evidence.ports]
    parts = part_numbers(graph, len(still))(inputs)
    return evidence.with_sizes(parts=parts, rounding=still, device_rounding=still)


def part_numbers(graph: bytes | None, outputs: int) -> Callable[[Sequence[Array]], Sequence[Array | None]]:
    if graph:
        with suppress(Exception):  # it may need a node for which ONNX Runtime lacks a kernel
            return open_graph(graph)
    return lambda inputs: [None] * outputs


def _run(graph: bytes, job: Job) -> Sequence[Array]:
    try:
        return cached(_RUNNING, lambda: (graph, job.inputs), lambda: open_graph(graph)(job.inputs))
    except Exception as error:  # ONNX Runtime's errors have no common base
        assert job.request is not None
        job.request.require_valid_stages()
        raise LoweringError(f"ONNX Runtime cannot run the lowered graph: {first_line(error)}") from error


def _differ(evidence: Evidence, graph: Sequence[Array]) -> bool:
    return any(map(emission_difference, evidence.ports, evidence.deployed, graph))


def _emission_fault(evidence: Evidence, job: Job) -> tuple[Sequence[Array], str] | None:
    """The quantized graph's outputs and what is wrong, unless its layers differ by rounding alone."""
    from hilt.passes.cutting.graph import GraphCutter

    from .layers import deployed_values, first_misemitted

    assert job.graphs.quantized is not None
    assert job.request is not None
    cutter = GraphCutter(deserialized(job.graphs.quantized), job.inputs, job.request.capabilities)
    fault, outputs = first_misemitted(cutter, deployed_values(cutter, run_tosa))
    if fault:
        layer = Layer(*cutter.units[fault.layer].sources[0])
        return _run(job.graphs.quantized, job), f"in {layer}: {fault.how}"
    return (
        (outputs, "its layers are right, and its outputs are not theirs")
        if _differ(evidence, outputs)
        else None
    )
