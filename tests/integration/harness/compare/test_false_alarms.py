"""A right output passes, even if the first comparison says otherwise. A wrong one beside it still fails."""

from dataclasses import replace

import numpy as np
import pytest

from hilt.harness import Mismatch, Tolerance, WeakCheckWarning, connect
from hilt.harness.errors import failure_of
from hilt.targets.formats.tflite import format as tflite_format
from hilt.targets.formats.tflite import reference as references
from hilt.targets.lab.file import read_lab
from hilt.targets.registry import resolve
from stand_ins import fvp as fvp_stand_in
from stand_ins.board import write_lab
from support import integer_tflite
from support.float_gpus import ON_CPU
from support.graphs import model, normal, run
from support.planted_faults import Tampering
from support.targets import target_on

pytestmark = pytest.mark.filterwarnings("ignore::hilt.harness.WeakCheckWarning")

IMAGE = normal(1, 3, 26, 30)
SCORES, KERNEL = "s = Conv(x, w)", normal(5, 3, 3, 3) / 5


def tampered(engine, change):
    def execution(program, run):
        return replace(run, outputs=[change(run.outputs[0].copy())])

    return target_on(Tampering(engine, execution=execution), triage_seconds=0)


def open_float(name, tmp_path):
    if name in ("fp16", "bf16"):
        pytest.importorskip("torch", reason="needs the torch extra")
    return resolve(name, read_lab(write_lab(tmp_path / "lab.toml", ON_CPU))).open()


# Small outputs


def detector(tail="y = Identity(p)"):
    x = np.zeros((1, 6), np.float32)
    weights = {"w": np.ones((6, 1), np.float32), "b": -6.6, "v": np.ones((6, 2), np.float32) / 8}
    proto = model(f"m = MatMul(x, w) l = Add(m, b) p = Sigmoid(l) {tail}", {"x": x}, **weights)
    return proto, x, [x + level for level in np.linspace(0, 2, 9, dtype=np.float32)]


@pytest.mark.parametrize("tail", ["y = Identity(p)", "o = MatMul(x, v) y = Concat<axis=1>(o, p)"])
def test_value_within_a_step_passes(tail):
    proto, silence, calibration = detector(tail)
    assert connect("corstone-300:model").check(proto, silence, calibration=calibration).sqnr_db < 20


def test_a_limit_that_the_user_gives_holds_all_the_same():
    proto, silence, calibration = detector()
    with pytest.raises(Mismatch, match=r"SQNR .* \(required: 20\)"):
        connect("tosa-int").check(
            proto, silence, calibration=calibration, tolerance=Tolerance(min_sqnr_db=20)
        )


def test_a_step_that_comes_from_other_values_excuses_nothing():
    x = np.float32([[600, 0.9, 0.4]])
    proto = model("a = Neg(x) y = Slice(a, one, three, one)", {"x": x}, one=[1], three=[3])
    with pytest.raises(Mismatch, match="SQNR"):
        connect("tosa-int").check(proto, x, calibration=[x, x / 2])


def test_whole_output_of_few_steps_passes_with_a_warning():
    with pytest.warns(WeakCheckWarning, match="so small beside its calibrated range"):
        connect("tosa-int").check(model("y = Neg(x)", {"x": IMAGE}), IMAGE / 30, calibration=[IMAGE])


# Near ties

DECISIONS = {
    "argmax": "y = ArgMax<axis=1>(s)",
    "argmin, reshaped": "i = ArgMin<axis=1, keepdims=0>(s) y = Flatten(i)",
    "threshold": "y = Greater(s, level)",
    "two scores": "r = Conv(x, v) y = Less(s, r)",
    "mask in floats": "p = Sigmoid(s) m = Greater(p, level) y = Cast<to=1>(m)",
    "band": "a = Greater(s, level) n = Neg(s) b = Greater(n, low) y = And(a, b)",
    "rounded": "p = Sigmoid(s) y = Round(p)",
    "whole quotient": "q = Div(s, level) y = Floor(q)",
    "truncated": "y = Cast<to=6>(s)",
}


def decider(name):
    return model(f"{SCORES} {DECISIONS[name]}", {"x": IMAGE}, w=KERNEL, v=KERNEL[::-1], level=0.85, low=-1.0)


@pytest.mark.parametrize("name", DECISIONS)
def test_flips_at_near_ties_pass(name):
    result = connect("corstone-300:model").check(decider(name), IMAGE)
    errors = result.outputs[0].astype(float) - run(decider(name), [IMAGE])[0]
    assert 0 < np.mean(np.abs(errors) > 0.5) < 0.05


def test_near_ties_in_expected_outputs_and_in_a_split_model():
    (expected,) = run(decider("argmax"), [IMAGE])
    connect("tosa-int").check(decider("argmax"), IMAGE, expected=expected)
    with pytest.raises(Mismatch, match="the expected outputs"):
        connect("tosa-int").check(decider("argmax"), IMAGE, expected=np.roll(expected, 1))
    split = model(f"{SCORES} y = ArgMax<axis=1>(s) z = NonZero(x)", {"x": IMAGE}, "y z", w=KERNEL)
    assert (connect("tosa-int").check(split, IMAGE, fallback="host").outputs[0] != expected).any()


def test_flips_from_clipping_fail():
    scores = normal(40, 5, 30) / 2
    scores[7, :2, 3] = 2.5, 3.5
    calibration = [np.clip(scores, -2, 2)]
    with pytest.raises(Mismatch, match=r"1 of 1200 values.* first at \[7, 0, 3\]") as caught:
        connect("tosa-int").check(
            model("y = ArgMax<axis=1>(x)", {"x": scores}), scores, calibration=calibration
        )
    caught.match(r"not counted: \d+ decisions")


@pytest.mark.parametrize("gains", [[1] * 5, [1, 1, 1, 1, 1e-3]], ids=["wide range", "one small channel"])
def test_flips_of_scores_that_are_lost_fail(gains):
    scores = normal(50, 5) * np.float32(gains)
    calibration = [scores * (100 if min(gains) == 1 else 1)]
    with pytest.raises(Mismatch, match="must be exact"):
        connect("tosa-int").check(
            model("y = Greater(x, zero)", {"x": scores}, zero=0.0), scores, calibration=calibration
        )


@pytest.mark.parametrize("engine", ["tosa-int", "fp16", "bf16"])
@pytest.mark.parametrize("name", ["argmax", "threshold"])
def test_one_flip_that_is_no_tie_fails(name, engine, tmp_path):
    (scores,) = run(model(SCORES, {"x": IMAGE}, "s", w=KERNEL), [IMAGE])
    clearest = (np.ptp(scores, axis=1) if name == "argmax" else scores).argmax()

    def flip(output):
        output.flat[clearest] = scores.argmin(axis=1).flat[clearest] if name == "argmax" else False
        return output

    with target_on(sound := open_float(engine, tmp_path)) as target:
        target.check(decider(name), IMAGE)
        with pytest.raises(Mismatch):
            tampered(sound, flip).check(decider(name), IMAGE)


def test_wrong_rule_for_exact_ties_fails_on_a_float_engine():
    inputs = {"x": IMAGE, "z": IMAGE}
    with pytest.raises(Mismatch, match="must be exact"):
        tampered(resolve("tosa-fp").open(), np.logical_not).check(
            model("y = Equal(x, z)", inputs), IMAGE, IMAGE
        )


# Float references that are imprecise

TINY = {
    "Sigmoid": np.linspace(-18, -11, 40, dtype=np.float32),
    "Elu": -np.linspace(1e-6, 4e-5, 9, dtype=np.float32),
    "Softplus": np.linspace(-17, -10, 40, dtype=np.float32),
    "Gelu": np.linspace(-6, -4.2, 40, dtype=np.float32),
}


@pytest.mark.parametrize("engine", ["tosa-fp", "fp32"])
@pytest.mark.parametrize("op", TINY)
def test_tiny_results_of_terms_near_one(op, engine, tmp_path):
    pytest.importorskip("torch", reason="needs the torch extra")
    proto = model(f"y = {op}(x)", {"x": TINY[op]})
    with target_on(sound := open_float(engine, tmp_path)) as target:
        target.check(proto, TINY[op])
        with pytest.raises(Mismatch):
            tampered(sound, lambda y: y * np.float32(1.2)).check(proto, TINY[op])


def test_tiny_results_of_tiny_terms_are_held_to_their_size():
    proto = model("y = Mul(x, tiny)", {"x": IMAGE}, tiny=1e-9)
    with pytest.raises(Mismatch):
        tampered(resolve("tosa-fp").open(), lambda y: y * np.float32(1.001)).check(proto, IMAGE)


def test_float64_is_the_second_reference_of_an_onnx_model():
    x = np.linspace(-19, -15, 40, dtype=np.float32)
    result = connect("tosa-fp").check(model("p = Sigmoid(x) y = Mul(p, gain)", {"x": x}, gain=1e7), x)
    np.testing.assert_allclose(result.outputs[0], 1e7 / (1 + np.exp(-x.astype(float))), rtol=1e-5)
    assert result.compared_with == ("ONNX's reference evaluator in float64", "ONNX Runtime")


@pytest.mark.parametrize("target", ["tosa-fp", "corstone-300:model"])
def test_float64_is_the_second_reference_of_a_module(target):
    torch = pytest.importorskip("torch", reason="needs the torch extra")
    x = torch.rand(4, 6, generator=torch.Generator().manual_seed(0)) * 3
    assert "PyTorch in float64" in connect(target).check(torch.nn.GroupNorm(6, 6), x).compared_with


# Integer references that are wrong, or inexact


def dilated(path):
    """A dilated convolution as TensorFlow writes it. TFLite Micro pads it with 0, not the zero point."""
    b, rng = integer_tflite.Builder(), np.random.default_rng(0)
    x, spread = (b.tensor(shape, "int8", 0.05, -60) for shape in ((1, 8, 12, 4), (4, 6, 8, 4)))
    inner, y = (b.tensor(shape, "int8", 0.1, 3) for shape in ((4, 4, 6, 4), (1, 8, 12, 4)))
    block, pads, crops = (
        b.tensor(a.shape, "int32", data=a) for a in (np.full(2, 2), np.full((2, 2), 2), np.zeros((2, 2)))
    )
    weight = b.tensor((4, 3, 3, 4), "int8", 0.002, data=rng.integers(-127, 128, (4, 3, 3, 4)))
    bias = b.tensor((4,), "int32", 0.05 * 0.002, data=np.zeros(4))
    b.op("SPACE_TO_BATCH_ND", [x, block, pads], [spread])
    b.op("CONV_2D", [spread, weight, bias], [inner], "Conv2DOptions", padding=1, strideH=1, strideW=1)
    b.op("BATCH_TO_SPACE_ND", [inner, block, crops], [y])
    return b.save(path, [x], [y]), rng.integers(-128, 128, (1, 8, 12, 4), np.int8)


def test_litert_is_asked_where_tflite_micro_disagrees(tmp_path):
    pytest.importorskip("tflite_micro", reason="needs the tflite extra")
    path, x = dilated(tmp_path / "m.tflite")
    assert connect("corstone-300:model").check(path, x).compared_with == (references.LITERT.name,)
    with pytest.raises(
        Mismatch, match=r"LiteRT's reference kernels are \d+ steps from TFLite Micro, and 64 steps"
    ):
        tampered(resolve("corstone-300:model").open(), lambda y: y ^ 64).check(path, x)


def test_a_vector_that_litert_disputes_is_saved_with_a_warning(tmp_path):
    pytest.importorskip("tflite_micro", reason="needs the tflite extra")
    net = connect("corstone-300:model").deploy(*dilated(tmp_path / "m.tflite"))
    with pytest.warns(UserWarning, match=r"from TFLite Micro, and LiteRT's .* are \d+ steps") as caught:
        net.save(tmp_path / "saved")
    assert caught[0].filename == __file__


def off_by(steps):
    return lambda y: np.clip(y.astype(int) + steps, -128, 127).astype(np.int8)


def test_literts_allowance_does_not_excuse_a_device(tmp_path):
    pytest.importorskip("tflite_micro", reason="needs the tflite extra")
    path = integer_tflite.padded_average(tmp_path / "m.tflite", "int8", (3, 3), (1, 6, 7, 4))
    x = np.random.default_rng(0).integers(-100, 100, (1, 6, 7, 4), np.int8)
    with pytest.raises(Mismatch, match="differs from TFLite Micro"):
        tampered(resolve("corstone-300:model").open(), off_by(3)).check(path, x)


@pytest.mark.parametrize("reference", ["LITERT", "TFLITE_MICRO"])
def test_fvp_is_held_to_the_npu_model_at_0_steps(reference, tmp_path, monkeypatch):
    monkeypatch.setattr(tflite_format, "tflite_reference", lambda: getattr(references, reference))
    executable = str(fvp_stand_in.install(tmp_path / "bin").executable("u55"))
    lab = write_lab(
        tmp_path / "lab.toml",
        {"sim": {"platform": "corstone-300", "engine": "fvp", "executable": executable}},
    )
    path, rng = integer_tflite.lstm(tmp_path / "lstm.tflite"), np.random.default_rng(0)
    first, second, third = rng.integers(-128, 128, (3, 1, 3, 7), np.int8)
    with connect("sim", lab=lab) as target:
        target.run(path, first)  # its state must reach the model too
        assert "hilt's Ethos-U model" in target.check(path, second).compared_with

        run_soundly = target.session.engine.run
        monkeypatch.setattr(
            target.session.engine,
            "run",
            lambda *a: replace(e := run_soundly(*a), outputs=[off_by(1)(e.outputs[0])]),
        )
        with pytest.raises(Mismatch, match=r"differs from hilt's Ethos-U model\n.* \(allowed: 0\)") as caught:
            target.check(path, third)
    assert failure_of(caught.value).diagnosis.stage == "device"
