"""Holds the user's own work on a model to float tolerance: a pass, or whatever made it from its `source`.

No device has a part in these comparisons.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import onnx_ir as ir

from hilt.passes.analysis.output_parts import parts_graph
from hilt.passes.analysis.rounding import rounding_spread
from hilt.passes.base.capabilities import Precision
from hilt.passes.base.errors import LoweringError
from hilt.passes.base.program import Array, Port
from hilt.passes.frontends.files import first_line
from hilt.passes.graph.helpers import ancestors, operands
from hilt.passes.graph.host import in_graph_types
from hilt.passes.graph.provenance import source_of
from hilt.passes.lowering import Lowering
from hilt.passes.transforms.canonicalise import canonicalise
from hilt.passes.user.rewrite import Rewrite, blamed

from .compare.differences import Difference, Sides, closeness_db
from .compare.lowered import part_numbers
from .compare.passes import Passes, pass_differences
from .compare.run import Answer, Run
from .errors import Mismatch, mismatch
from .records import CheckRecord
from .session import Session
from .tolerance import Tolerance
from .triage.diagnosis import Diagnosis, Layer
from .triage.failure import Failure
from .triage.matching import Matcher, computed_values, first_diverging
from .triage.picture import picture


class _Rewritten(Passes):
    """The run's engine is the place that the message gives."""

    sides = Sides("before", "after")

    def _differences(self) -> list[Difference | None]:
        return pass_differences(self.run, self.actual, self.sides, self.tolerance)

    def _place(self) -> str:
        return self.run.engine


class _Remade(_Rewritten):
    sides, takes_tolerance = Sides("source", "model"), True


def hold_pass(session: Session, model: str, rewrite: Rewrite, inputs: Sequence[Array]) -> None:
    """Raise a Mismatch unless the graph after a user's pass gives what the one before it gives."""
    inputs = in_graph_types(rewrite.before, inputs)
    try:
        before = rewrite.run_before(inputs)
    except Exception as error:  # the runtimes' errors have no common base
        raise LoweringError(
            f"your pass '{rewrite.name}' cannot be checked, since the graph before it does not run on the "
            f"host ({first_line(error)}); check the inputs, or give the pass another place"
        ) from error
    try:
        after = rewrite.run_after(inputs)
    except Exception as error:
        raise blamed(rewrite.name, f"left a graph that fails on these inputs: {first_line(error)}") from error
    names = [value.name or "" for value in rewrite.before.graph.outputs]
    run = _on_host(
        f"after the pass '{rewrite.name}'",
        names,
        after,
        Answer("the graph before it", list(map(np.asarray, before))),
    )
    if failed := _failure(_Rewritten, run, rewrite.before.clone, inputs, Tolerance()):
        layer = None
        with suppress(Exception):  # the mismatch matters more
            layer = _first_differing(rewrite, inputs, failed.failing)
        blame = f"your pass '{rewrite.name}' ({_distance(failed)}; nothing else has changed in between)"
        raise _mismatch(session, model, failed, Diagnosis("pass", blame, rewrite.name, layer=layer))


def hold_model(
    session: Session,
    lowering: Lowering,
    outputs: Sequence[tuple[str, Array]],
    original: Answer,
    precision: Precision,
    tolerance: Tolerance,
    intermediates: Callable[[], Sequence[Array]],
) -> None:
    """The same for a float model's own `outputs`, and those of the float model that it was made from."""

    def canonical() -> ir.Model:
        canonicalise(graph := lowering.import_graph(), lowering.inputs)
        return graph

    names, arrays = zip(*outputs, strict=True)
    run = _on_host(
        f"of the model, in {lowering.source.framework},",
        names,
        arrays,
        replace(original, name=f"the source, in {original.name}"),
    )
    limits = Tolerance(rtol=tolerance.rtol, atol=tolerance.atol)
    if failed := _failure(
        _Remade, replace(run, source_precision=precision), canonical, lowering.inputs, limits
    ):
        layer = None
        with suppress(Exception):  # the mismatch matters more
            if known := intermediates():
                graph, truth = canonical(), Matcher([*known, *lowering.inputs])
                node = first_diverging(
                    graph.graph, computed_values(graph, lowering.inputs), truth, failed.failing
                )
                layer = Layer(*source_of(node)) if node else None
        blame = f"what made the model from its source ({_distance(failed)}, and both are in float)"
        raise _mismatch(session, lowering.source.name, failed, Diagnosis("model", blame, layer=layer))


def _on_host(place: str, names: Sequence[str], outputs: Sequence[Any], right: Answer) -> Run:
    arrays = list(map(np.asarray, outputs))
    ports = [
        Port(name, i, x.shape, x.dtype, x.dtype)
        for i, (name, x) in enumerate(zip(names, right.outputs, strict=True))
    ]
    return Run(place, ports, arrays, source=right, float_graph=Answer("", arrays))


def _failure(
    kind: type[_Rewritten],
    run: Run,
    graph: Callable[[], ir.Model],
    inputs: Sequence[Array],
    tolerance: Tolerance,
) -> _Rewritten | None:
    """As a check does, it asks how far rounding moves the outputs only if the tightest limits fail."""
    right = run.source
    assert right is not None
    still = [np.broadcast_to(np.float32(0), port.shape) for port in run.ports]
    if all(np.array_equal(*pair) for pair in zip(run.outputs, right.outputs, strict=True)):
        return None
    model = graph()
    parts = part_numbers(parts_graph(model), len(model.graph.outputs))(inputs)
    run = run.with_sizes(parts=parts, rounding=still)
    if kind(run, right, tolerance).holds:
        return None
    with suppress(Exception):  # ONNX Runtime lacks some kernels
        run = run.with_sizes(rounding=rounding_spread(model, inputs, run.source_precision))
    return None if (comparison := kind(run, right, tolerance)).holds else comparison


def _first_differing(rewrite: Rewrite, inputs: Sequence[Array], outputs: Sequence[int]) -> Layer | None:
    """Tensors are matched whatever their layout, so swapped axes show only after the node that swaps them."""
    good, bad = computed_values(rewrite.before, inputs), computed_values(rewrite.after, inputs)
    graph = rewrite.after.graph
    node = first_diverging(graph, bad, Matcher(good.values()), outputs)
    if node is None or not rewrite.has_touched(node):
        behind = ancestors(operands(node) if node else [graph.outputs[index] for index in outputs])
        touched = [
            each for each in graph if rewrite.has_touched(each) and not behind.isdisjoint(each.outputs)
        ]
        node = touched[-1] if touched else node
    node = node or first_diverging(rewrite.before.graph, good, Matcher(bad.values()), outputs)
    return Layer(*source_of(node)) if node else None


def _distance(failed: _Rewritten) -> str:
    pairs = [(failed.actual[index], failed.answer.outputs[index]) for index in failed.failing]
    if any(actual.shape != right.shape for actual, right in pairs):
        return "it changes an output's shape"
    return f"the outputs are {min(closeness_db(*pair) for pair in pairs):.1f} dB apart"


def _mismatch(session: Session, model: str, failed: _Rewritten, found: Diagnosis) -> Mismatch:
    notes = (f"first differing node: {found.layer}",) if found.layer else ()
    found = replace(found, notes=notes, errors=picture(failed))
    session.record(CheckRecord(session.engine.name, "mismatched", (failed.answer.name,), model=model))
    failure = Failure(model, failed, found, None, None, session.spec, session.engine.spec, "", "")
    return mismatch(failed.message(notes, found.blame), failure)
