"""No attribute or constant of a model ends or hangs the process that checks it.

HILT_MUTANTS sets how many ONNX models are tried, with a tenth as many of each kind of TFLite model. The
default is a quick slice. With `-s` it prints what the checks came to.
"""

import os
from collections import Counter

import pytest

from campaigns.mutants import outcome
from hilt.passes.base.worker import stop_worker

COUNT = int(os.environ.get("HILT_MUTANTS", "100"))

# Each of these ends the process, or hangs it, unless the model is refused first.
TELLING_SEEDS = {
    "onnx": {10, 279, 1199, 1510, 2132, 3376, 6239, 16844, 32099, 253513},
    "tflite": {361, 1179},
    "quantized": {93, 725},
}


@pytest.fixture(scope="module", autouse=True)
def own_worker():
    """The checks lower its limit on memory."""
    yield
    stop_worker()


@pytest.mark.parametrize("kind", TELLING_SEEDS)
def test_every_mutant_gets_a_verdict_or_an_error(kind):
    if kind != "onnx":
        pytest.importorskip("ai_edge_litert", reason="needs the tflite extra")
    seeds = sorted({*range(COUNT if kind == "onnx" else COUNT // 10), *TELLING_SEEDS[kind]})
    outcomes = {seed: outcome(kind, seed) for seed in seeds}
    counts = Counter(name for name, _ in outcomes.values())
    print(kind, dict(counts))
    assert {
        seed: each for seed, each in outcomes.items() if each[0] in ("crashed", "slow", "MemoryError")
    } == {}
    assert {outcomes[seed][0] for seed in TELLING_SEEDS[kind]} <= {"InputError", "UnsupportedModel"}
    assert counts["passed"]
