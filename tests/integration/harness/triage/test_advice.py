"""What triage says of a quantized model that is too inaccurate, and whether following it helps."""

import json
import re

import numpy as np
import pytest

from hilt.harness import Mismatch, Tolerance, connect
from hilt.harness.errors import failure_of
from support.graphs import model, normal

X, SAMPLES = normal(9, 6), normal(16, 9, 6)
LOUD, QUIET = np.float32([300, 1, 1, 1, 1, 1]), np.diag(np.float32([0, 1, 1, 1, 1, 1]))


@pytest.fixture(scope="module")
def npu():
    with connect("corstone-300:model") as target:
        yield target


def hiding(rest="d = Sigmoid(c) y = MatMul(d, w)", loud=LOUD):
    """One loud channel of `b` sets its range, and the next layer reads only the quiet ones."""
    body = f"m = MatMul(x, w) a = Tanh(m) b = Mul(a, loud) c = MatMul(b, quiet) {rest}"
    return model(body, {"x": X}, loud=loud, quiet=QUIET, w=normal(6, 6), square=[6, 3, 3])


def failing(target, *arguments, **options):
    with pytest.raises(Mismatch) as caught:
        target.check(*arguments, **options)
    assert failure_of(caught.value).diagnosis.stage == "quantization"
    assert "triage could not go on" not in str(caught.value)
    return str(caught.value)


def main_cause(message):
    found = re.search(r"each cause alone leaves: (.*)", message)[1].replace("exact", "inf")
    return min(map(str.split, found.split(", ")), key=lambda words: float(words[1]))[0]


def cure(message):
    return json.loads(re.search(r"next: activations=(\{.*\}) gives", message)[1])


def test_the_cure_is_small_and_gives_what_it_says(npu):
    message = failing(npu, hiding(), X, calibration=SAMPLES)
    assert main_cause(message) == "activations"
    assert re.search(r"layers that cost most.*\n +b_node \(Mul\): [\d.]+ dB, by its activations", message)
    assert cure(message) in ({"b_node": "int16"}, {"c_node": "int16"})
    result = npu.check(hiding(), X, calibration=SAMPLES, activations=cure(message))
    cycles = result.metrics["estimated_cycles"]
    assert re.search(
        rf"gives {result.sqnr_db:.1f} dB in {cycles:,.0f} estimated cycles \(.\d+%\), and passes", message
    )


def test_the_cure_keeps_what_the_user_has_widened(npu):
    message = failing(npu, hiding(), X, activations={"m_*": "int16"})
    assert cure(message).items() > {"m_*": "int16"}.items()
    npu.check(hiding(), X, activations=cure(message))


def test_the_cure_meets_the_users_limit(npu):
    strict = Tolerance(min_sqnr_db=42)
    npu.check(hiding(), X, tolerance=strict, activations=cure(failing(npu, hiding(), X, tolerance=strict)))


def test_a_split_model_is_cured_in_the_names_of_the_source(npu):
    proto = hiding("s = Reshape(c, square) d = Det(s) y = Tanh(d)")
    activations = cure(failing(npu, proto, X, fallback="host"))
    assert activations.keys() < {"m_node", "a_node", "b_node", "c_node"}
    npu.check(proto, X, fallback="host", activations=activations)


def test_weights_are_named_and_16_bits_are_not_advised(npu):
    """A large weight, which meets only zeros, leaves no steps for the others."""
    x, weight = X * np.diag(QUIET), normal(6, 4)
    weight[0] = 200
    proto = model("a = Neg(x) b = MatMul(a, w) y = Tanh(b)", {"x": x}, w=weight)
    for activations in ("int8", "int16"):
        message = failing(npu, proto, x, activations=activations)
        assert main_cause(message) == "weights"
        assert re.search(r"cost most.*\n +b_node \(MatMul\): -?[\d.]+ dB, by its weights", message)
        assert "activations=" not in message
        assert "next, a guess" in message


def test_more_calibration_is_advised_only_where_it_was_seen_to_help(npu):
    proto = model("a = MatMul(x, w) y = Neg(a)", {"x": X}, w=normal(6, 4))
    message = failing(npu, proto, X, calibration=SAMPLES / 10)
    assert main_cause(message) == "clipping"
    result = npu.check(proto, X, calibration=[X, *SAMPLES / 10])
    assert re.search(
        rf"next: calibrate on samples that cover these inputs.* gives {result.sqnr_db:.1f} dB", message
    )


def test_what_was_done_is_not_asked_for(npu):
    x = normal(4000, 6)
    x[0, 0] = 300  # which the best range clips
    message = failing(npu, model("y = MatMul(x, w)", {"x": x}, w=QUIET), x, calibration=[x])
    assert "calibrate on" not in message
    too_loud = hiding(loud=LOUD**3)
    message = failing(npu, too_loud, X, activations="int16")
    assert "next: " not in message


def test_a_cure_that_does_not_fit_is_not_advised(npu):
    x = normal(400, 6)
    proto = model("b = Mul(x, loud) y = MatMul(b, quiet)", {"x": x}, loud=LOUD, quiet=QUIET)
    room = int(npu.deploy(proto, x).metrics["sram_bytes"])
    message = failing(npu, proto, x, sram_bytes=room)
    assert "next: " not in message
    assert re.search("with more layers in 16 bits the model is refused: .*SRAM", message)
