"""Triage on healthy random graphs: it can cut them all, and accuses no innocent step.

HILT_TRIAGED_GRAPHS sets how many; the default is a quick slice.
"""

import os

import numpy as np
import pytest

from hilt.harness import Mismatch, Tolerance, connect
from hilt.harness.errors import failure_of
from hilt.passes.cutting.graph import GraphCutter
from hilt.targets.formats.tosa.cutter import TosaCutter
from hilt.targets.formats.tosa.reference import run_tosa
from hilt.targets.registry import resolve
from support.lowering import prepare
from support.random_graphs import random_graph

pytestmark = pytest.mark.filterwarnings("ignore::hilt.harness.WeakCheckWarning")

SEEDS = range(int(os.environ.get("HILT_TRIAGED_GRAPHS", "16")))
FEW_ROUNDED = (91, 103)
"""Graphs in which rounding moves so few values that they could be taken for near ties."""

INNOCENT = {"quantization", "rounding"}


@pytest.mark.parametrize("seed", SEEDS)
def test_layers_run_one_by_one_give_the_outputs_of_the_whole(seed):
    (model, inputs), graphs = random_graph(seed), []
    capabilities = resolve(("corstone-300:model", "tosa-int", "tosa-fp")[seed % 3]).capabilities
    job = prepare(model, inputs, None, capabilities, lambda step, graph: graphs.append(graph))
    whole = run_tosa(job.segment, job.device_inputs())

    for cutter in (
        GraphCutter(graphs[-1], job.inputs, capabilities),
        TosaCutter(job.segment, job.device_inputs()),
    ):
        known, count = dict(cutter.inputs), len(cutter.units)
        for index in range(count):
            part = cutter.part(index, index + 1)
            known |= part.named(run_tosa(part.segment, part.device_inputs(known)))
        for name in cutter.results(0, count):
            assert any(np.array_equal(known[name], output, equal_nan=True) for output in whole)


@pytest.mark.parametrize("seed", sorted({*SEEDS, *FEW_ROUNDED}))
def test_limits_that_nothing_could_meet_blame_quantization_or_rounding(seed):
    model, inputs = random_graph(seed)
    for name, activations, tolerance, stages in [
        ("tosa-int", "int8", Tolerance(min_sqnr_db=200), INNOCENT),
        ("corstone-300:model", "int16", Tolerance(min_sqnr_db=200), INNOCENT),
        ("tosa-fp", "int8", Tolerance(rtol=0, atol=0), {"rounding"}),
    ]:
        try:
            with connect(name) as target:
                result = target.check(model, *inputs, tolerance=tolerance, activations=activations)
            assert result.sqnr_db == np.inf or "float64" in result.compared_with[0]
        except Mismatch as error:
            found = failure_of(error).diagnosis
            assert found.stage in stages, found
            assert not [note for note in found.notes if note.startswith("triage")]
