"""Vela's streams on the Ethos-U model, against the TOSA reference model. Nothing may differ."""

import numpy as np
import pytest
from tosa_tools import tosa_serializer as ts

from hilt.targets.ethosu import model_engine
from hilt.targets.ethosu.model import read_commands
from hilt.targets.ethosu.model.u85 import weight_order
from hilt.targets.ethosu.model_engine import run_compiled
from hilt.targets.ethosu.npu import NPUS, Npu
from hilt.targets.ethosu.payload import parse_payload
from hilt.targets.ethosu.vela.compiler import compile_segment
from hilt.targets.ethosu.vela.settings import VelaSettings
from hilt.targets.formats.tosa.reference import run_tosa
from support.targets import model_of
from support.tosa_builder import PROPAGATE, Builder
from support.tosa_cases import CASES, convolve, large_network, look_up, weighted
from support.tosa_cases_u85 import U85_CASES

U85S = [npu for npu in NPUS if npu.family == "u85"]
BEFORE_U85 = [npu for npu in NPUS if npu not in U85S]
SEEDS_PER_NPU = 3


def build(case, seed):
    builder = Builder(seed)
    outputs = case(builder)
    return builder.segment(*(outputs if isinstance(outputs, tuple) else [outputs])), builder.arrays


def assert_exact(execution, program, inputs, note=""):
    assert not execution.unwritten, note
    for output, expected in zip(execution.outputs, run_tosa(program, inputs), strict=True):
        np.testing.assert_array_equal(output, expected, err_msg=note, strict=True)


def run_exactly(case, npus):
    """The commands of the streams."""
    commands = []
    for seed, npu in enumerate(npus * SEEDS_PER_NPU):
        (program, inputs), engine = build(case, seed), model_of(npu)
        assert_exact(engine.run(program, inputs), program, inputs, f"seed {seed} on the {npu.name}")
        commands += read_commands(parse_payload(engine.compile(program).payload).stream, npu)
    return commands


@pytest.mark.parametrize("name", CASES)
def test_random_graphs(name):
    run_exactly(CASES[name], BEFORE_U85)


# By a family of graphs, what Vela must have used for it: a command, the bits of its value, and their values.
FEATURES = {
    "argmax_of_any_axis": [("OP_POOL", 7, {6})],
    "chain": [("SET_OFM_PRECISION", 3 << 14, {2 << 14}), ("SET_OFM_REGION", 7, {0, 1, 2})],
    "conv2d": [
        ("SET_KERNEL_STRIDE", 4, {0, 4}),
        ("SET_ACC_FORMAT", 3, {0, 1}),
        ("SET_WEIGHT3_LENGTH", 0, {0}),
    ],
    "gather": [("SET_DMA0_SRC_REGION", 1 << 11, {1 << 11})],
    "if_else": [("OP_BRANCH", 1 << 32, {0, 1 << 32})],
    "long_stride": [("SET_ACC_FORMAT", 7 << 4, {1 << 4, 5 << 4})],
    "matmul16": [("OP_CONV", 1, {1})],
    "resize": [("OP_RESIZE", 3, {0, 2})],
    "reverse_any": [("SET_OFM_PRECISION", 3 << 9, {1 << 9, 2 << 9, 3 << 9}), ("OP_POOL", 7, {4})],
    "scatter": [("SET_DMA0_DST_REGION", 1 << 11, {1 << 11})],
    "sparse_weights": [("SET_WEIGHT_FORMAT", 16, {16})],
    "table": [("SET_ACTIVATION", 31, {4, 9})],
    "transpose": [("SET_OFM_PRECISION", 7 << 11, {1 << 11, 2 << 11})],
}


@pytest.mark.parametrize("name", CASES | U85_CASES)
def test_random_graphs_on_the_u85(name):
    commands = run_exactly((CASES | U85_CASES)[name], U85S)
    for command, bits, values in FEATURES.get(name, ()):
        assert {each.value & bits for each in commands if each.name == f"NPU_{command}"} >= values, command


@pytest.mark.parametrize(("name", "flags"), [("four_values", 2), ("sixteen_values", 0), ("any_value", 1)])
def test_each_kind_of_fast_weights_is_among_them(name, flags, monkeypatch):
    headers, decode = set(), weight_order.decode_fast
    monkeypatch.setattr(weight_order, "decode_fast", lambda data: headers.add(data[0] & 3) or decode(data))
    monkeypatch.setattr(model_engine, "run_isolated", lambda function, *arguments, tool: function(*arguments))
    run_exactly(U85_CASES[f"weights_of_{name}"], U85S)
    assert flags in headers


@pytest.mark.parametrize(("family", "macs"), [("u65", 256), ("u65", 512), ("u85", 256), ("u85", 2048)])
def test_stripes_over_rolling_buffers(family, macs):
    program, inputs = build(large_network, macs)
    system = "Ethos_U65_High_End" if family == "u65" else "Ethos_U85_SYS_DRAM_Mid"
    compiled = compile_segment(
        program, Npu(family, macs), "test", VelaSettings(system, "Dedicated_Sram_256KB")
    )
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


def per_channel_rescale_of_a_product(b):
    operands = [b.input((1, 5, 21)), b.input((1, 21, 3)), *[b.const(0, "int8")] * 2]
    return b.rescale(b.op("MATMUL", operands, shape=(1, 5, 3), dtype="int32"), "int8", [0.001, 0.002, 0.003])


def reversed_channels_of_a_convolution(b):
    return b.op("REVERSE", [convolve(b, b.input((1, 5, 6, 3)), 40)], 3)


def two_tables_in_a_chain(b):
    first = b.rescale(look_up(b, b.input((3, 5, 9), "int16")), "int16", 2.0**-7)
    return look_up(b, b.op("BITWISE_XOR", [first, b.input(first.shape, "int16")]))


def widened_maximum(b):
    pooled = b.op(
        "MAX_POOL2D", [b.input((1, 4, 4, 3))], (2, 2), (2, 2), (0,) * 4, PROPAGATE, shape=(1, 2, 2, 3)
    )
    return b.rescale(pooled, "int16", 128)


@pytest.mark.xfail(raises=AssertionError, reason="Vela 5.2.0 miscompiles it; see docs/ethos-u-model.md")
@pytest.mark.parametrize(
    "case",
    [
        mul_with_long_shift,
        per_channel_rescale_of_a_product,
        reversed_channels_of_a_convolution,
        two_tables_in_a_chain,
        widened_maximum,
    ],
)
def test_forms_that_vela_gets_wrong_for_the_u85(case):
    for seed in range(4):
        program, inputs = build(case, seed)
        assert_exact(model_of(Npu("u85", 256)).run(program, inputs), program, inputs)
