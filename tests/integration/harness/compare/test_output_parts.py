"""A large value hides no wrong small one: each part of an output is judged by its own size."""

import re
import warnings
from dataclasses import replace

import numpy as np
import pytest

from hilt.harness import Mismatch, Tolerance, WeakCheckWarning, connect
from hilt.harness.cli import main
from hilt.targets.lab.file import read_lab
from hilt.targets.registry import resolve
from stand_ins.board import write_lab
from support.float_gpus import ON_CPU
from support.graphs import model, normal
from support.integer_tflite import Builder
from support.planted_faults import Tampering
from support.targets import target_on

X = {"x": normal(2, 3, 20)}
HEADS = "scores = Sigmoid(x)  wave = Tanh(x)  boxes = Mul(wave, wide)"
JOINS = {
    "concat": ("y = Concat<axis=1>(boxes, scores)", {}, "[:, 3:6, :]"),
    "first": ("y = Concat<axis=-1>(scores, boxes)", {}, "[:, :, 0:20]"),
    "transposed": ("c = Concat<axis=1>(boxes, scores) y = Transpose<perm=[2,0,1]>(c)", {}, "[:, :, 3:6]"),
    "reshaped": ("c = Concat<axis=0>(boxes, scores) y = Reshape(c, flat)", {"flat": [-1]}, "[120:240]"),
    "interleaved": (
        "a = Unsqueeze(boxes, last) b = Unsqueeze(scores, last) c = Concat<axis=3>(a, b) y = Reshape(c, to)",
        {"last": [3], "to": [6, 40]},
        "[:, 1:40:2]",
    ),
    "gathered": (
        "c = Concat<axis=1>(boxes, scores) y = Gather<axis=1>(c, k)",
        {"k": [4, 0, 1]},
        "[:, 0:1, :]",
    ),
    "then scaled": ("c = Concat<axis=1>(boxes, scores) y = Mul(c, half)", {"half": 0.5}, "[:, 3:6, :]"),
    "pooled": ("c = Concat<axis=1>(boxes, scores) y = AveragePool<kernel_shape=[3]>(c)", {}, "[:, 3:6, :]"),
    "summed": ("c = Concat<axis=1>(boxes, scores) y = ReduceMean(c, last)", {"last": [2]}, "[:, 3:6, :]"),
    "resized": (
        'c = Concat<axis=0>(boxes, scores) y = Resize<mode="linear">(c, , scales)',
        {"scales": np.float32([1, 1, 2])},
        "[2:4, :, :]",
    ),
    "selected": ("y = Where(keep, scores, boxes)", {"keep": np.arange(20) < 5}, "[:, :, 0:5]"),
    "padded": ("y = Pad(scores, pads, wide)", {"pads": [0, 2, 0, 0, 0, 0]}, "[:, 2:5, :]"),
    "scattered": (
        "first = Slice(scores, zero, one) y = ScatterND(boxes, at, first)",
        {"zero": [0], "one": [1], "at": np.int64([[1]])},
        "[1:2, :, :]",
    ),
    "masked": ("y = Add(scores, mask)", {"mask": np.float32([0] * 15 + [-1e4] * 5)}, "[:, :, 0:15]"),
}


def joined(name, wide=640.0):
    body, constants, _ = JOINS[name]
    return model(f"{HEADS} {body}", X, wide=wide, **constants)


def warnings_of(proto, *inputs, target="tosa-int", **options):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        connect(target).check(proto, *inputs, **options)
    return [str(each.message) for each in caught if each.category is WeakCheckWarning]


@pytest.mark.parametrize("name", JOINS)
def test_lost_part_is_named(name):
    with pytest.raises(Mismatch, match=re.escape(f"in {JOINS[name][2]}: SQNR")):
        connect("tosa-int").check(joined(name), *X.values())
    assert not warnings_of(joined(name), *X.values(), target="tosa-fp")


def test_part_that_survives_passes():
    assert connect("corstone-300:model").check(joined("concat", wide=3.0), *X.values()).sqnr_db > 30
    assert not warnings_of(joined("concat"), *X.values(), activations="int16")


def test_a_limit_for_the_whole_leaves_the_parts_theirs():
    with pytest.raises(Mismatch, match=r"in \[:, 3:6, :\]: SQNR 0.0 dB \(required: 20\)"):
        connect("tosa-int").check(joined("concat"), *X.values(), tolerance=Tolerance(min_sqnr_db=35))
    connect("tosa-int").check(joined("concat", wide=3.0), *X.values(), tolerance=Tolerance(min_sqnr_db=42))


def test_mask_that_is_an_input():
    inputs = {**X, "keep": normal(2, 3, 20, seed=1) > 0}
    with pytest.raises(Mismatch, match=rf"in {inputs['keep'].sum()} values of \[:, :, :\]"):
        connect("tosa-int").check(model("y = Where(keep, x, fill)", inputs, fill=-900.0), *inputs.values())


def test_two_branches_of_one_function_are_one_part():
    body = "low = Mul(x, slope) positive = Greater(x, zero) y = Where(positive, x, low)"
    assert connect("tosa-int").check(model(body, X, slope=0.001, zero=0.0), *X.values()).sqnr_db > 30


def test_split_model():
    proto = model(
        f"{HEADS} c = Concat<axis=1>(boxes, scores) y = Neg(c) z = NonZero(x)", X, "y z", wide=640.0
    )
    with pytest.raises(Mismatch, match=r"in \[:, 3:6, :\]"):
        connect("tosa-int").check(proto, *X.values(), fallback="host")


def test_replay_gives_the_same_verdict(tmp_path, capsys):
    with pytest.raises(Mismatch) as caught:
        connect("tosa-int").check(joined("concat"), *X.values())
    caught.value.save_bundle(tmp_path / "b.zip")
    assert main(["replay", str(tmp_path / "b.zip")]) == 1
    assert "in [:, 3:6, :]" in capsys.readouterr().out.partition("now: mismatch")[2]


def test_quantized_tflite_against_real_numbers(tmp_path):
    b = Builder()
    boxes, scores, y = (b.tensor((1, size, 8), "int8", 2.5, -128) for size in (4, 2, 6))
    b.op("CONCATENATION", [boxes, scores], [y], "ConcatenationOptions", axis=1)
    path, rng = b.save(tmp_path / "head.tflite", [boxes, scores], [y]), np.random.default_rng(0)
    real = [rng.uniform(0, top, (1, size, 8)).astype(np.float32) for top, size in ((630, 4), (1, 2))]
    with pytest.raises(Mismatch, match=r"the expected outputs\n  in \[:, 4:6, :\]"):
        connect("corstone-300:model").check(path, *real, expected=np.concatenate(real, 1))


BESIDE_LOGITS = {
    "mask": ("y = Add(l, c)", np.float32([0] * 8 + [-1e4] * 2)),
    "offset": ("y = Add(l, c)", np.float32([0] * 8 + [60, 640])),
    "scale": ("y = Mul(l, c)", np.float32([1] * 8 + [100, 640])),
    "weights": ("y = MatMul(l, c)", np.diag(np.float32([1] * 8 + [100, 640]))),
    "tiny": (
        "s = Mul(l, c) a = Slice(s, zero, eight, one) b = Slice(l, eight, ten, one) y = Concat<axis=1>(a, b)",
        np.float32(1e-3),
    ),
}


@pytest.mark.parametrize("engine", ["tosa-fp", "ort", "fp16", "bf16"])
@pytest.mark.parametrize("name", BESIDE_LOGITS)
def test_float_device_that_reverses_small_values(name, engine, tmp_path):
    if engine in ("fp16", "bf16"):
        pytest.importorskip("torch", reason="needs the torch extra")
    (body, constant), x = BESIDE_LOGITS[name], normal(3, 16)
    bounds = {"zero": [0], "one": [1], "eight": [8], "ten": [10]}
    proto = model(f"l = MatMul(x, w) {body}", {"x": x}, w=normal(16, 10) / 10, c=constant, **bounds)

    def reverse(program, execution):
        return replace(execution, outputs=[execution.outputs[0][:, [*range(7, -1, -1), 8, 9]]])

    with target_on(
        sound := resolve(engine, read_lab(write_lab(tmp_path / "lab.toml", ON_CPU))).open()
    ) as target:
        target.check(proto, x)
        with pytest.raises(Mismatch, match=r"first at \[0, [0-7]\]"):
            target_on(Tampering(sound, execution=reverse), triage_seconds=0).check(proto, x)


@pytest.mark.parametrize(
    ("shape", "gains", "named"),
    [((1, 30, 5), [900, 900, 1, 1, 900], "[:, :, 2:4]"), ((1, 10), [1] * 8 + [900] * 2, "[:, 0:8]")],
)
def test_flat_slice_that_is_no_part_warns(shape, gains, named):
    x = np.random.default_rng(0).uniform(0.2, 1, shape).astype(np.float32)
    (warning,) = warnings_of(model("y = Mul(x, gains)", {"x": x}, gains=np.float32(gains)), x)
    assert f"is flat in {named}, where ONNX Runtime gives 0.2" in warning


@pytest.mark.parametrize("tail", ["y = Identity(p)", "y = Transpose(p)", "y = Concat<axis=1>(p, p)"])
def test_near_zero_classes_of_a_softmax_are_no_fault(tail):
    x = normal(16, 30) + np.float32([9, 8, 8] + [0] * 27)
    assert not warnings_of(model(f"p = Softmax(x) {tail}", {"x": x}), x)


def test_output_that_is_mostly_nan_warns():
    x = np.float32([[4, 9, -1, -2, -3]])
    (warning,) = warnings_of(model("y = Sqrt(x)", {"x": x}), x, target="tosa-fp")
    assert "is mostly NaN (3 of 5 values)" in warning
    assert not warnings_of(model("y = Sqrt(x)", {"x": x}), -x, target="tosa-fp")
