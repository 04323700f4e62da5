"""The Ethos-U engine as a whole: ports, refusals, and damage that must not go unseen."""

import struct
from dataclasses import replace

import numpy as np
import pytest
from ethosu.vela.tflite.Model import Model
from tosa_tools import tosa_serializer as ts

from hilt.passes.base.errors import ConfigError, ToolError, UnsupportedModel
from hilt.passes.base.worker import run_isolated, stop_worker
from hilt.passes.frontends.load import load
from hilt.targets.ethosu.model import read_commands
from hilt.targets.ethosu.model_engine import run_compiled
from hilt.targets.ethosu.npu import Npu
from hilt.targets.ethosu.payload import StreamError, parse_payload
from hilt.targets.ethosu.vela.compiler import compile_segment
from hilt.targets.ethosu.vela.settings import VelaSettings
from support.targets import model_of
from support.tosa_builder import PROPAGATE, Builder, Value
from support.tosa_cases import convolve, weighted

NPU = Npu("u55", 128)
ENGINE = model_of(NPU)


def refusals_of(program, inputs=()):
    with pytest.raises(UnsupportedModel, match=f"{ENGINE.name} cannot run") as caught:
        ENGINE.run(program, inputs)
    return caught.value.refusals


def without_operation(compiled, index):
    """With an operation replaced by a wait."""
    stream = parse_payload(compiled.payload).stream
    pools = [
        command.offset for command in read_commands(stream, compiled.npu) if command.name == "NPU_OP_POOL"
    ]
    at = len(compiled.payload) - len(stream) + pools[index]
    return replace(compiled, payload=compiled.payload[:at] + b"\x12\0\0\0" + compiled.payload[at + 4 :])


def test_ports_keep_their_order():
    b = Builder()
    first, _unused, third, fourth = (b.input((2, 3, 5)) for _ in range(4))
    low, high = b.clamp(third, -128, 0), b.clamp(first, 0, 127)
    constant = b.const([1, -2, 300], "int16")
    program = b.segment(high, fourth, low, high, constant, b.reshape(third, (30,)), first)
    execution = ENGINE.run(program, b.arrays)

    a, _, c, d = b.arrays
    expected = [a.clip(0), d, c.clip(max=0), a.clip(0), np.int16([1, -2, 300]), c.ravel(), a]
    for output, wanted in zip(execution.outputs, expected, strict=True):
        np.testing.assert_array_equal(output, wanted, strict=True)
    assert not execution.unwritten


@pytest.mark.parametrize("first_value", [None, np.full((2, 5), 7, np.int32)], ids=["unset", "set"])
def test_tosa_variable_is_refused(first_value):
    b = Builder()
    b._block.addTensor("total", (2, 5), ts.DType.INT32, first_value, variable=True, variable_name="total")
    total = Value("total", (2, 5), "int32")
    y = b.op("ADD", [b.op("IDENTITY", [total]), b.input((2, 5), "int32", -99, 99)])
    b._operator("IDENTITY", [y], total)
    (refusal,) = refusals_of(b.segment(y), b.arrays)
    assert (refusal.op, refusal.node) == ("variable", "total")


def test_one_input_as_both_operands_and_scalars():
    b = Builder()
    x = b.input((), "int32", -1000, 1000)
    execution = ENGINE.run(b.segment(b.op("ADD", [x, x])), b.arrays)
    np.testing.assert_array_equal(execution.outputs[0], 2 * b.arrays[0], strict=True)


def test_second_run_reuses_the_compilation_but_not_the_data():
    b = Builder()
    program = b.segment(b.clamp(b.input((7, 9)), -5, 90))
    assert compile_segment(program, NPU, ENGINE.name) is compile_segment(replace(program), NPU, ENGINE.name)
    for _ in range(2):
        x = b.random((9, 7), "int8").T
        np.testing.assert_array_equal(ENGINE.run(program, [x]).outputs[0], x.clip(-5, 90))


def test_metrics():
    b = Builder()
    x = b.input((1, 20, 30, 40))
    y = weighted(b, "CONV2D", x, (50, 1, 1, 40), 40, ((0,) * 4, (1, 1), (1, 1)), (1, 20, 30, 50), "int8")
    metrics = ENGINE.run(b.segment(y), b.arrays).metrics
    assert metrics["estimated_cycles"] >= 20 * 30 * 40 * 50 / NPU.macs
    assert metrics["sram_bytes"] >= 20 * 30 * (40 + 50)
    assert metrics["flash_bytes"] >= 40 * 50


def test_refusal_names_each_node_and_no_other():
    b = Builder()
    x = convolve(b, b.input((1, 6, 7, 3), "int16"), 4, dtype="int8")
    x = b.op("BITWISE_AND", [x, x], node="block.0/mask")
    x = b.op("BITWISE_NOT", [b.reshape(b.clamp(x, 0, 9), x.shape[::-1])], node="flip#a")
    x = b.op("CAST", [x], dtype="int32")
    refusals = refusals_of(b.segment(b.op("REDUCE_MAX", [x], 3, PROPAGATE, node="peak")))
    named = [(refusal.op, refusal.node) for refusal in refusals]
    assert named == [("BITWISE_AND", "block.0/mask"), ("BITWISE_NOT", "flip#a"), ("REDUCE_MAX", "peak")]
    assert all("could not run on NPU" in refusal.reason for refusal in refusals)


def missing_op_graph(b, op):
    def flags():
        return b.op("CAST", [b.input((2, 3, 5))], dtype="bool", node="setup")

    numbers = [b.input((2, 3, 5), "int32") for _ in range(2)]
    if op == "GATHER":
        return b.op(op, [numbers[0], b.input((2, 3), "int32")])
    if op == "SCATTER":
        return b.op(op, [numbers[0], b.input((2, 3), "int32"), numbers[1]])
    if op == "SELECT":
        return b.op(op, [flags(), *numbers], dtype="int32")
    if op in ("EQUAL", "GREATER", "GREATER_EQUAL"):
        return b.op(op, numbers, dtype="bool")
    if op.startswith("REDUCE"):
        return b.op(op, [flags()], 2, shape=(2, 3, 1))
    operands = [flags(), flags()] if op.startswith("LOGICAL") and "SHIFT" not in op else numbers
    return b.op(op, operands[:1] if op.endswith("NOT") else operands)


@pytest.mark.parametrize("op", sorted(ENGINE.capabilities.missing_ops - {"COND_IF", "CUSTOM", "WHILE_LOOP"}))
def test_vela_refuses_the_missing_ops(op):
    b = Builder()
    assert op in {refusal.op for refusal in refusals_of(b.segment(missing_op_graph(b, op)))}


def test_missing_ops_are_tosa_names():
    assert ENGINE.capabilities.missing_ops <= set(ts.Op.__members__)


def test_tflite_operators_left_on_the_cpu(test_data):
    data = (test_data / "models" / "hello_world_float" / "model.tflite").read_bytes()
    program = load(test_data / "models" / "hello_world_int8" / "model.tflite").segment
    refusals = refusals_of(replace(program, data=data))
    assert [refusal.op for refusal in refusals] == ["FULLY_CONNECTED"] * 3
    assert refusals[-1].node == "StatefulPartitionedCall:0"
    assert all("Float32" in refusal.reason for refusal in refusals)


def test_output_of_another_size_names_the_compiler():
    b = Builder()
    program = b.segment(b.clamp(b.input((7, 9)), 0, 9))
    program = replace(program, outputs=(replace(program.outputs[0], shape=(7, 8)),))
    with pytest.raises(ToolError, match=r"Vela 5\.\d+\.\d+ gave output .* 63 bytes instead of 56"):
        ENGINE.run(program, b.arrays)


def test_unknown_memory_mode():
    b = Builder()
    program = b.segment(b.clamp(b.input((7, 9)), 0, 9))
    with pytest.raises(ConfigError, match=r"Section Memory_Mode.Big not found.*--list-configs"):
        compile_segment(program, NPU, "test", VelaSettings("Ethos_U55_High_End_Embedded", "Big"))


def test_unwritten_output_is_seen_where_it_overlaps_the_input():
    b = Builder()
    program = b.segment(b.clamp(b.input((7, 9), "int16"), -30000, 30000))
    compiled = compile_segment(program, NPU, "test")
    assert compiled.inputs == compiled.outputs
    assert run_compiled(without_operation(compiled, 0), program, b.arrays).unwritten == {0: 63}


def test_partly_written_output():
    b = Builder()
    program = b.segment(b.op("CONCAT", [b.input((3, 5)), b.input((3, 5))], 1, shape=(3, 10)))
    execution = run_compiled(without_operation(compile_segment(program, NPU, "test"), 1), program, b.arrays)
    assert execution.unwritten == {0: 15}
    assert np.count_nonzero(execution.outputs[0].view(np.uint8) == 0xA5) >= 15


def test_damaged_constants_change_the_result_or_fail_one_run():
    b = Builder(3)
    x = b.input((1, 5, 6, 32))
    y = weighted(b, "CONV2D", x, (16, 1, 1, 32), 32, ((0,) * 4, (1, 1), (1, 1)), (1, 5, 6, 16), "int8")
    program = b.segment(y)
    compiled = compile_segment(program, NPU, "test")
    (good,) = run_compiled(compiled, program, b.arrays).outputs

    flipped = bytearray(compiled.constants)
    flipped[len(flipped) // 2] ^= 0x55
    (bad,) = run_compiled(replace(compiled, constants=bytes(flipped)), program, b.arrays).outputs
    assert (bad != good).any()

    with pytest.raises(StreamError, match=r"offset \d+ .* of region 0"):
        run_compiled(replace(compiled, constants=compiled.constants[:-32]), program, b.arrays)
    with pytest.raises(ToolError, match="weight"):
        run_compiled(replace(compiled, constants=bytes(len(flipped))), program, b.arrays)
    np.testing.assert_array_equal(run_compiled(compiled, program, b.arrays).outputs[0], good)


def test_softmax_in_which_one_class_takes_all(test_data):
    """Its intermediate values reach the top of the 32-bit range."""
    runtime = pytest.importorskip("tflite_micro.python.tflite_micro.runtime")
    program = load(test_data / "models" / "mlperf_kws_int8" / "model.tflite").segment
    data = bytearray(program.data)
    graph = Model.GetRootAs(data).Subgraphs(0)
    options = graph.Operators(graph.OperatorsLength() - 1).BuiltinOptions()
    struct.pack_into("<f", data, options.Pos + options.Offset(4), 8.0)  # the softmax's beta
    program = replace(program, data=bytes(data))

    x = Builder().random(program.inputs[0].shape, "int8")
    interpreter = runtime.Interpreter.from_bytes(program.data)
    interpreter.set_input(x, 0)
    interpreter.invoke()
    assert sorted(interpreter.get_output(0).ravel())[-2:] == [-128, 127]
    np.testing.assert_array_equal(ENGINE.run(program, [x]).outputs[0], interpreter.get_output(0))


def test_a_program_is_sent_to_each_worker_once(monkeypatch):
    b = Builder()
    program, sent = b.segment(b.clamp(b.input((7, 9)), 0, 9)), []
    compiled = replace(compile_segment(program, NPU, "test"))

    def noting(function, token, given, *rest, tool):
        sent.extend([given] * bool(given))
        return run_isolated(function, token, given, *rest, tool=tool)

    monkeypatch.setattr("hilt.targets.ethosu.model_engine.run_isolated", noting)
    for run in range(4):
        if run == 2:
            stop_worker()
        x = np.roll(b.arrays[0], run)
        np.testing.assert_array_equal(run_compiled(compiled, program, [x]).outputs[0], x.clip(0, 9))
    assert len(sent) == 2
