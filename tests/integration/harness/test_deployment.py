"""`deploy`, and what a deployment does with later inputs."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

from hilt.harness import ConfigError, Deployment, InputError, Mismatch, Tolerance, connect
from hilt.harness.errors import failure_of
from hilt.passes import pipeline
from stand_ins.board import BoardStandIn, write_lab
from support.graphs import model, normal, run, sqnr_db
from support.planted_faults import Tampering
from support.small_models import conv, sample
from support.targets import engine_of, target_on

TARGETS = ["tosa-fp", "tosa-int", "corstone-300:model"]
SAMPLES = [sample(seed) for seed in range(10, 40)]


@pytest.fixture
def lowerings(monkeypatch):
    """The graphs that the passes have been given."""
    seen, lower = [], pipeline.lower
    monkeypatch.setattr(pipeline, "lower", lambda graph, *a, **k: seen.append(graph) or lower(graph, *a, **k))
    return seen


@pytest.mark.parametrize("name", TARGETS)
def test_one_lowering_serves_every_input(name, lowerings, recorded):
    with connect(name) as target:
        net = target.deploy(conv(), sample(), calibration=iter(SAMPLES))
        assert isinstance(net, Deployment)
        assert recorded == []
        for x in SAMPLES[:3]:
            (right,), result = run(conv(), [x]), net.check(x)
            assert sqnr_db(right, result.outputs[0]) == pytest.approx(result.sqnr_db, abs=0.1)
            assert result.sqnr_db > 30
            np.testing.assert_array_equal(net.run(x)[0], result.outputs[0])
    assert len(lowerings) == 1
    assert [each.outcome for each in recorded] == ["passed", "ran"] * 3


def test_only_the_first_inputs_calibrate():
    with connect("tosa-int") as target:
        net = target.deploy(conv(), sample())
        assert net.check(sample()).calibrated_on_inputs
        assert not net.check(sample() / 2).calibrated_on_inputs
        with pytest.raises(Mismatch, match="calibrate on samples that cover these inputs"):
            net.check(4 * sample(1))


def test_metrics_are_the_compilers_and_need_no_run():
    engine = Tampering(engine_of("corstone-300:model"))
    engine.prepare = engine_of("corstone-300:model").prepare
    net = target_on(engine).deploy(conv(), sample())
    assert (net.metrics.keys(), engine.runs) == ({"estimated_cycles", "sram_bytes", "flash_bytes"}, 0)
    assert net.check(sample()).metrics == net.metrics
    assert connect("tosa-int").deploy(conv(), sample()).metrics == {}


def test_deploy_touches_no_device(tmp_path):
    with BoardStandIn(tmp_path / "a") as board:
        lab = write_lab(tmp_path / "lab.toml", {"a": board.keys()})
    with connect("corstone-300:board", lab=lab) as target:  # whose port is gone by now
        assert target.deploy(conv(), sample()).metrics["estimated_cycles"] > 0


def test_a_later_input_is_triaged_and_not_the_example():
    def wrong_for_large_inputs(program, execution):
        return replace(execution, outputs=[np.where(y > 100, y - 9, y) for y in execution.outputs])

    proto = model("a = Abs(x) y = Mul(a, k)", {"x": sample()}, k=np.abs(normal(7)) + 5)
    engine = Tampering(engine_of("corstone-300:model"), execution=wrong_for_large_inputs)
    net = target_on(engine).deploy(proto, sample() / 2, calibration=[sample()])
    net.check(sample() / 2)
    with pytest.raises(Mismatch, match="first differing layer") as caught:
        net.check(sample())
    np.testing.assert_array_equal(failure_of(caught.value).whole.lowering.inputs[0], sample())


@pytest.mark.parametrize("name", TARGETS)
def test_other_shapes_are_refused(name):
    proto = model("y = Tanh(x)", {"x": normal(2, 3)})
    proto.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "batch"
    net = connect(name).deploy(proto, normal(2, 3))
    for call in (net.run, net.check):
        with pytest.raises(InputError, match=r"'x' was float32\[2, 3\], and is now float32\[4, 3\]; deploy"):
            call(normal(4, 3))


@pytest.mark.parametrize("is_cached", [False, True])
@pytest.mark.parametrize(
    ("body", "first", "second", "fallback"),
    [
        ("t = Tanh(x) y = Reshape(t, n)", [3, 4], [4, 3], None),
        ("t = Tanh(x) y = Slice(t, n, ends)", [0, 1], [0, 2], None),
        ("t = Tanh(x) r = Reshape(t, n) y = Det(r)", [3, 2, 2], [12, 1, 1], "host"),
    ],
)
def test_a_folded_input_is_never_ignored(body, first, second, fallback, is_cached, monkeypatch, tmp_path):
    monkeypatch.setenv("HILT_NO_CACHE", str(not is_cached))
    monkeypatch.setenv("HILT_CACHE_DIR", str(tmp_path))
    x, other, first, second = normal(2, 6), normal(2, 6, seed=1), np.array(first), np.array(second)
    proto = model(body, {"x": x, "n": first}, ends=[2, 5])
    with connect("tosa-fp") as target:
        for _ in range(2):
            net = target.deploy(proto, x, first, fallback=fallback)
        np.testing.assert_allclose(net.run(other, first)[0], run(proto, [other, first])[0], atol=1e-5)
        for call in (net.run, net.check):
            with pytest.raises(InputError, match=r"input 'n' decides a shape.* deploy it again"):
                call(x, second)


def test_a_short_input_that_is_data_is_not_folded():
    x, n = normal(2, 3), np.array([1, 2, 3], np.float32)
    proto = model("y = Mul(x, n)", {"x": x, "n": n})
    np.testing.assert_allclose(connect("tosa-fp").deploy(proto, x, n).run(x, -n)[0], x * -n)


def test_a_scalar_that_pytorch_traces_is_never_ignored():
    class Head(nn.Module):
        def forward(self, x, axis):
            return x.softmax(int(axis))

    net = connect("tosa-fp").deploy(Head(), x := torch.randn(3, 4), torch.tensor(0))
    np.testing.assert_allclose(net.run(-x, torch.tensor(0))[0], (-x).softmax(0), atol=1e-6)
    with pytest.raises(InputError, match="input 1 decides a shape"):
        net.run(x, torch.tensor(1))


def test_training_on_does_not_reach_a_deployment():
    torch.manual_seed(0)
    module, x = nn.Linear(5, 3), torch.randn(2, 5)
    before, net = module(x).detach(), connect("tosa-fp").deploy(module, x)
    module.weight.data += 1
    np.testing.assert_allclose(net.check(x).outputs[0], before, atol=1e-6)


def test_a_later_dividend_cannot_end_the_process(tmp_path):
    (lab := tmp_path / "lab.toml").write_text(
        '[devices.cpu]\nplatform = "gpu"\nengine = "onnxruntime"\nprovider = "CPU"'
    )
    x, d = np.array([[6, 8]]), np.array([[-1, -1]])
    with connect("cpu", lab=lab) as target:
        net = target.deploy(model("y = Div(x, d)", {"x": x, "d": d}), x, d)
        with pytest.raises(InputError, match="overflows in the model's division"):
            net.check(np.array([[6, -(2**63)]]), d)


@pytest.mark.parametrize("name", ["tosa-fp", "corstone-300:model"])
def test_a_segment_is_compiled_again_where_the_data_changes_its_shape(name, lowerings):
    body = "t = Tanh(x) c = Compress<axis=0>(t, keep) s = Sigmoid(c) y = Mul(s, k)"
    x, keep = normal(24, 5), np.arange(24) % 2 == 0
    proto = model(body, {"x": x, "keep": keep}, k=normal(5))
    with connect(name) as target:
        net = target.deploy(proto, x, keep, fallback="host")
        assert [each.on_device for each in net.program.segments] == [True, False, True]
        counts = [len(lowerings)]
        for mask in (~keep, np.arange(24) % 3 == 0, keep):
            result = net.check(x, mask, tolerance=Tolerance(min_sqnr_db=30))
            assert result.outputs[0].shape == run(proto, [x, mask])[0].shape
            assert [each.op for each in result.host_nodes] == ["Compress"]
            counts.append(len(lowerings))
    assert np.diff(counts).tolist() == [0, 1, 0]


def test_state_stays_with_the_target(test_data):
    path = test_data / "models/dtln_lstm_int8/model.tflite"
    x = np.random.default_rng(0).integers(-128, 127, (1, 1, 257), np.int8)
    with connect("corstone-300:model") as one, connect("corstone-300:model") as other:
        deployed = [one.deploy(path, x).check(x).outputs[0], one.deploy(path, x).check(x).outputs[0]]
        np.testing.assert_array_equal(deployed, [other.check(path, x).outputs[0] for _ in range(2)])
    assert (deployed[0] != deployed[1]).any()


def test_a_closed_target_ends_its_deployments():
    with connect("tosa-fp") as target:
        net = target.deploy(conv(), sample())
    with pytest.raises(ConfigError, match="tosa-fp is closed"):
        net.run(sample())


def test_a_weak_check_warns_at_the_users_line():
    net = connect("tosa-int").deploy(conv(), sample())
    with pytest.warns(UserWarning, match="is constant") as caught:
        net.check(0 * sample())
    assert caught[0].filename == __file__
