"""A target may lack any one operator, and not only the whole set that an Ethos-U55 lacks."""

import numpy as np
import pytest
from onnx import helper

from hilt.passes.base.capabilities import Capabilities
from hilt.passes.frontends.tosa.file import TosaFile
from support.small_models import make_model, sample
from support.targets import engine_of, target_on

NODES = [
    helper.make_node("ArgMax", ["x"], ["best"], axis=1),
    helper.make_node("Gather", ["table", "best"], ["row"]),
    helper.make_node("Greater", ["best", "one"], ["is_late"]),
    helper.make_node("Equal", ["best", "two"], ["is_two"]),
    helper.make_node("Not", ["is_two"], ["is_other"]),
    helper.make_node("And", ["is_late", "is_other"], ["is_last"]),
    helper.make_node("Where", ["is_last", "x", "half"], ["y"]),
]


@pytest.mark.parametrize(
    "op", ["ARGMAX", "GATHER", "GREATER", "EQUAL", "LOGICAL_NOT", "LOGICAL_AND", "SELECT"]
)
def test_one_missing_operator_is_rewritten(op):
    constants = {
        "table": sample(1, (5, 3)),
        "one": np.array(1),
        "two": np.array(2),
        "half": sample(2, (4, 5)),
    }
    model = make_model(NODES, {"x": (4, 5)}, {"row": (4, 1, 3), "y": (4, 5)}, **constants)
    x = np.eye(4, 5, dtype=np.float32)
    for missing in (frozenset(), frozenset({op})):
        engine = engine_of("tosa-int")
        engine.capabilities = Capabilities("partner", "int", missing)
        with target_on(engine) as target:
            net = target.deploy(model, x)
            net.check(x)
        assert (op in {each.op for each in TosaFile(net.program.segments[0].data).operators}) != bool(missing)
