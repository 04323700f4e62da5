"""Vela's streams on the Ethos-U model, against the TOSA reference model. Nothing may differ."""

import numpy as np
import pytest
from tosa_tools import tosa_serializer as ts

from hilt.targets.ethosu.model import read_commands
from hilt.targets.ethosu.model_engine import run_compiled
from hilt.targets.ethosu.npu import NPUS, Npu
from hilt.targets.ethosu.payload import parse_payload
from hilt.targets.ethosu.vela.compiler import compile_segment
from hilt.targets.ethosu.vela.settings import VelaSettings
from hilt.targets.formats.tosa.reference import run_tosa
from support.targets import model_of
from support.tosa_builder import Builder
from support.tosa_cases import CASES, large_network, weighted

MODELLED = [npu for npu in NPUS if npu.family != "u85"]
SEEDS_PER_NPU = 3


def build(case, seed):
    builder = Builder(seed)
    outputs = case(builder)
    return builder.segment(*(outputs if isinstance(outputs, tuple) else [outputs])), builder.arrays


def assert_exact(execution, program, inputs, note=""):
    assert not execution.unwritten, note
    for output, expected in zip(execution.outputs, run_tosa(program, inputs), strict=True):
        np.testing.assert_array_equal(output, expected, err_msg=note, strict=True)


@pytest.mark.parametrize("name", CASES)
def test_random_graphs(name):
    for seed, npu in enumerate(MODELLED * SEEDS_PER_NPU):
        program, inputs = build(CASES[name], seed)
        execution = model_of(npu).run(program, inputs)
        assert_exact(execution, program, inputs, f"seed {seed} on the {npu.name}")


@pytest.mark.parametrize("macs", [256, 512])
def test_stripes_over_rolling_buffers(macs):
    program, inputs = build(large_network, macs)
    settings = VelaSettings("Ethos_U65_High_End", "Dedicated_Sram_256KB")
    compiled = compile_segment(program, Npu("u65", macs), "test", settings)
    commands = read_commands(parse_payload(compiled.payload).stream, compiled.npu)
    assert any(command.name == "NPU_SET_IFM_BASE2" and command.value for command in commands)
    assert 0 < compiled.fast_arena_size <= 256 * 1024
    assert_exact(run_compiled(compiled, program, inputs), program, inputs)


def test_sram_only():
    program, inputs = build(CASES["network"], 0)
    settings = VelaSettings("Ethos_U55_High_End_Embedded", "Sram_Only")
    compiled = compile_segment(program, Npu("u55", 128), "test", settings)
    assert compiled.sram_bytes >= compiled.arena_size + len(compiled.constants)
    assert_exact(run_compiled(compiled, program, inputs), program, inputs)


def test_sums_too_large_for_float32():
    b = Builder()
    x = b.input((1, 2, 3, 1500), "int8", 100, 127)
    weights = b.const(b.random((5, 1, 1, 1500), "int8", 100, 127), "int8")
    operands = [x, weights, b.const([0] * 5, "int32"), b.const(-128, "int8"), b.const(0, "int8")]
    attributes = ((0,) * 4, (1, 1), (1, 1), False, ts.DType.INT32)
    program = b.segment(b.op("CONV2D", operands, *attributes, shape=(1, 2, 3, 5), dtype="int32"))
    execution = model_of(Npu("u55", 128)).run(program, b.arrays)
    assert execution.outputs[0].min() > 1 << 25
    assert_exact(execution, program, b.arrays)


def truncating_shift(b):
    operands = [b.input((4, 9), "int32"), b.input((4, 9), "int32", 1, 20)]
    return b.op("ARITHMETIC_RIGHT_SHIFT", operands, False)


def narrowing_cast(b):
    return b.op("CAST", [b.input((4, 9), "int16")], dtype="int8")


def mul_with_long_shift(b):
    return b.op("MUL", [b.input((4, 9), "int32"), b.input((4, 9), "int32"), b.const(32, "int8")])


def mul_that_wraps(b):
    return b.op("MUL", [b.input((4, 9), "int32"), b.input((4, 9), "int32"), b.const(0, "int8")])


def add_with_unequal_whole_factors(b):
    total = b.op("ADD", [b.rescale(b.input((4, 9)), "int32", factor) for factor in (16, 2)])
    return b.rescale(total, "int8", 1 / 32)


def add_with_double_rounded_operands(b):
    inputs = [b.input((30, 40), "int16", -most, most) for most in (1, 6)]
    operands = [b.rescale(x, "int32", k, double=True) for x, k in zip(inputs, (2**14, 9000.3), strict=True)]
    return b.rescale(b.op("ADD", operands), "int16", 0.7)


def per_channel_rescale_of_joined_channels(b):
    joined = b.op("CONCAT", [b.input((3, 5, 4)), b.input((3, 5, 4))], 2, shape=(3, 5, 8))
    return b.rescale(joined, "int8", b.rng.uniform(0.5, 1, 8))


def transpose_conv2d_padded_in_front(b):
    attributes = ((1, 0, 1, 0), (1, 1))
    return weighted(b, "TRANSPOSE_CONV2D", b.input((1, 5, 6, 3)), (4, 2, 2, 3), 12, attributes, (1, 7, 8, 4))


@pytest.mark.xfail(raises=AssertionError, reason="Vela 5.2.0 miscompiles it; see docs/ethos-u-model.md")
@pytest.mark.parametrize(
    "case",
    [
        truncating_shift,
        narrowing_cast,
        mul_with_long_shift,
        mul_that_wraps,
        add_with_unequal_whole_factors,
        add_with_double_rounded_operands,
        per_channel_rescale_of_joined_channels,
        transpose_conv2d_padded_in_front,
    ],
)
def test_forms_that_vela_gets_wrong(case):
    for seed in range(4):
        program, inputs = build(case, seed)
        assert_exact(model_of(Npu("u55", 128)).run(program, inputs), program, inputs)
