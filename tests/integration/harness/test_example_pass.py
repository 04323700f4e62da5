"""The fusion of docs/for-compiler-engineers.md, as it stands there and with faults planted in its text."""

import re

import pytest
import torch  # noqa: F401, since pytester would unload it, and it cannot be loaded twice

from hilt.harness import LoweringError, Mismatch, connect
from hilt.harness.triage.known_failure import stage_of
from support.checkout import ROOT

FUSION, TEST, MESSAGE, *_ = re.findall(
    r"```\w*\n(.*?)```", (ROOT / "docs/for-compiler-engineers.md").read_text(), re.DOTALL
)

NORM = r"first differing node: norm \(LayerNormalization\)"
TRANSPOSE = r"first differing node: norm \(Transpose\)"
FAULTS = {
    "default epsilon": (', "epsilon": epsilon', "", NORM),
    "doubled epsilon": ('"epsilon": epsilon', '"epsilon": 2 * epsilon', NORM),
    "no shift": ("[last, *weights]", "[last, weights[0]]", TRANSPOSE),  # the norm gives what the old Mul gave
    "gain and shift swapped": ("x, gain, shift, epsilon =", "x, shift, gain, epsilon =", NORM),
    "channels reversed": ("gain.ravel()", "gain.ravel()[::-1].copy()", NORM),
    "weights through float16": ("ir.tensor(array)", 'ir.tensor(array.astype("f2").astype("f4"))', NORM),
    "two axes": ('"axis": -1', '"axis": -2', NORM),
    "no mean": (
        '"LayerNormalization", [last, *weights]',
        '"RMSNormalization", [last, weights[0]]',
        "RMSNorm",
    ),
    "rows for channels": ("[0, 2, 3, 1]", "[0, 1, 3, 2]", NORM),
    "height and width swapped": ("[0, 3, 1, 2]", "[0, 3, 2, 1]", TRANSPOSE),
}
BREAKS = {
    "raises": (
        "constant(epsilon).item()",
        "1 / 0",
        r"raised ZeroDivisionError: .*\n  at .*fusion.py:\d+: return x",
    ),
    "weights not registered": ("model.graph.register_initializer(each)", "pass", "register_initializer"),
    "nodes not inserted": ("model.graph.insert_before(node, tape.nodes)", "pass", "not in the graph"),
    "three axes for four": ("[0, 2, 3, 1]", "[0, 2, 1]", r"invalid graph: at norm \(Transpose\)"),
    "misspelt op": ('"LayerNormalization"', '"LayerNorm"', r"at norm \(LayerNorm\), ONNX has no such op"),
}


@pytest.fixture
def failure_with(tmp_path):
    def run(right, wrong, kind):
        assert FUSION.count(right) == 1
        (path := tmp_path / "fusion.py").write_text(FUSION.replace(right, wrong) + TEST)
        exec(compile(path.read_text(), path, "exec"), names := {})
        with connect("corstone-300:model") as target, pytest.raises(kind) as caught:
            names["test_fusion"](target)
        assert stage_of(caught.value) == "fuse_channel_norm"
        return str(caught.value)

    return run


def test_the_example_passes(pytester):
    pytester.makepyfile(test_fusion=FUSION + TEST)
    pytester.runpytest("--target=corstone-300:model").assert_outcomes(passed=1)


@pytest.mark.parametrize(("right", "wrong", "node"), FAULTS.values(), ids=FAULTS)
def test_a_wrong_fusion_is_blamed(failure_with, right, wrong, node):
    message = failure_with(right, wrong, Mismatch)
    assert "blame: your pass 'fuse_channel_norm'" in message
    assert re.search(node, message)


@pytest.mark.parametrize(("right", "wrong", "cause"), BREAKS.values(), ids=BREAKS)
def test_a_broken_fusion_is_blamed(failure_with, right, wrong, cause):
    message = failure_with(right, wrong, LoweringError)
    assert message.startswith("your pass 'fuse_channel_norm' ")
    assert re.search(cause, message)


def test_the_page_shows_the_real_message(failure_with):
    real = "Mismatch: " + failure_with(*FAULTS["default epsilon"][:2], Mismatch)
    assert re.sub(r"-?\d[\d.e-]*", "N", real) == re.sub(r"-?\d[\d.e-]*", "N", MESSAGE.strip())
