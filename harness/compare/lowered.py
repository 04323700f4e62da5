"""What a lowering adds to a run: the source's answer, the outputs' parts, and the answers of its graphs."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from hilt.passes.base.cache.results import Step, cached
from hilt.passes.base.errors import LoweringError
from hilt.passes.base.lru import Lru
from hilt.passes.base.program import Array
from hilt.passes.frontends.files import first_line
from hilt.passes.graph.host import deserialized, open_graph, runner_for
from hilt.passes.lowering import Lowering
from hilt.targets.formats.tosa.reference import run_tosa

from ..triage.diagnosis import Layer
from .passes import emission_difference
from .run import Answer, Run

FLOAT_GRAPH = "the graph after the float passes"

_TOOLS = ("numpy", "onnx", "onnx-ir", "onnxruntime", "onnxruntime-gpu", "tosa-tools")
_RUNNING, _EMISSION = Step("run a graph", _TOOLS), Step("check the emission", _TOOLS)
_WORTH_CACHING = 1 << 16
"""Bytes of a graph. A smaller one mostly runs in less time than its entry takes to write."""

_WORTH_KEEPING = 1 << 20
"""A larger one takes longer to run than to open, and its session holds its weights twice more."""

_sessions = Lru[Callable[[Sequence[Array]], list[Array]]](most_values=4, most_bytes=16 << 20)


def with_lowering(run: Run) -> Run:
    lowering = run.lowering
    assert lowering is not None
    graphs, source = lowering.graphs, lowering.run_source(run.ports)
    # Until a comparison fails, rounding is taken to move nothing, which gives the tightest limits.
    still = [np.broadcast_to(np.float32(0), port.shape) for port in run.ports]
    parts = part_numbers(graphs.parts, len(still))(lowering.inputs)
    run = replace(run, source=Answer(lowering.source.framework, source))
    run = run.with_sizes(parts=parts, rounding=still, device_rounding=still)
    if graphs.canonical:  # each segment is held to its share of this graph, and this to the source
        with suppress(Exception):  # neither runtime has every op, or a common base for its errors
            outputs = runner_for(deserialized(graphs.canonical))(lowering.inputs)
            run = replace(run, float_graph=Answer(FLOAT_GRAPH, list(map(np.asarray, outputs))))
    elif graphs.in_float:
        run = replace(run, float_graph=Answer(FLOAT_GRAPH, _run(graphs.in_float, lowering)))
    elif run.precision != "fp32" and run.reference:  # which is that graph, in fp32
        run = replace(run, float_graph=Answer(FLOAT_GRAPH, run.reference.outputs))
    if (quantized := graphs.quantized) and _differ(run, _run(quantized, lowering)):
        key = run.segment, quantized, lowering.inputs, run.deployed
        if fault := cached(_EMISSION, lambda: key, lambda: _emission_fault(run, quantized, lowering)):
            run = replace(run, quantized_graph=Answer("its quantized graph", *fault))
    return run


def part_numbers(graph: bytes | None, outputs: int) -> Callable[[Sequence[Array]], Sequence[Array | None]]:
    if graph:
        with suppress(Exception):  # it may need a node for which ONNX Runtime lacks a kernel
            return open_graph(graph)
    return lambda inputs: [None] * outputs


def _run(graph: bytes, lowering: Lowering) -> Sequence[Array]:
    try:
        if len(graph) < _WORTH_CACHING:
            return _opened(graph)(lowering.inputs)
        return cached(_RUNNING, lambda: (graph, lowering.inputs), lambda: _opened(graph)(lowering.inputs))
    except Exception as error:  # ONNX Runtime's errors have no common base
        lowering.require_valid_stages()
        raise LoweringError(f"ONNX Runtime cannot run the lowered graph: {first_line(error)}") from error


def _opened(graph: bytes) -> Callable[[Sequence[Array]], list[Array]]:
    """Kept for a deployment's next check. The passes have written out every loop."""
    run = _sessions.get(graph) or open_graph(graph, may_loop=False)
    if len(graph) < _WORTH_KEEPING:
        _sessions.put(graph, run, 3 * len(graph))
    return run


def _differ(run: Run, graph: Sequence[Array]) -> bool:
    return any(map(emission_difference, run.ports, run.deployed, graph))


def _emission_fault(run: Run, quantized: bytes, lowering: Lowering) -> tuple[Sequence[Array], str] | None:
    """The quantized graph's outputs and what is wrong, unless its layers differ by rounding alone."""
    from hilt.passes.cutting.graph import GraphCutter

    from .layers import deployed_values, first_misemitted

    cutter = GraphCutter(deserialized(quantized), lowering.inputs, lowering.capabilities)
    fault, outputs = first_misemitted(cutter, deployed_values(cutter, run_tosa))
    if fault:
        layer = Layer(*cutter.units[fault.layer].sources[0])
        return _run(quantized, lowering), f"in {layer}: {fault.how}"
    return (
        (outputs, "its layers are right, and its outputs are not theirs") if _differ(run, outputs) else None
    )
