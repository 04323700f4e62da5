import math
import re

import numpy as np
import pytest

from hilt.harness import Mismatch, Tolerance
from hilt.harness.compare.run import Answer, Run
from hilt.harness.compare.verdict import Verdict
from hilt.harness.compare.weakness import weakness
from hilt.passes.base.program import Port, Quantization

SCALING = Quantization(0.5, 3)
STORED = np.arange(-60, 60, 10, dtype=np.int8).reshape(1, 12)
REAL = (STORED.astype(np.float32) - 3) / 2


def port_for(stored, dtype=None, quantization=None, name="logits"):
    return Port(name, 0, stored.shape, np.dtype(dtype or stored.dtype), stored.dtype, quantization)


def judge(device, reference=None, source=None, quantization=None, allowed_steps=0, **limits):
    run = Run(
        "npu:test",
        [port_for(device, None if source is None else source.dtype, quantization)],
        [device],
        None if reference is None else Answer("the reference", [reference]),
        None if source is None else Answer("PyTorch", [source]),
        allowed_steps=allowed_steps,
        quantized=quantization is not None,
    )
    verdict = Verdict(run, Tolerance(**limits))
    if verdict.failed:
        raise Mismatch(verdict.failed.message())
    return verdict


def failure(*arrays, **options):
    with pytest.raises(Mismatch) as caught:
        judge(*arrays, **options)
    return str(caught.value)


def changed(array, index, value):
    array = array.copy()
    array.flat[index] = value
    return array


def test_device_failure_in_full():
    device = STORED + np.array([0] * 7 + [4, 0, -1, 2, 0], np.int8)
    assert failure(device, STORED, REAL * np.float32(1 / 0.99), SCALING).splitlines() == [
        "output 'logits' on npu:test differs from the reference",
        "  3 of 12 values, by up to 4 steps (allowed: 0); first at [0, 7]: device 14, reference 10",
        "  blame: device or compiler (the lowered graph agrees with the source: 40.0 dB)",
        "  this comparison would pass with Tolerance(max_steps=4)",
    ]


def test_accuracy_failure_clears_the_device():
    message = failure(STORED, STORED, REAL * 2, SCALING)
    assert "differs from PyTorch\n  SQNR 6.0 dB (required: 20)" in message
    assert "blame: quantization or a lowering pass (the device agrees with the reference)" in message


def test_both_faults_are_named():
    assert "too, differs from PyTorch" in failure(STORED + 1, STORED, REAL * 2, SCALING)


def test_allowed_steps_that_ruin_accuracy_blame_the_device():
    assert "blame: device or compiler" in failure(STORED + 20, STORED, REAL, SCALING, max_steps=20)


def test_figures():
    agreement = judge(changed(STORED, 0, -58), STORED, REAL, SCALING, max_steps=2)
    assert agreement.max_steps == 2
    assert agreement.sqnr_db == pytest.approx(10 * math.log10((REAL.astype(float) ** 2).sum()))


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int32, np.int64])
def test_steps_do_not_wrap(dtype):
    low, high = (np.array([limit], dtype) for limit in (np.iinfo(dtype).min, np.iinfo(dtype).max))
    assert f"up to {2 ** np.iinfo(dtype).bits - 1} steps" in failure(low, high, max_steps=1)


def test_default_allowance_is_for_quantized_values_and_gives_way_to_the_user():
    off = STORED + 1
    assert judge(off, STORED, quantization=SCALING, allowed_steps=1).max_steps == 1
    assert "allowed: 1" in failure(off + 1, STORED, quantization=SCALING, allowed_steps=1)
    assert "allowed: 0" in failure(off, STORED, quantization=SCALING, allowed_steps=1, max_steps=0)
    assert "allowed: 0" in failure(off, STORED, allowed_steps=1)


def test_integer_and_bool_outputs_are_exact():
    indices = np.array([2**30, 5, 7], np.int32)
    assert judge(indices, source=indices.astype(np.int64)).sqnr_db == math.inf
    assert "1 of 3 values" in failure(indices, source=changed(indices, 0, 2**30 + 1).astype(np.int64))
    mask = np.array([True, False, True])
    assert "must be exact" in failure(mask, source=~mask, atol=1)
    assert "must be exact" in failure(mask, ~mask, max_steps=1)


def test_a_limit_that_is_given_is_never_ignored():
    assert "atol 0.01" in failure(STORED, source=REAL + 0.1, quantization=SCALING, atol=0.01)
    assert "required: 200" in failure(REAL, source=REAL * np.float32(1.000001), min_sqnr_db=200)
    assert "required: 90" in failure(STORED + 1, STORED, quantization=SCALING, max_steps=1, min_sqnr_db=90)


@pytest.mark.parametrize("size", [1e-20, 1, 1e20])
def test_float_defaults_follow_the_size_of_the_output(size):
    source = (np.array([1, -0.5, 0]) * size).astype(np.float32)
    judge(changed(source, 2, size * 1e-6), source=source)
    assert "1 of 3" in failure(changed(source, 2, size * 1e-3), source=source)


def test_float16_on_either_side_sets_the_default():
    judge(REAL.astype(np.float16), source=REAL * np.float32(1.002))
    assert "rtol 0.01" in failure(REAL.astype(np.float16), source=REAL * np.float32(1.05))


def test_a_mask_does_not_loosen_the_default():
    source = np.array([-1e9, 1, 2], np.float32)
    assert "1 of 3" in failure(changed(source, 1, 1.5), source=source)


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_non_finite_on_one_side_fails_whatever_the_tolerance(value):
    odd, loose = changed(REAL, 4, value), {"atol": 1e30, "min_sqnr_db": -math.inf}
    for message in (
        failure(odd, source=REAL, **loose),
        failure(REAL, source=odd, **loose),
        failure(odd, REAL, **loose),
        failure(STORED, source=odd, quantization=SCALING, **loose),
    ):
        assert "one side only; first at [0, 4]" in message
        assert "would pass" not in message
    assert judge(odd, odd, odd).sqnr_db == math.inf


def test_zeros_do_not_pass_for_a_signal_nor_a_signal_for_zeros():
    assert "SQNR 0.0 dB" in failure(np.full_like(STORED, 3), source=REAL, quantization=SCALING)
    assert "source is all zeros" in failure(STORED, source=REAL * 0, quantization=SCALING)


def test_shapes_are_not_broadcast():
    assert "shape [1, 12], the source [12]" in failure(REAL, source=REAL[0])


def test_scalars():
    assert "first at []: device 1.0, source 2.0" in failure(np.array(1, "f4"), source=np.array(2, "f4"))
    assert "by up to 1 step " in failure(np.array(-1, "i1"), np.array(0, "i1"))


def test_channels_last_output_is_recognised():
    reference = np.arange(60, dtype=np.int8).reshape(1, 3, 4, 5)
    device = reference.transpose(0, 2, 3, 1).reshape(reference.shape)
    assert "permuted to the axis order [0, 2, 3, 1] (NHWC for NCHW)" in failure(device, reference)


@pytest.mark.parametrize("seed", range(20))
def test_the_suggested_tolerance_passes(seed):
    rng = np.random.default_rng(seed)
    noise = rng.choice(np.float32([-1, 1]), REAL.shape) * rng.uniform(1, 2, REAL.shape).astype(np.float32)
    noise *= np.float32(rng.uniform(2.2, 3) / noise.std())
    jitter = rng.integers(1, 9, STORED.shape, dtype=np.int8)
    for arrays in (
        (REAL + noise, None, REAL),
        (STORED, None, REAL + noise, SCALING),
        (STORED + jitter, STORED),
    ):
        name, value = re.search(r"Tolerance\((\w+)=(.*)\)", failure(*arrays)).groups()
        judge(*arrays, **{name: int(value) if name == "max_steps" else float(value)})


@pytest.mark.parametrize("seed", range(20))
def test_no_tolerance_is_suggested_under_which_the_output_is_noise(seed):
    rng = np.random.default_rng(seed)
    noise = (rng.standard_normal(REAL.shape) * 10 ** rng.uniform(1.2, 3)).astype(np.float32)
    outlier = STORED.copy()
    outlier[0, 0] += 25
    for arrays in ((REAL + noise, None, REAL), (STORED, None, REAL + noise, SCALING), (outlier, STORED)):
        assert "Tolerance" not in failure(*arrays)


@pytest.mark.parametrize(
    ("stored", "reason"),
    [
        (np.array([5, 5, 5], np.int8), "is constant"),
        (np.array([-128, 127, -128], np.int8), "is wholly saturated"),
        (np.array([127], np.int8), "is wholly saturated"),
        (np.array([np.nan, np.inf], np.float32), "holds no finite value"),
        (np.zeros((0, 3), np.float32), "is empty"),
        (np.array([-128, 127, 0], np.int8), None),
        (np.array([True, False]), None),
        (np.array(0.5, np.float32), None),
    ],
)
def test_weak_outputs(stored, reason):
    found = weakness(port_for(stored), stored)
    assert found is None if reason is None else found.startswith(reason)
