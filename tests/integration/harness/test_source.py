"""`source`: the model that the checked one was made from."""

import numpy as np
import onnx
import pytest
import torch
from onnxruntime import quantization
from torch import nn
from torch.fx.experimental.optimization import fuse

from hilt.harness import InputError, Mismatch, Tolerance, connect
from hilt.harness.cli import main
from hilt.harness.triage.known_failure import stage_of
from support.graphs import model, normal, run, sqnr_db
from support.torch_models import randn

X = normal(1, 3, 8, 8)
SAMPLES = [X, *(normal(1, 3, 8, 8, seed=seed) for seed in range(1, 16))]


@pytest.fixture(params=["tosa-fp", "corstone-300:model"])
def target(request):
    with connect(request.param) as connected:
        yield connected


def normed():
    torch.manual_seed(0)
    net = nn.Sequential()
    net.stem, net.norm, net.relu = nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU()
    net.head = nn.Conv2d(8, 4, 1)
    net.norm.running_var, net.norm.running_mean = randn(8).abs() / 20 + 0.05, randn(8, seed=1) / 4
    return net.eval()


def in_onnx():
    body = "[stem] a = Conv(x, w) b = Relu(a) [head] y = Conv(b, v)"
    return model(body, {"x": X}, w=normal(8, 3, 3, 3), v=normal(4, 8, 1, 1))


def quantized_by_onnx_runtime(folder, samples):
    class Reader(quantization.CalibrationDataReader):
        feeds = iter({"x": x} for x in samples)

        def get_next(self):
            return next(self.feeds, None)

    onnx.save(in_onnx(), folder / "float.onnx")
    quantization.quantize_static(folder / "float.onnx", folder / "qdq.onnx", Reader())
    return folder / "qdq.onnx", folder / "float.onnx"


def test_a_right_fx_pass_passes(target):
    result = target.check(fuse(normed()), X, source=normed())
    assert result.sqnr_db == pytest.approx(
        sqnr_db(normed()(torch.from_numpy(X)).detach(), result.outputs[0]), abs=0.01
    )


def test_an_fx_pass_that_is_wrong_by_less_than_int8_is_blamed(target):
    wrong = normed()
    wrong.norm.eps = 1e-3
    target.check(fuse(wrong), X)
    with pytest.raises(Mismatch, match=r"first differing node: stem \(Conv2d\)") as caught:
        target.check(fuse(wrong), X, source=normed(), tolerance=Tolerance(min_sqnr_db=10))
    assert "blame: what made the model from its source" in str(caught.value)
    assert stage_of(caught.value) == "model"
    target.check(fuse(wrong), X, source=normed(), tolerance=Tolerance(atol=0.2))


def test_the_two_may_be_of_different_frameworks(target):
    module = nn.Sequential(nn.Conv2d(3, 8, 3, bias=False), nn.ReLU(), nn.Conv2d(8, 4, 1, bias=False))
    for layer, weight in zip(module[::2], in_onnx().graph.initializer, strict=True):
        layer.weight.data = torch.tensor(onnx.numpy_helper.to_array(weight))
    assert {"ONNX Runtime", "PyTorch"} <= set(target.check(in_onnx(), X, source=module).compared_with)
    target.check(module, X, source=in_onnx())
    module[2].weight.data[0, 0] += 0.01
    with pytest.raises(Mismatch, match=r"first differing node: head \(Conv\)"):
        target.check(in_onnx(), X, source=module)


def test_a_half_model_is_held_to_the_limits_of_halves():
    with connect("tosa-fp") as target:
        assert 40 < target.check(normed().half(), X.astype(np.float16), source=normed()).sqnr_db < 80


def test_a_deployment_keeps_the_source_as_it_was(target):
    net = target.deploy(normed(), X, source=(source := normed()))
    source.head.bias.data += 1
    net.check(X)


def test_another_tools_quantizer_is_judged_against_the_float_model(target, tmp_path):
    qdq, source = quantized_by_onnx_runtime(tmp_path, SAMPLES)
    result = target.check(qdq, X, source=source)
    assert result.sqnr_db == pytest.approx(sqnr_db(run(in_onnx(), [X])[0], result.outputs[0]), abs=0.01)
    assert 25 < result.sqnr_db < 45


def test_a_badly_calibrated_model_is_blamed_and_its_bundle_replays(target, tmp_path, monkeypatch, capsys):
    qdq, source = quantized_by_onnx_runtime(tmp_path, [X / 4])
    target.check(qdq, X)
    monkeypatch.chdir(tmp_path)
    np.save("x.npy", X)
    command = ["check", str(qdq), "--target", target.engine, "--input", "x.npy", "-o", "out"]
    assert main([*command, "--source", str(source)]) == 1
    assert "blame: what made the model from its source" in "".join(capsys.readouterr())
    source.unlink()
    assert main(["replay", *map(str, tmp_path.glob("out/*.zip"))]) == 1
    assert "differs from the source" in "".join(capsys.readouterr())


def test_evaluate_scores_the_source(tmp_path):
    qdq, source = quantized_by_onnx_runtime(tmp_path, [X / 4])
    data = [(x, None) for x in SAMPLES]
    with connect("corstone-300:model") as target:
        assert target.deploy(qdq, X).evaluate(data, "cosine").device > 0.999
        with pytest.raises(Mismatch, match="what made the model from its source"):
            target.deploy(qdq, X, source=source).evaluate(data, "cosine")


def test_a_case_file_names_its_source(pytester):
    quantized_by_onnx_runtime(pytester.path, [X / 4])
    pytester.makefile(
        ".hilt.toml", own='model = "qdq.onnx"', made='model = "qdq.onnx"\nsource = "float.onnx"'
    )
    pytester.runpytest().assert_outcomes(passed=1, failed=1)


@pytest.mark.parametrize(
    ("source", "error", "message"),
    [
        (lambda: "missing.onnx", InputError, "source: .*missing.onnx"),
        (lambda: model("y = Neg(x)", {"x": normal(2)}), InputError, "source: input 'x' has shape"),
        (lambda: model("y = Neg(x) z = Abs(x)", {"x": X}, "y z"), InputError, "and its source 2"),
        (lambda: model("y = Neg(x)", {"x": X}), Mismatch, "changes an output's shape"),
    ],
)
def test_a_source_that_does_not_fit(target, source, error, message):
    with pytest.raises(error, match=message):
        target.check(in_onnx(), X, source=source())
