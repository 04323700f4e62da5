"""Models whose inputs choose a size or a branch."""

import numpy as np
import onnx
import onnx.parser
import pytest

from hilt.harness import InputError, connect
from hilt.harness.cli import main
from hilt.passes.frontends.load import load
from hilt.passes.frontends.made_up import made_up_shapes
from support.graphs import normal


def parsed(signature, body, **constants):
    proto = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 19]> g {signature} {{ {body} }}')
    proto.graph.initializer.extend(
        onnx.numpy_helper.from_array(np.asarray(x), n) for n, x in constants.items()
    )
    return proto


def by_rate(wide, narrow):
    body = f"""
        is_wide = Equal(rate, high)
        y = If(is_wide) <
            then_branch = wide () => (float[1, N] a) {{ {wide} }},
            else_branch = narrow () => (float[1, N] b) {{ {narrow} }}>
    """
    constants = {"high": 16_000, "long": normal(16, 4), "short": normal(8, 4)}
    return parsed("(float[1, T] x, int64 rate) => (float[1, N] y)", body, **constants)


@pytest.fixture
def target():
    with connect("tosa-int") as connected:
        yield connected


@pytest.mark.parametrize("narrow", ["b = MatMul(x, short)", "b = Det(x)"])
def test_a_branch_that_is_not_taken_need_not_fit(target, narrow):
    x, rate = normal(1, 16), np.array(16_000)
    net = target.deploy(by_rate("a = MatMul(x, long)", narrow), x, rate)
    assert net.check(x, rate).sqnr_db > 30
    with pytest.raises(InputError, match=r"input 'rate' .* its value 16000 is part of the program"):
        net.run(x, np.array(8_000))


def test_the_other_branch_can_be_the_taken_one(target):
    proto = by_rate("a = MatMul(x, long)", "b = MatMul(x, short)")
    assert target.check(proto, normal(1, 8), np.array(8_000)).sqnr_db > 30
    with pytest.raises(InputError):
        target.check(proto, normal(1, 8), np.array(16_000))


def test_branches_that_both_fit_are_chosen_at_run_time(target):
    x = normal(1, 16)
    net = target.deploy(by_rate("a = Sin(x)", "b = Cos(x)"), x, np.array(16_000))
    np.testing.assert_allclose(net.check(x, np.array(8_000)).outputs[0], np.cos(x), atol=0.05)


WINDOWS = [
    "[window] y = Conv<strides=[16]>(x, w)",
    "[window] y = Conv<dilations=[2]>(x, w)",
    "[window] y = MaxPool<kernel_shape=[40]>(x)",
    "[window] y = AveragePool<kernel_shape=[40], strides=[4]>(x)",
]


def audio(body):
    return parsed("(float[B, 1, T] x) => (float[B, C, N] y)", body, w=normal(1, 1, 40))


@pytest.mark.parametrize("body", WINDOWS)
def test_an_input_that_is_too_short_is_the_inputs_fault(target, body):
    with pytest.raises(InputError, match=r"window .* is too small.*give the model longer inputs"):
        target.check(audio(body), normal(1, 1, 8))


@pytest.mark.parametrize("body", WINDOWS)
def test_made_up_inputs_get_a_size_that_works(body, tmp_path, capsys):
    onnx.save(audio(body), tmp_path / "audio.onnx")
    assert main(["check", str(tmp_path / "audio.onnx"), "-o", str(tmp_path)]) == 0
    ((batch, _, length),) = made_up_shapes(load(audio(body)))
    assert (batch, length >= 40) == (1, True)
    assert f"of the sizes [1, 1, {length}]" in capsys.readouterr().out


def test_a_size_that_cannot_be_guessed_is_asked_for():
    proto = parsed("(float[1, T] x) => (float[1, 2] y)", "y = MatMul(x, w)", w=normal(37, 2))
    with pytest.raises(InputError, match=r"found no sizes .* give inputs with --input"):
        made_up_shapes(load(proto))
