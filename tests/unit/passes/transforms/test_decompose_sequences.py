"""Recurrent layers and control flow."""

import numpy as np
import pytest

from hilt.passes.base.errors import UnsupportedModel
from support.decompose import assert_preserved, on_tosa
from support.graphs import model, normal, run, stages

STEPS, BATCH, DEPTH, HIDDEN = 4, 3, 7, 5
GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


def weights(op, directions):
    width = GATES[op] * HIDDEN
    shapes = {"w": (width, DEPTH), "r": (width, HIDDEN), "bias": (2 * width,), "p": (3 * HIDDEN,)}
    return {name: 0.5 * normal(directions, *shape, seed=1) for name, shape in shapes.items()}


@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize("op", GATES)
def test_with_initial_states_and_lengths(op, direction):
    directions = 2 if direction == "bidirectional" else 1
    inputs = {"x": normal(STEPS, BATCH, DEPTH), "n": np.int32([2, 4, 1])}
    inputs |= {"h": normal(directions, BATCH, HIDDEN), "c": normal(directions, BATCH, HIDDEN, seed=1)}
    outputs, rest = ("y, yh, yc", ", c, p") if op == "LSTM" else ("y, yh", "")
    body = f'{outputs} = {op} <hidden_size={HIDDEN}, direction="{direction}"> (x, w, r, bias, n, h{rest})'
    assert_preserved(body, inputs, outputs.replace(",", ""), **weights(op, directions))


@pytest.mark.parametrize(
    ("op", "attributes"),
    [
        ("RNN", 'activations=["Relu"]'),
        ("RNN", "clip=0.7"),
        ("GRU", "linear_before_reset=1"),
        ("GRU", "clip=0.7"),
        ("GRU", 'activations=["Sigmoid", "ScaledTanh"], activation_alpha=[0.8], activation_beta=[0.4]'),
        ("LSTM", "input_forget=1"),
        ("LSTM", "clip=0.7"),
        (
            "LSTM",
            'activations=["HardSigmoid", "LeakyRelu", "Softsign"], activation_alpha=[0.3, 0.1], '
            "activation_beta=[0.4]",
        ),
    ],
)
def test_attributes(op, attributes):
    body = f"y = {op} <hidden_size={HIDDEN}, {attributes}> (x, w, r, bias)"
    assert_preserved(body, {"x": normal(STEPS, BATCH, DEPTH)}, **weights(op, 1))


def test_batch_first_is_time_first_transposed():
    """ONNX Runtime lacks the layout."""

    def gru(layout, x, h):
        attributes = f'hidden_size={HIDDEN}, direction="bidirectional", layout={layout}'
        body = f'y, yh = GRU <{attributes}> (x, w, r, bias, "", h)'
        return model(body, {"x": x, "h": h}, "y yh", **weights("GRU", 2)), [x, h]

    x, h = normal(STEPS, BATCH, DEPTH), normal(2, BATCH, HIDDEN)
    y, last = run(*gru(0, x, h))
    actual = on_tosa(*gru(1, x.swapaxes(0, 1), h.swapaxes(0, 1)))
    np.testing.assert_allclose(actual[0], y.transpose(2, 0, 1, 3), atol=1e-5)
    np.testing.assert_allclose(actual[1], last.swapaxes(0, 1), atol=1e-5)


def test_too_many_steps_are_refused():
    x = normal(2000, 1, DEPTH)
    with pytest.raises(UnsupportedModel, match="2,000 steps"):
        stages(model(f"y = RNN <hidden_size={HIDDEN}> (x, w, r)", {"x": x}, **weights("RNN", 1)), [x])


IF = """e = Exp(x)
    y = If (c) <then_branch = yes () => (float[2,3] a) { a = Add(e, x) },
                else_branch = no () => (float[2,3] b) { b = Neg(x) }>"""


@pytest.mark.parametrize("condition", [True, False])
def test_if(condition):
    assert_preserved(IF, {"x": normal(2, 3)}, c=np.array(condition))
    assert_preserved(IF, {"x": normal(2, 3), "c": np.array(condition)})


def test_scan():
    body = """y, z = Scan (start, x) <num_scan_inputs=1, scan_input_axes=[1], scan_input_directions=[1],
        scan_output_axes=[-1], body = step (float[2,5] s, float[2,5] item) => (float[2,5] t, float[2,5] u) {
            t = Sub(item, s)
            u = Mul(t, start)
        }>"""
    assert_preserved(body, {"start": normal(2, 5), "x": normal(2, 3, 5)}, "y z")


LOOP = """y, z = Loop (n, go, x) <body = step (int64 i, bool c, float[2,5] s) => (bool d, float[2,5] t, float[2,5] u) {
    d = Less(i, stop)
    f = Cast <to=1> (i)
    t = Add(s, f)
    u = Mul(t, x)
}>"""  # noqa: E501


@pytest.mark.parametrize("stop", [2, 9])
def test_loop_ends_by_its_count_or_its_condition(stop):
    assert_preserved(LOOP, {"x": normal(2, 5)}, "y z", n=np.int64(4), go=np.array(True), stop=np.int64(stop))


def test_loop_that_the_data_ends_is_refused():
    inputs = {"x": normal(2, 5), "stop": np.array(2)}
    with pytest.raises(UnsupportedModel, match="when it stops depends on the model's data"):
        stages(model(LOOP, inputs, "y z", n=np.int64(4), go=np.array(True)), list(inputs.values()))
