"""Random graphs agree with ONNX Runtime in float, and with the TOSA reference model on the NPUs.

HILT_RANDOM_GRAPHS sets how many; the default is a quick slice.
"""

import math
import os

import pytest

from hilt.harness import Tolerance, connect
from support.random_graphs import random_graph

pytestmark = pytest.mark.filterwarnings("ignore::hilt.harness.WeakCheckWarning")

# Vela miscompiles each of these unless the lowering steers around it.
TELLING_SEEDS = {38, 1532, 1672, 1678, 1816, 1861, 1900} | {97, 104, 232, 328, 440, 1635, 1930, 1966}
# In this one, a part of an output holds only the zeros of a masked softmax.
TELLING_SEEDS |= {1039}
SEEDS = sorted({*range(int(os.environ.get("HILT_RANDOM_GRAPHS", "80"))), *TELLING_SEEDS})

# A random graph may magnify rounding without bound, so its accuracy says nothing.
EXACT = Tolerance(max_steps=0, min_sqnr_db=-math.inf)


@pytest.mark.parametrize("seed", SEEDS)
def test_random_graph(seed):
    model, inputs = random_graph(seed)
    with connect("tosa-fp") as target:
        assert target.check(model, *inputs).compared_with == ("ONNX Runtime",)
    check_exactly("corstone-300:model", model, inputs)


@pytest.mark.parametrize("seed", SEEDS)
def test_random_graph_on_the_u85(seed):
    macs = (256, 128, 512, 1024, 2048)[seed % 5]
    check_exactly(f"corstone-320-u85-{macs}:model", *random_graph(seed))


def check_exactly(name, model, inputs):
    with connect(name) as target:
        for activations in ("int8", "int16"):
            assert target.check(model, *inputs, tolerance=EXACT, activations=activations).max_steps == 0
