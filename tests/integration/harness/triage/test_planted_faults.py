"""Seeded faults in networks of 10 to 100 layers. HILT_PLANTED_FAULTS sets how many."""

import math
import os

import numpy as np
import pytest

from hilt.harness import Mismatch, Tolerance
from hilt.harness.errors import failure_of
from hilt.targets.registry import resolve
from support import planted_faults as faults
from support.targets import target_on

COUNT = int(os.environ.get("HILT_PLANTED_FAULTS", "30"))
KINDS = ("pass", "rescale", "device", "flaky")


@pytest.mark.parametrize("seed", range(COUNT), ids=lambda seed: f"{KINDS[seed % len(KINDS)]}-{seed}")
def test_stage_and_layer_are_named(seed, monkeypatch):
    rng, kind = np.random.default_rng([seed, 1]), KINDS[seed % len(KINDS)]
    depth = {0: 100, 1: 10, 2: 100}.get(seed, round(10 ** rng.uniform(1, 2)))
    network, engine = faults.network(seed, depth), resolve("corstone-300:model").open()
    case = network.case

    def check(engine, min_sqnr_db):
        tolerance = Tolerance(min_sqnr_db=min_sqnr_db)
        return target_on(engine).check(
            case.model, *case.inputs, calibration=case.calibration, tolerance=tolerance
        )

    healthy_db = check(engine, 0).sqnr_db
    step = None
    if kind == "pass":
        step, layer, stage = rng.choice(faults.FLOAT_PASSES), rng.choice(list(network.layers)), "pass"
        faults.plant_in_pass(monkeypatch, step, layer)
    elif kind == "rescale":
        layer, stage = rng.choice(network.named("Conv", "Add", "Mul")), "emission"
        faults.plant_wrong_rescale(monkeypatch, layer)
    elif kind == "device":
        layer, stage = rng.choice(network.named("Conv", "Tanh", "Sigmoid")), "device"
        engine = faults.Tampering(engine, lambda data: faults.corrupted(data, layer), witness=engine)
    else:
        layer, stage = None, "device"
        engine = faults.Tampering(engine, execution=faults.noisy_link(seed))

    with pytest.raises(Mismatch) as caught:
        check(engine, healthy_db - 1)
    diagnosis = failure_of(caught.value).diagnosis
    found = (
        diagnosis.stage,
        diagnosis.pass_name,
        bool(diagnosis.flaky),
        diagnosis.layer and diagnosis.layer.node,
    )
    assert found == (stage, step, kind == "flaky", layer), caught.value
    assert diagnosis.device_runs <= 5 + 2 * math.ceil(math.log2(depth + 2))
    if layer:
        caught.match(f"first differing layer: {layer} ")
