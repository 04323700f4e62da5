"""No planted fault that moves an output beyond rounding passes a default check.

HILT_FAULT_CAMPAIGN sets how many faults; the default is a quick slice.
"""

import os
from contextlib import closing

import numpy as np
import pytest

from hilt.harness import Mismatch
from hilt.targets.lab.file import read_lab
from hilt.targets.registry import resolve
from stand_ins.board import write_lab
from support import fault_campaign as campaign
from support.float_gpus import ON_CPU
from support.lowering import prepare
from support.targets import target_on

pytest.importorskip("torch", reason="needs the torch extra")
pytestmark = pytest.mark.filterwarnings("ignore::hilt.harness.WeakCheckWarning")

COUNT = int(os.environ.get("HILT_FAULT_CAMPAIGN", "32"))
SEEDS = sorted({*range(COUNT), 164})
"""In that one, a convolution's gain is 0.3% off, which is a quarter of a step."""

PLANS = [
    (kind, engine)
    for engine in (*campaign.INTEGER_ENGINES, *campaign.FLOAT_ROUNDING)
    for kind in campaign.KINDS
    if kind != "rescale" or engine in campaign.INTEGER_ENGINES
]
MOST_DRAWS = 40


@pytest.mark.parametrize("seed", SEEDS, ids=lambda n: "{}-{}-{}".format(*PLANS[n % len(PLANS)], n))
def test_fault_is_caught(seed, tmp_path):
    """Draws faults until one is beyond rounding. Those before it may pass or fail."""
    kind, name = PLANS[seed % len(PLANS)]
    rounding, (name, _, activations) = campaign.FLOAT_ROUNDING.get(name), name.partition(" ")
    rng, lab = np.random.default_rng([seed, 2]), read_lab(write_lab(tmp_path / "lab.toml", ON_CPU))
    case = campaign.subject(rng, kind == "part", rounding is not None)
    options = {"calibration": case.calibration, "activations": activations or "int8"}

    with closing(resolve(name, lab).open()) as engine:
        (healthy,) = target_on(engine).check(case.model, *case.inputs, **options).outputs
        job = prepare(
            case.model, case.inputs, case.calibration, engine.capabilities, activations=options["activations"]
        )
        step = (grid := job.segment.outputs[0].quantization) and grid.scale
        for _ in range(MOST_DRAWS):
            with pytest.MonkeyPatch.context() as patch:
                faulty = target_on(
                    campaign.plant(rng, kind, case, engine, patch, rounding or 1e-3), triage_seconds=0
                )
                (moved,) = faulty.run(case.model, *case.inputs, **options)
                if campaign.is_beyond_rounding(case, healthy, moved, step, rounding):
                    with pytest.raises(Mismatch):
                        faulty.check(case.model, *case.inputs, **options)
                    return
    pytest.fail("no fault that was drawn moved the output")
