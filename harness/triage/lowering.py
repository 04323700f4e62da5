"""A deployed program that disagrees with its source: which step of the lowering added the error?

The graph runs on the host after every step, and the first that leaves the source is to blame.
"""

import math
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import onnx_ir as ir

from hilt.passes.base.errors import HiltError
from hilt.passes.base.program import Array
from hilt.passes.graph.host import HostRunner, in_graph_types

from ..compare.accuracy import accuracy_differences
from ..compare.comparison import Comparison
from ..compare.differences import closeness_db
from ..compare.layers import first_misemitted
from ..compare.passes import Emission, Passes, pass_differences
from ..compare.run import Run, real_values
from .advice import advise
from .costs import Costs
from .divergence import name_divergence
from .emission import first_inaccurate
from .inquiry import Inquiry, Snapshot
from .noise import Noise

_MARGIN_DB = 10.0
"""Integer norms and tables lose a few decibels against the quantized graph, and deep models amplify that."""

_AMPLIFIED_MARGIN_DB = 20.0
"""A change in the inputs' last bit is about this much less than the rounding in all layers together."""


def examine_lowering(inquiry: Inquiry, outputs: Sequence[int], comparison: type[Comparison]) -> None:
    """`outputs` are the indices of those that fail the `comparison`."""
    examination = _Examination(inquiry, outputs)
    if comparison is Emission:
        examination.find_misemitted()
    else:
        examination.run(is_pass_wrong=comparison is Passes)


def examine_import(inquiry: Inquiry, run: Run, outputs: Sequence[int]) -> None:
    """For a model that is split, and whose graph was wrong by then."""
    lowering = run.lowering
    assert run.source is not None
    assert lowering is not None
    model = lowering.import_graph()
    try:
        imported = HostRunner(model).run(lowering.inputs)
    except Exception:  # ONNX Runtime lacks some kernels
        return
    reason = f"a fault in hilt (the graph differs from {run.source.name})"
    if any(pass_differences(run, imported)):
        inquiry.found(stage="import", blame=f"import, {reason}")
        name_divergence(inquiry, lowering, None, model, outputs)
    else:
        inquiry.found(stage="pass", pass_name="canonicalise", blame=f"the pass 'canonicalise', {reason}")


class _Examination:
    def __init__(self, inquiry: Inquiry, outputs: Sequence[int]) -> None:
        self._inquiry, self._outputs = inquiry, outputs
        self._failed_run, self._inputs = inquiry.run, inquiry.lowering.inputs
        assert self._failed_run.source is not None
        self._source = self._failed_run.source
        self._deployed = self._failed_run.deployed

    def find_misemitted(self) -> None:
        inquiry, cutter = self._inquiry, self._inquiry.graph_cutter
        fault, _ = first_misemitted(cutter, inquiry.on_reference)
        noise = Noise(inquiry, deployed=True)
        inquiry.plot(noise.layers)
        if fault:
            inquiry.name_layer(*cutter.units[fault.layer].sources)
            noise.shrink("the float graph")

    def run(self, *, is_pass_wrong: bool) -> None:
        inquiry = self._inquiry
        runs: list[tuple[Snapshot, Sequence[Array]]] = []
        for snapshot in inquiry.float_snapshots:
            inquiry.require_time()
            with suppress(Exception):  # ONNX Runtime lacks some kernels, such as float64 convolutions
                runs.append((snapshot, self._run(snapshot.model)))
        if not runs:
            inquiry.note("ONNX Runtime cannot run the graph at any stage, so no stage is named")
            return
        in_float = runs[-1][1]
        so_far = self._closeness(in_float, self._source.outputs)
        if not is_pass_wrong and (
            self._failed_run.float_graph or so_far > self._closeness(self._deployed, in_float)
        ):
            self._blame_last_steps(so_far)
            return
        earlier = [self._source.outputs, *(outputs for _, outputs in runs)]
        ratios = [
            self._closeness(outputs, before) for (_, outputs), before in zip(runs, earlier, strict=False)
        ]
        is_wrong = [any(pass_differences(self._failed_run, outputs)) for _, outputs in runs]
        if not any(is_wrong):
            if not self._is_amplified(min(ratios)):
                self._blame_rounding("no step of the lowering moves the outputs by more")
            return
        index = is_wrong.index(True)
        if is_pass_wrong or not self._is_amplified(ratios[index]):
            self._blame_step(runs[index - 1][0] if index else None, runs[index][0], ratios[index])

    def _blame_step(self, before: Snapshot | None, after: Snapshot, ratio: float) -> None:
        inquiry, steps = self._inquiry, [snapshot.step for snapshot in self._inquiry.snapshots]
        moved = f"{_show(ratio)} from those of {'the graph before it' if before else self._source.name}"
        suspects = steps[steps.index(before.step) + 1 if before else 0 : steps.index(after.step) + 1]
        if len(suspects) > 1:
            reason = "ONNX Runtime cannot run the graphs between them"
            inquiry.found(blame=f"one of the steps {', '.join(suspects)} ({reason})")
        elif before:
            is_users = any(each.name == after.step for each in inquiry.lowering.graphs.rewrites)
            culprit = f"your pass '{after.step}'" if is_users else f"the pass '{after.step}', a fault in hilt"
            blame = f"{culprit} (the outputs after it are {moved})"
            inquiry.found(stage="pass", pass_name=after.step, blame=blame)
        else:
            inquiry.found(stage="import", blame=f"import, a fault in hilt (the graph's outputs are {moved})")

        if truth := name_divergence(
            inquiry, inquiry.lowering, before.model if before else None, after.model, self._outputs
        ):
            noise = Noise(inquiry, truth)
            inquiry.plot(noise.layers)
            noise.shrink(self._source.name)

    def _blame_last_steps(self, float_ratio: float) -> None:
        """Quantization, if there is any, or emission."""
        inquiry, truth = self._inquiry, self._source.outputs
        final = self._run(inquiry.snapshots[-1].model)
        ratio = self._closeness(final, truth)
        is_better = ratio > self._closeness(self._deployed, truth) + _MARGIN_DB
        passes = not any(accuracy_differences(self._failed_run, final, self._source, inquiry.tolerance))
        index = first_inaccurate(inquiry) if passes or is_better else None
        noise = Noise(inquiry, deployed=index is not None)
        inquiry.plot(noise.layers)
        if index is not None:
            blame = f"TOSA emission, a fault in hilt (the graph before it is {_show(ratio)} from the source)"
            inquiry.found(stage="emission", blame=blame)
            inquiry.name_layer(*inquiry.graph_cutter.units[index].sources)
        elif self._failed_run.quantized:
            blame = f"quantization (before it, the graph is {_show(float_ratio)} from the source)"
            inquiry.found(stage="quantization", blame=blame)
            costs = Costs(inquiry, self._outputs)
            costs.report()
            noise.name_clipped(is_main_cause=costs.by_kind["clipping"] == max(costs.by_kind.values()))
            advise(inquiry, costs)
        else:
            self._blame_rounding("each layer on its own is right to within that")
        noise.shrink("the float graph")

    def _is_amplified(self, ratio: float) -> bool:
        """Whether the source itself moves as much when its inputs change in their last bit."""
        rng = np.random.default_rng(0)
        try:
            moved = self._inquiry.lowering.source.run([_nudged(array, rng) for array in self._inputs])
        except HiltError:
            return False
        own = self._closeness([moved[port.position] for port in self._failed_run.ports], self._source.outputs)
        if not own <= ratio + _AMPLIFIED_MARGIN_DB or own == math.inf:
            return False
        reason = f"{self._source.name}'s own outputs are {_show(own)} apart if the inputs' last bit changes"
        self._blame_rounding(reason)
        return True

    def _blame_rounding(self, reason: str) -> None:
        self._inquiry.found(stage="rounding", blame=f"float rounding ({reason})")

    def _run(self, model: ir.Model) -> list[Array]:
        outputs = HostRunner(model).run(in_graph_types(model, self._inputs))
        return [outputs[port.position] for port in self._failed_run.ports]

    def _closeness(self, actual: Sequence[Array], expected: Sequence[Array]) -> float:
        ports = self._failed_run.ports
        return min(
            closeness_db(real_values(ports[i], actual[i]), real_values(ports[i], expected[i]))
            for i in self._outputs
        )


def _nudged(array: Array, rng: np.random.Generator) -> Array:
    """Round numbers stay, since a floor or a comparison may rightly depend on their being exact."""
    if array.dtype.kind != "f":
        return array
    neighbours = np.nextafter(array, rng.choice([-np.inf, np.inf], array.shape).astype(array.dtype))
    with np.errstate(invalid="ignore"):
        return np.where(array.astype(np.float64) * 256 % 1 > 0, neighbours, array)


def _show(ratio: float) -> str:
    return {math.inf: "no different", -math.inf: "wholly different"}.get(ratio, f"{ratio:.1f} dB")
