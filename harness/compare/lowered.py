"""What a lowering adds to a run: the source's answer, the outputs' parts, and the answers of its graphs."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from hilt.passes.base.cache.results import Step, cached
from hilt.passes.base.program import Array
from hilt.passes.graph.host import deserialized, open_graph, runner_for
from hilt.passes.graph.sessions import GRAPH_TOOLS
from hilt.passes.lowering import Lowering
from hilt.targets.formats.tosa.reference import run_tosa

from ..triage.diagnosis import Layer
from .passes import emission_difference
from .run import Answer, Run

FLOAT_GRAPH = "the graph after the float passes"

_EMISSION = Step("check the emission", GRAPH_TOOLS)


def with_lowering(run: Run) -> Run:
    lowering = run.lowering
    assert lowering is not None
    graphs, source = lowering.graphs, lowering.run_source(run.ports)
    # Until a comparison fails, rounding is taken to move nothing, which gives the tightest limits.
    still = [np.broadcast_to(np.float32(0), port.shape) for port in run.ports]
    parts = part_numbers(graphs.parts, len(still))(lowering.inputs)
    run = replace(
        run, source=Answer(lowering.source.framework, source), source_precision=lowering.source.precision
    )
    run = run.with_sizes(parts=parts, rounding=still, device_rounding=still)
    if graphs.canonical:  # each segment is held to its share of this graph, and this to the source
        with suppress(Exception):  # neither runtime has every op, or a common base for its errors
            outputs = runner_for(deserialized(graphs.canonical))(lowering.inputs)
            run = replace(run, float_graph=Answer(FLOAT_GRAPH, list(map(np.asarray, outputs))))
    elif graphs.in_float:
        run = replace(run, float_graph=Answer(FLOAT_GRAPH, lowering.run_graph(graphs.in_float)))
    elif run.precision != "fp32" and run.reference:  # which is that graph, in fp32
        run = replace(run, float_graph=Answer(FLOAT_GRAPH, run.reference.outputs))
    if (quantized := graphs.quantized) and _differ(run, lowering.run_graph(quantized)):
        key = run.segment, quantized, lowering.inputs, run.deployed
        if fault := cached(_EMISSION, lambda: key, lambda: _emission_fault(run, quantized, lowering)):
            run = replace(run, quantized_graph=Answer("its quantized graph", *fault))
    return run


def part_numbers(graph: bytes | None, outputs: int) -> Callable[[Sequence[Array]], Sequence[Array | None]]:
    if graph:
        with suppress(Exception):  # it may need a node for which ONNX Runtime lacks a kernel
            return open_graph(graph)
    return lambda inputs: [None] * outputs


def _differ(run: Run, graph: Sequence[Array]) -> bool:
    return any(map(emission_difference, run.ports, run.deployed, graph))


def _emission_fault(run: Run, quantized: bytes, lowering: Lowering) -> tuple[Sequence[Array], str] | None:
    """The quantized graph's outputs and what is wrong, unless its layers differ by rounding alone."""
    from .layers import first_misemitted

    cutter = lowering.cutter
    fault, outputs = first_misemitted(cutter, run_tosa)
    if fault:
        layer = Layer(*cutter.units[fault.layer].sources[0])
        return lowering.run_graph(quantized), f"in {layer}: {fault.how}"
    return (
        (outputs, "its layers are right, and its outputs are not theirs") if _differ(run, outputs) else None
    )
