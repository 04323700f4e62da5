"""With no fault planted, a default check fails only where the output as a whole is far from the source's.

HILT_HEALTHY_GRAPHS sets how many random graphs; the default is a quick slice.
"""

import os
from contextlib import ExitStack, closing

import numpy as np
import pytest

from hilt.harness import Mismatch
from hilt.targets.lab.file import read_lab
from hilt.targets.registry import resolve
from stand_ins.board import write_lab
from support.float_gpus import ON_CPU
from support.graphs import run
from support.random_graphs import random_graph
from support.targets import target_on

pytest.importorskip("torch", reason="needs the torch extra")
pytestmark = pytest.mark.filterwarnings("ignore::hilt.harness.WeakCheckWarning")

LEAST_DB = {
    ("tosa-fp", "int8"): 80,
    ("corstone-300:model", "int8"): 20,
    ("corstone-300:model", "int16"): 20,
    ("fp16", "int8"): 44,
    ("bf16", "int8"): 26,
}
LOST_PART = (533, "corstone-300:model", "int8")
"""It joins values up to 3 with values up to 85, and the small part is left with 14.6 dB."""


@pytest.fixture(scope="module")
def targets(tmp_path_factory):
    lab, opened = read_lab(write_lab(tmp_path_factory.mktemp("lab") / "lab.toml", ON_CPU)), {}
    with ExitStack() as stack:
        for name in {name for name, _ in LEAST_DB}:
            opened[name] = target_on(
                stack.enter_context(closing(resolve(name, lab).open())), triage_seconds=0
            )
        yield opened


def is_far(device, source, least_db):
    if source.dtype.kind != "f":
        return not np.array_equal(device, source)
    noise = np.sum(np.square(device.astype(float) - source))
    return not noise <= np.sum(np.square(source, dtype=float)) / 10 ** (least_db / 10)


@pytest.mark.parametrize("seed", sorted({*range(int(os.environ.get("HILT_HEALTHY_GRAPHS", "40"))), 533}))
def test_healthy_graph(targets, seed):
    model, inputs = random_graph(seed)
    for (name, activations), least_db in LEAST_DB.items():
        target = targets[name]
        if (seed, name, activations) == LOST_PART:
            with pytest.raises(Mismatch, match=r"in \[.*SQNR 14\.6 dB"):
                target.check(model, *inputs)
            continue
        try:
            target.check(model, *inputs, activations=activations)
        except Mismatch:
            pairs = zip(target.run(model, *inputs, activations=activations), run(model, inputs), strict=True)
            if not any(is_far(*pair, least_db) for pair in pairs):
                raise
