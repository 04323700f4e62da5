"""What the NPU works out by itself, against TFLite Micro. Nothing may differ."""

import numpy as np
import pytest

from hilt.passes.frontends.load import load
from hilt.targets.ethosu.model import read_commands
from hilt.targets.ethosu.model_engine import run_compiled
from hilt.targets.ethosu.npu import Npu
from hilt.targets.ethosu.payload import parse_payload
from hilt.targets.ethosu.vela.compiler import compile_segment
from hilt.targets.formats.tflite import reference as references
from support.integer_tflite import activation, padded_average

pytest.importorskip("tflite_micro", reason="needs the tflite extra")

U85 = Npu("u85", 256)
EVERY_INPUT = np.arange(-(2**15), 2**15).astype(np.int16).reshape(1, 64, 128, 8)
SCALES = [2**-8, 2**-11, 2**-12, 2**-13, 2**-15, 1 / 0x3000, 1e-5, 3.3e-4, 0.013, 0.7]


@pytest.mark.parametrize("npu", [Npu("u55", 128), Npu("u65", 512), U85], ids=lambda npu: npu.name)
@pytest.mark.parametrize(("op", "functions"), [("TANH", (3, 10)), ("LOGISTIC", (4, 11))])
def test_built_in_activation_of_every_input(tmp_path, npu, op, functions):
    function = functions[npu == U85]
    for scale in SCALES:
        program = load(activation(tmp_path / f"{scale}.tflite", op, scale, EVERY_INPUT.shape)).segment
        compiled = compile_segment(program, npu, "test")
        commands = read_commands(parse_payload(compiled.payload).stream, compiled.npu)
        assert function in [command.value for command in commands if command.name == "NPU_SET_ACTIVATION"]
        (output,) = run_compiled(compiled, program, [EVERY_INPUT]).outputs
        (expected,) = references.TFLITE_MICRO.run(program, [EVERY_INPUT])
        np.testing.assert_array_equal(output, expected, err_msg=f"scale {scale}", strict=True)


@pytest.mark.parametrize("dtype", ["int8", "int16"])
@pytest.mark.parametrize("kernel", [(2, 3), (4, 2), (5, 7), (8, 8)], ids=str)
@pytest.mark.parametrize("npu", [Npu("u55", 128), U85], ids=lambda npu: npu.name)
def test_padded_average(tmp_path, npu, dtype, kernel):
    limits = np.iinfo(dtype)
    x = np.random.default_rng(0).integers(limits.min, limits.max, (1, 9, 11, 37), dtype, endpoint=True)
    program = load(padded_average(tmp_path / "pool.tflite", dtype, kernel, x.shape)).segment
    (output,) = run_compiled(compile_segment(program, npu, "test"), program, [x]).outputs
    np.testing.assert_array_equal(output, references.TFLITE_MICRO.run(program, [x])[0], strict=True)
