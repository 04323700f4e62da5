"""Hand-written streams, for the modes and mistakes that Vela's streams do not show."""

import struct

import numpy as np
import pytest
from ethosu.vela.ethos_u55_regs.ethos_u55_regs import cmd0, cmd1

from hilt.targets.ethosu.model import CommandStream, Memory
from hilt.targets.ethosu.npu import Npu
from hilt.targets.ethosu.payload import StreamError
from support.command_streams import STOP, assemble

U55, U65 = Npu("u55", 128), Npu("u65", 256)
AVERAGE, LRELU, SHR = 1, 5, 8

# A copy of a 3 x 5 x 2 int8 map from region 0 to region 1.
COPY = {
    **{f"{name}_PRECISION": 1 for name in ("IFM", "IFM2")},
    **{f"{name}_STRIDE_{axis}": step for name in ("IFM", "OFM") for axis, step in (("X", 2), ("Y", 10))},
    **{f"{name}_{tile}_M1": 9 for name in ("IFM", "OFM") for tile in ("WIDTH0", "HEIGHT0", "HEIGHT1")},
    "OFM_HEIGHT_M1": 2,
    "OFM_WIDTH_M1": 4,
    "OFM_DEPTH_M1": 1,
    "OFM_REGION": 1,
    "OFM_PRECISION": 0x101,
    "OFM_SCALE": 1,
    "ACTIVATION_MIN": 0xFF80,
    "ACTIVATION_MAX": 0x7F,
}


def run(stream, source=bytes(30), size=30, npu=U55):
    memory = Memory({0: np.frombuffer(source, np.uint8), 1: np.zeros(size, np.uint8)})
    CommandStream(stream, npu).run(memory)
    return memory.regions[1].view(np.int8)


def test_four_tiles():
    x = np.arange(30, dtype=np.int8).reshape(3, 5, 2)
    source = np.zeros((4, 3, 5, 2), np.int8)
    for tile, part in enumerate([x[:1, :2], x[:2, 2:], x[1:, :2], x[2:, 2:]]):
        source[3 - tile, : part.shape[0], : part.shape[1]] = part
    tiles = {"IFM_WIDTH0_M1": 1, "IFM_HEIGHT0_M1": 0, "IFM_HEIGHT1_M1": 1}
    bases = {f"IFM_BASE{tile}": 30 * (3 - tile) for tile in range(4)}
    result = run(assemble("POOL", AVERAGE, **COPY | tiles | bases), source.tobytes())
    np.testing.assert_array_equal(result, x.ravel())


@pytest.mark.parametrize(
    ("rounding", "expected"),
    [
        (0, [-2, -1, -1, 0, 1, 1, 2]),  # ties away from zero
        (1, [-1, 0, 0, 0, 0, 0, 1]),
        (2, [-1, -1, 0, 0, 1, 1, 2]),
    ],
)
def test_rounding_modes(rounding, expected):
    quarter = {"OFM_SCALE": 33 << 32 | 1 << 31, "OFM_PRECISION": 0x101 | rounding << 14}
    source = np.resize(np.int8([-6, -3, -2, 0, 2, 3, 6]), 30).tobytes()
    assert run(assemble("POOL", AVERAGE, **COPY | quarter), source)[:7].tolist() == expected


def test_a_clamp_outside_the_outputs_range_saturates():
    below = {"ACTIVATION_MIN": 0xF000, "ACTIVATION_MAX": 0xF27F}
    assert set(run(assemble("POOL", AVERAGE, **COPY | below)).tolist()) == {-128}


def test_leaky_relu():
    x = np.arange(-60, 60, 4, dtype=np.int8)
    result = run(assemble("ELEMENTWISE", LRELU, **COPY | {"OFM_SCALE": 2 << 32 | 1}), x.tobytes())
    np.testing.assert_array_equal(result, np.where(x < 0, x // 4, x))


@pytest.mark.parametrize("strided", ["SRC", "DST"])
def test_two_dimensional_dma(strided):
    x = np.arange(1, 22, dtype=np.int8)
    registers = {"DMA0_SRC_REGION": 0, "DMA0_DST_REGION": 1, "DMA0_LEN": 4, "DMA0_SIZE0": 3, "DMA0_SKIP0": 3}
    registers[f"DMA0_{strided}_REGION"] |= 1 << 9
    result = run(assemble("DMA_START", **registers), x.tobytes(), 21, U65)
    if strided == "SRC":
        np.testing.assert_array_equal(result[:12], x.reshape(3, 7)[:, :4].ravel())
    else:
        np.testing.assert_array_equal(result.reshape(3, 7), np.pad(x[:12].reshape(3, 4), ((0, 0), (0, 3))))


def test_three_dimensional_dma():
    """With the skips as Vela's U65 generator works them out from the strides."""
    x = np.arange(1, 25, dtype=np.int8).reshape(2, 3, 4)
    registers = {"DMA0_DST_REGION": 1 | 2 << 9, "DMA0_LEN": 4, "DMA0_SIZE0": 3, "DMA0_SIZE1": 2}
    skips = {"DMA0_SKIP0": 7 - 4, "DMA0_SKIP1": 5 * 7 - 3 * 4}
    result = run(assemble("DMA_START", **registers | skips), x.tobytes(), 70, U65)
    np.testing.assert_array_equal(result.reshape(2, 5, 7), np.pad(x, ((0, 0), (0, 2), (0, 3))))


@pytest.mark.parametrize(
    ("operation", "mode", "changes", "reason"),
    [
        ("POOL", 3, {}, "pooling mode 3"),
        ("ELEMENTWISE", 10, {}, "elementwise mode 10"),
        ("POOL", AVERAGE, {"IFM_BASE0": 1}, "reads bytes 1 to 30 of region 0, which has 30 bytes"),
        ("POOL", AVERAGE, {"OFM_STRIDE_Y": 2**32 - 10}, "writes bytes -20 to 9 of region 1"),
        ("POOL", AVERAGE, {"OFM_REGION": 0}, "read-only"),
        ("POOL", AVERAGE, {"IFM_REGION": 5}, "region 5, which the program does not have"),
        ("POOL", AVERAGE, {"ACTIVATION": 3}, "built-in tanh for int16 results, not int8"),
        ("POOL", AVERAGE, {"ACTIVATION": 9}, "unknown function 9"),
        ("POOL", AVERAGE, {"ACTIVATION": 17}, "table that no DMA has loaded"),
        ("POOL", AVERAGE, {"IFM_PRECISION": 0x81}, "unknown layout 2"),
        ("POOL", AVERAGE, {"IFM_PRECISION": 0x0D}, "int64"),
        ("POOL", AVERAGE, {"OFM_PRECISION": 0xC101}, "rounding mode 3"),
        ("POOL", AVERAGE, {"IFM_UPSCALE": 3}, "unknown mode 3"),
        ("POOL", AVERAGE, {"ACC_FORMAT": 2}, "accumulator format 2"),
        ("POOL", AVERAGE, {"OFM_HEIGHT_M1": 65535, "OFM_WIDTH_M1": 65535}, "limit"),
        ("ELEMENTWISE", SHR, {"IFM2_BROADCAST": 0x80, "IFM2_SCALAR": 99}, "shifts by 99"),
        ("CONV", 0, {}, "WEIGHT_LENGTH is 0"),
        ("CONV", 0, {"PARALLEL_MODE": 1}, "two cores"),
        ("DMA_START", 0, {"DMA0_DST_REGION": 0x201, "DMA0_LEN": 4}, "no 2-dimensional DMA"),
        ("DMA_START", 0, {"DMA0_DST_REGION": 0x103, "DMA0_DST": 24570, "DMA0_LEN": 16}, "own memory"),
    ],
)
def test_fault_names_command_offset_and_cause(operation, mode, changes, reason):
    stream = assemble(operation, mode, **COPY | changes)
    with pytest.raises(StreamError, match=f"NPU_OP_{operation} at offset {len(stream) - 8} .*{reason}"):
        run(stream)


def test_unknown_command():
    with pytest.raises(StreamError, match="unknown command 0x0004 at offset 4"):
        run(struct.pack("<II", 0x12, 0x04) + STOP)


def test_every_truncation_is_an_error():
    stream = assemble("POOL", AVERAGE, **COPY)
    for length in range(len(stream)):
        with pytest.raises(StreamError, match=r"truncated: it ends at offset \d+"):
            run(stream[:length])


def test_random_registers_give_a_result_or_a_stream_error():
    rng = np.random.default_rng(0)
    names = [code.name.removeprefix("NPU_SET_") for code in (*cmd0, *cmd1) if "_SET_" in code.name]
    failures = 0
    for _ in range(1500):
        changes = {name: int(rng.integers(1 << rng.integers(1, 10))) for name in rng.choice(names, 5)}
        operation, modes = [("POOL", 3), ("ELEMENTWISE", 10), ("DMA_START", 1)][rng.integers(3)]
        try:
            run(assemble(operation, rng.integers(modes), **COPY | changes), rng.bytes(999), 999, U65)
        except StreamError:
            failures += 1
    assert 100 < failures < 1400


@pytest.mark.parametrize(("stride_x", "stride_y"), [(2, 10), (3, 15), (2, 12), (6, 2), (1, 3)])
def test_a_memory_that_is_used_again_marks_just_what_each_run_writes(stride_x, stride_y):
    memory = Memory({0: np.arange(30, dtype=np.uint8), 1: np.zeros(50, np.uint8)})
    stream = CommandStream(
        assemble("POOL", AVERAGE, **COPY | {"OFM_STRIDE_X": stride_x, "OFM_STRIDE_Y": stride_y}), U55
    )
    places = {y * stride_y + x * stride_x + c for y in range(3) for x in range(5) for c in range(2)}
    for _ in range(2):
        memory.fill(1, 0xA5)
        assert not memory.written[1].any()
        stream.run(memory)
        assert (
            set(np.flatnonzero(memory.written[1])) == set(np.flatnonzero(memory.regions[1] != 0xA5)) == places
        )


@pytest.mark.parametrize("multiplier", [2**31 + 1, 2**31 + 2**24, 2**31 - 2**24])
def test_a_scale_near_one_is_a_copy_only_if_no_value_changes(multiplier):
    values = np.linspace(-128, 127, 30).astype(np.int8)
    result = run(assemble("POOL", AVERAGE, **COPY | {"OFM_SCALE": 31 << 32 | multiplier}), values.tobytes())
    assert result.tolist() == np.clip(np.floor(values * (multiplier / 2**31) + 0.5), -128, 127).tolist()
