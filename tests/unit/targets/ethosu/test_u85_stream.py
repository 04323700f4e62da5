"""Hand-written U85 streams, for the modes and mistakes that Vela's streams do not show."""

import re
import subprocess
import sys

import numpy as np
import pytest

from hilt.passes.frontends.tflite.model import read_model
from hilt.targets.ethosu.model import CommandStream, Memory, read_commands
from hilt.targets.ethosu.model import stream as streams
from hilt.targets.ethosu.model.u85.opcodes import NAMES
from hilt.targets.ethosu.npu import Npu
from hilt.targets.ethosu.payload import StreamError, parse_payload
from support.command_streams import STOP, u85_command, u85_operation
from support.tosa_builder import Builder
from support.tosa_cases_u85 import U85_CASES

U85 = Npu("u85", 256)
SUM, NONE, ARGMAX_Y = 3, 4, 7
ADD, SHR, DIV = 1, 8, 11
CHAINED, NOWHERE = 2 << 14, 3 << 14
MAPS = ("IFM", "IFM2", "OFM")

# A copy of a 3 x 5 x 2 int8 map from region 0 to region 1.
COPY = {
    **{f"{name}_PRECISION": 1 for name in MAPS},
    **{f"{name}_STRIDE_{axis}": step for name in MAPS for axis, step in (("X", 2), ("Y", 10))},
    **{f"{name}_{tile}_M1": 9 for name in MAPS for tile in ("WIDTH0", "HEIGHT0", "HEIGHT1")},
    **{f"OFM_BLK_{axis}_M1": 15 for axis in ("HEIGHT", "WIDTH", "DEPTH")},
    **{f"{name}_SCALE": 1 for name in MAPS},
    "OFM_HEIGHT_M1": 2,
    "OFM_WIDTH_M1": 4,
    "OFM_DEPTH_M1": 1,
    "OFM_REGION": 1,
    "OFM_PRECISION": 0x101,
    "ACTIVATION_MIN": 0xFF80,
    "ACTIVATION_MAX": 0x7F,
    "ACC_FORMAT": 0x100,
}
X = np.arange(-15, 15, dtype=np.int8).reshape(3, 5, 2)


def operation(name, mode=0, **changes):
    return u85_operation(name, mode, **COPY | changes)


def run(stream, source=X, size=30):
    memory = Memory({0: np.frombuffer(bytes(source), np.uint8), 1: np.zeros(size, np.uint8)})
    CommandStream(stream + STOP, U85).run(memory)
    return memory.regions[1].view(np.int8)


def test_commands_have_the_names_that_vela_gives_them(tmp_path):
    b = Builder()
    outputs = [U85_CASES[name](b) for name in ("resize", "gather", "sparse_weights", "compare_and_select")]
    (tmp_path / "m.tosa").write_bytes(b.segment(*outputs, *U85_CASES["if_else"](b)).data)
    command = [sys.executable, "-m", "ethosu.vela", "m.tosa", "--accelerator-config=ethos-u85-1024"]
    command += ["--verbose-register-command-stream"]
    printed = subprocess.run(
        command, cwd=tmp_path, capture_output=True, text=True, timeout=60, check=True
    ).stdout
    graph = read_model(path := tmp_path / "output" / "m_vela.tflite", path.read_bytes()).main
    stream = parse_payload(bytes(graph.tensors[graph.operators[0].inputs[0]].data)).stream
    ours = [each.name for each in read_commands(stream, U85)]
    assert [*ours, "NPU_OP_STOP"] == re.findall(r" (NPU_(?:SET|OP)_\w+)", printed)
    assert len(set(ours)) > 0.85 * len(NAMES)


@pytest.mark.parametrize(
    ("mode", "expected"),
    [
        (0, [-2, -1, -1, 0, 1, 1, 2]),
        (1, [-1, -1, 0, 0, 1, 1, 2]),
        (2, [-1, 0, 0, 0, 1, 1, 2]),
        (3, [-2, -1, -1, 0, 1, 1, 2]),
        (4, [-1, 0, 0, 0, 0, 0, 1]),
        (5, [-2, -1, -1, 0, 0, 0, 1]),
    ],
)
def test_rounding_modes(mode, expected):
    quarter = mode << 45 | 32 << 32 | 1 << 30
    source = np.resize(np.int8([-6, -3, -2, 0, 2, 3, 6]), 30)
    assert run(operation("POOL", SUM, OFM_SCALE=quarter), source)[:7].tolist() == expected


def test_the_double_round_offset_moves_the_first_rounding():
    """3/8 is 3/4 of a half, which rounds to a half, and that to 1."""
    source, eighth = np.full(30, 3, np.int8), 3 << 32 | 1
    assert [run(operation("POOL", SUM, OFM_SCALE=d << 38 | eighth), source)[0] for d in (0, 29)] == [0, 1]


def test_without_the_clamp_a_result_wraps():
    for activation, expected in ((0, np.clip(20 * X.astype(int), -128, 127)), (1 << 12, 20 * X)):
        result = run(operation("POOL", SUM, OFM_SCALE=20, ACTIVATION=activation))
        np.testing.assert_array_equal(result, expected.ravel())


def test_accumulators_wrap_at_32_bits():
    one = {"OFM_HEIGHT_M1": 0, "OFM_WIDTH_M1": 0, "OFM_DEPTH_M1": 0, "IFM_DEPTH_M1": 1, "IFM_PRECISION": 9}
    result = run(operation("POOL", 2, OFM_PRECISION=0x107, **one), np.int32([2**31 - 1, 3]), 8)
    assert result.view(np.int64).tolist() == [2 - 2**31]


def test_argmax_down_the_rows():
    x = np.random.default_rng(0).integers(-128, -120, (3, 5, 2), np.int8)
    form = {"OFM_HEIGHT_M1": 0, "KERNEL_HEIGHT_M1": 2, "OFM_SCALE": 5 << 45 | 16 << 32 | 1}
    np.testing.assert_array_equal(run(operation("POOL", ARGMAX_Y, **form), x)[:10], x.argmax(0).ravel())


def test_a_chain_holds_its_type_and_zero_point_in_any_shape():
    first = operation(
        "POOL", SUM, OFM_PRECISION=0x101 | CHAINED, OFM_REGION=2, OFM_SCALE=20, OFM_ZERO_POINT=9
    )
    row = {"OFM_HEIGHT_M1": 0, "OFM_WIDTH_M1": 0, "OFM_DEPTH_M1": 29, "OFM_ZERO_POINT": 0}
    reads = {"IFM_PRECISION": 1 | CHAINED, "IFM_REGION": 2, "IFM_ZERO_POINT": 9, "IFM2_SCALE": 0}
    result = run(first + operation("ELEMENTWISE", ADD, **row, **reads))
    held = np.clip(20 * X.astype(int) + 9, -128, 127)
    np.testing.assert_array_equal(result, np.clip(held - 9, -128, 127).ravel())


def test_accumulators_go_on_from_step_to_step_but_not_from_run_to_run():
    keeps, goes_on = operation("POOL", SUM, ACC_FORMAT=0x140), operation("POOL", SUM, ACC_FORMAT=0x110)
    np.testing.assert_array_equal(run(keeps + goes_on), 2 * X.ravel())
    with pytest.raises(StreamError, match="the step before left none"):
        run(keeps + goes_on + goes_on)


DMA = {"DMA0_DST_REGION": 1, "DMA0_LEN": 2, "DMA0_SIZE0": 3, "DMA0_SRC_STRIDE0": 2, "DMA0_DST_STRIDE0": 2}
INDEXED = DMA | {"DMA0_IDX": 30, "DMA0_IDX_MAX": 4}


def test_three_dimensional_dma():
    planes = {"DMA0_SRC_REGION": 2 << 9, "DMA0_SIZE1": 2, "DMA0_SRC_STRIDE1": 10, "DMA0_DST_STRIDE1": 6}
    np.testing.assert_array_equal(run(u85_operation("DMA_START", **DMA | planes))[:12], X[:2, :3].ravel())


@pytest.mark.parametrize("outside", [-1, 5])
def test_an_index_out_of_range_moves_nothing(outside):
    source = X.tobytes() + np.int32([4, outside, 1]).tobytes()
    gathered = run(u85_operation("DMA_START", **INDEXED, DMA0_SRC_REGION=1 << 9 | 1 << 11), source)
    assert gathered[:6].tolist() == [*X[0, 4], 0, 0, *X[0, 1]]
    scatter = INDEXED | {"DMA0_SRC_REGION": 1 << 9, "DMA0_DST_REGION": 1 | 1 << 11}
    assert run(u85_operation("DMA_START", **scatter), source)[:12].tolist() == [
        0,
        0,
        *X[0, 2],
        0,
        0,
        0,
        0,
        *X[0, 0],
        0,
        0,
    ]


def test_int64_indices_are_planes_of_one_row():
    planes = {"DMA0_SIZE0": 1, "DMA0_SIZE1": 3, "DMA0_IDX_SKIP1": 4, "DMA0_DST_STRIDE1": 2}
    stream = u85_operation("DMA_START", **INDEXED | planes, DMA0_SRC_REGION=2 << 9 | 1 << 11)
    result = run(stream, X.tobytes() + np.int64([4, 0, 3]).tobytes())
    np.testing.assert_array_equal(result[:6], X[0, [4, 0, 3]].ravel())


def test_registers_keep_their_values_across_a_branch():
    """Both ways lead to one operation, each with a scale of its own."""
    test = operation(
        "POOL", SUM, OFM_HEIGHT_M1=0, OFM_WIDTH_M1=0, OFM_DEPTH_M1=0, OFM_PRECISION=0x101 | NOWHERE
    )
    start = test + operation("IRQ", OFM_SCALE=2)
    stream = start + u85_command("OP_BRANCH", 1 << 32 | len(start) + 16) + u85_command("SET_OFM_SCALE", 3)
    decoded = CommandStream(stream + u85_command("OP_POOL", SUM) + STOP, U85)
    for first, factor in ((1, 2), (4, 3), (7, 2)):
        memory = Memory({0: np.full(30, first, np.uint8), 1: np.zeros(30, np.uint8)})
        decoded.run(memory)
        assert set(memory.regions[1]) == {first * factor}


def test_a_loop_without_end_is_an_error(monkeypatch):
    monkeypatch.setattr(streams, "MOST_BRANCHES", 50)
    with pytest.raises(StreamError, match=r"NPU_OP_BRANCH at offset 4 .* after 50 branches"):
        run(u85_command("OP_IRQ") + u85_command("OP_BRANCH", 0))


@pytest.mark.parametrize(
    ("name", "mode", "changes", "reason"),
    [
        ("BRANCH", 6, {}, "its target, 6, is no word"),
        ("BRANCH", 4000, {}, "its target, 4000, is no word"),
        ("CONV", 0, {}, "WEIGHT_LENGTH is 0"),
        ("CONV", 0, {"ACC_FORMAT": 0x500}, "micro-block 5, which the ethos-u85-256 lacks"),
        ("CONV", 0, {"WEIGHT_FORMAT": 1, "WEIGHT_LENGTH": 16}, "too few for a header"),
        ("CONV", 0, {"IFM_PRECISION": 9}, "int32 data"),
        ("CONV", 1, {"KERNEL_WIDTH_M1": 1}, "need a kernel of 1 by 1"),
        ("DEPTHWISE", 0, {"WEIGHT_FORMAT": 16}, "neither fast nor sparse"),
        ("DMA_START", 0, {"DMA0_SRC_REGION": 3 << 9}, "no 4-dimensional DMA"),
        ("DMA_START", 0, {"DMA0_DST_REGION": 0x103, "DMA0_DST": 2040, "DMA0_LEN": 16}, "own memory"),
        (
            "DMA_START",
            0,
            {"DMA0_SRC_REGION": 1 << 11, "DMA0_DST_REGION": 1 << 11, "DMA0_LEN": 1},
            "both gathers",
        ),
        ("ELEMENTWISE", 12, {}, "elementwise mode 12"),
        ("ELEMENTWISE", DIV, {}, "divides by zero"),
        ("ELEMENTWISE", SHR, {}, "shifts by -15"),
        ("ELEMENTWISE", ADD, {"IFM2_BROADCAST": 8}, "does not fit its storage"),
        ("ELEMENTWISE", ADD, {"IFM_PRECISION": 1 | CHAINED}, "no operation of that chain wrote"),
        ("ELEMENTWISE", ADD, {"IFM_PRECISION": 1 | CHAINED, "IFM_REGION": 3}, "buffer 3 of a chain"),
        ("POOL", 8, {}, "pooling mode 8"),
        ("POOL", SUM, {"ACTIVATION": 2}, "unknown function 2"),
        ("POOL", SUM, {"ACTIVATION": 4}, "table that no DMA has loaded"),
        ("POOL", SUM, {"ACC_FORMAT": 2}, "unknown format 2"),
        ("POOL", SUM, {"ACC_FORMAT": 0x140, "OFM_BLK_WIDTH_M1": 3}, "hold one block"),
        ("POOL", SUM, {"IFM_PRECISION": 1 | 1 << 14}, "three tiles"),
        ("POOL", SUM, {"IFM_PRECISION": 1 | CHAINED}, "not in memory"),
        ("POOL", SUM, {"KERNEL_STRIDE": 32}, "4 by 4"),
        ("POOL", SUM, {"OFM_PRECISION": 1}, "scale stream has 0 bytes"),
        ("POOL", SUM, {"OFM_PRECISION": 0x101 | 4 << 11}, "unknown transpose 4"),
        ("POOL", SUM, {"OFM_PRECISION": 0x101 | 1 << 9 | 1 << 11}, "only one of these"),
        ("POOL", SUM, {"OFM_SCALE": 6 << 45}, "rounding mode 6"),
        ("POOL", SUM, {"OFM_HEIGHT_M1": 65535, "OFM_WIDTH_M1": 65535}, "limit"),
        ("POOL", NONE, {"ACC_FORMAT": 0x120}, "cannot start from int8"),
        ("POOL", 1, {"OFM_SCALE": 3}, "average pool with a scale"),
        ("RESIZE", 3, {}, "resize mode 3"),
    ],
)
def test_fault_names_command_offset_and_cause(name, mode, changes, reason):
    stream = operation(name, mode, **changes)
    offset = len(stream) - len(u85_command(f"OP_{name}"))
    with pytest.raises(StreamError, match=f"NPU_OP_{name} at offset {offset} .*{reason}"):
        run(stream)


def test_a_register_of_the_u55_is_unknown():
    with pytest.raises(StreamError, match="unknown command 0x010d at offset 4"):
        run(u85_command("OP_IRQ") + bytes([0x0D, 1, 0, 0]))


def test_random_registers_give_a_result_or_a_stream_error():
    rng = np.random.default_rng(0)
    names = [name.removeprefix("NPU_SET_") for name in NAMES.values() if "_SET_" in name]
    # Only fast weights, since Vela's decoder of the others can end the process.
    weights = {"WEIGHT_FORMAT": 1, "WEIGHT_LENGTH": 3000}
    operations = [("POOL", 8), ("ELEMENTWISE", 43), ("RESIZE", 3), ("DMA_START", 1), ("CONV", 2)]
    failures = 0
    for _ in range(1500):
        changes = {name: int(rng.integers(1 << rng.integers(1, 12))) for name in rng.choice(names, 5)}
        name, modes = operations[rng.integers(len(operations))]
        try:
            run(operation(name, int(rng.integers(modes)), **DMA | changes | weights), rng.bytes(4000), 999)
        except StreamError:
            failures += 1
    assert 100 < failures < 1200
