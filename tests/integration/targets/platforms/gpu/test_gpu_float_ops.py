"""Every op that a float program can hold, on PyTorch's CPU device and on the newest and oldest ONNX Runtime.

HILT_RANDOM_GRAPHS sets how many random graphs run; the default is a quick slice.
"""

import os

import numpy as np
import onnx
import pytest

from hilt.passes.base.capabilities import Capabilities
from hilt.passes.emit.onnx import OPS
from support.cuda_kernels import without_kernel
from support.float_gpus import OLDEST_ONNX_RUNTIME, ON_CPU, connect_to, with_onnxruntime
from support.graphs import model, normal, ops, run
from support.lowering import prepare
from support.random_graphs import random_graph
from support.targets import engine_of

pytest.importorskip("torch", reason="needs the torch extra")
pytestmark = pytest.mark.filterwarnings("ignore::hilt.harness.WeakCheckWarning")

FLOAT = Capabilities("gpu:cuda", "fp", format="onnx")
X, OTHER = normal(2, 6, 5, 7), normal(5, 7)
INTEGERS = {"x": (X * 20).astype(np.int32), "z": (OTHER * 5).astype(np.int32) | 1}
BOOLEANS = {"x": X > 0, "z": OTHER > 0}
CONSTANTS = {
    "axes": [1, 3],
    "low": -0.5,
    "seven": np.int32(7),
    "gamma": normal(7),
    "plane": normal(5, 7, seed=1),
    "grouped": normal(4, 3, 2, 3),
    "spread": normal(6, 4, 3, 2),
    "columns": normal(7, 3),
    "pads": [0, 1, 2, 0, 1, 0, 0, 3],
    "shape": [12, 35],
    "repeats": [1, 2, 1, 3],
    "starts": [5, 1],
    "ends": [0, 7],
    "steps": [-2, 3],
}
UNARY = "Abs Ceil Cos Elu Erf Exp Floor LeakyRelu Log LogSoftmax Neg Reciprocal Relu Round Sigmoid Sin"
UNARY += " Softmax Softplus Sqrt Tanh"
WINDOW = "strides = [2, 3], pads = [1, 0, 0, 1]"
REDUCTIONS = [f"Reduce{kind} (x, axes)" for kind in ("Max", "Mean", "Min", "Sum")]
ARITHMETIC = ("Add", "Div", "Max", "Min", "Mul", "Sub")
BINARY = [f"{op} (x, z)" for op in (*ARITHMETIC, "Equal", "Greater", "GreaterOrEqual")]
ON_FLOATS = [
    *(f"{op} (x)" for op in UNARY.split()),
    *BINARY,
    *REDUCTIONS,
    "ArgMax <axis = -2> (x)",
    f"AveragePool <kernel_shape = [3, 2], {WINDOW}> (x)",
    "Cast <to = 6> (x)",
    "Cast <to = 9> (x)",
    "Cast <to = 10> (x)",
    "Clip (x, low)",
    "Clip (x, , low)",
    "Concat <axis = -3> (x, x)",
    f"Conv <group = 2, dilations = [2, 1], {WINDOW}> (x, grouped)",
    f"ConvTranspose <output_padding = [1, 2], {WINDOW}> (x, spread)",
    "LayerNormalization (x, gamma, gamma)",
    "LayerNormalization <axis = 2> (x, plane)",
    "LpNormalization <axis = 1> (x)",
    "MatMul (x, columns)",
    "MatMul (plane, x2)",
    f"MaxPool <kernel_shape = [3, 2], {WINDOW}> (x)",
    "Pad (x, pads, low)",
    "Pow (x, z)",
    "RMSNormalization (x, gamma)",
    "RMSNormalization (x, plane)",
    "ReduceProd (x, axes)",
    "Reshape (x, shape)",
    "Slice (x, starts, ends, axes, steps)",
    "Tile (x, repeats)",
    "Transpose <perm = [2, 0, 3, 1]> (x)",
]
BITWISE = ["BitwiseAnd (x, z)", "BitwiseOr (x, z)", "BitwiseXor (x, z)", "BitwiseNot (x)"]
BYTES = {"x": (X * 40).astype(np.int8), "z": (OTHER * 40).astype(np.int8) | 1}
MOVES = ["ArgMax <axis = -2> (x)", "Pad (x, pads)", "Tile (x, repeats)"]
ON_BYTES = [*BINARY, *MOVES, "Neg (x)", "ReduceMax (x, axes)", "ReduceMin (x, axes)"]
CASES = [
    *((call, {"x": X, "z": OTHER, "x2": normal(2, 7, 3)}) for call in ON_FLOATS),
    *((call, INTEGERS) for call in [*BINARY, *REDUCTIONS, *BITWISE, *MOVES, "Clip (x, seven)"]),
    *((call, BYTES) for call in ON_BYTES),
    ("Where (c, x, z)", {"c": OTHER > 0, **BYTES}),
    ("Tile (x, repeats)", BOOLEANS),
    ("Pad (x, pads, seven)", INTEGERS),
    *((call, BOOLEANS) for call in ("And (x, z)", "Or (x, z)", "Xor (x, z)", "Not (x)")),
    *((f"Reduce{kind} (x, axes)", {"x": limit < X}) for kind, limit in (("Max", 2), ("Min", -2))),
    ("Add (x, z)", {"x": np.int64([2**40, -3]), "z": np.int64([1, 2**50])}),
    ("Gather <axis = 2> (x, z)", {"x": X, "z": np.int64([[-1, 0, 3], [4, -5, 2]])}),
    ("ReduceMean (x, axes)", {"x": (X * 20).astype(np.int64)}),
    ("Mul (x, low)", {"x": np.array(3, np.float32)}),
    ("Where (c, x, z)", {"c": OTHER > 0, "x": X, "z": OTHER}),
]


def graph_of(call, inputs):
    constants = {name: value for name, value in CONSTANTS.items() if name in call.partition("(")[2]}
    return model(f"y = {call}", inputs, **constants)


def deployed(proto, inputs):
    return onnx.load_from_string(prepare(proto, list(inputs), None, FLOAT).segment.data)


@pytest.fixture(scope="module", params=["fp32", "ort", OLDEST_ONNX_RUNTIME])
def target(request, tmp_path_factory):
    keys = ON_CPU.get(request.param) or with_onnxruntime(request.param)
    with connect_to(tmp_path_factory.mktemp("lab"), keys) as connected:
        yield connected


@pytest.mark.parametrize(("call", "inputs"), CASES, ids=[f"{c}-{i['x'].dtype}" for c, i in CASES])
def test_op(target, call, inputs):
    assert target.check(graph_of(call, inputs), *inputs.values()).sqnr_db > 100


def test_argmax_of_nan_and_infinity_is_onnx_runtimes_own(tmp_path):
    x = np.float32([[1, np.nan, 2], [np.nan, 1, 2], [2, 1, np.nan], [1, np.inf, np.inf], [-np.inf] * 3])
    proto = graph_of("ArgMax <axis = 1> (x)", {"x": x})
    with connect_to(tmp_path, ON_CPU["ort"]) as target:
        np.testing.assert_array_equal(target.run(proto, x)[0], run(proto, [x])[0])


def test_cases_and_table_cover_every_op():
    from hilt.targets.lab.remote.agent import cuda_ops

    programs = [deployed(graph_of(call, inputs), inputs.values()) for call, inputs in CASES]
    seen = {f"{n.domain}.{n.op_type}".lstrip(".") for program in programs for n in program.graph.node}
    assert seen == OPS == cuda_ops.OPS.keys()
    for program in programs:
        onnx.checker.check_model(program)


def test_cuda_provider_has_kernels_for_what_is_sent():
    engine = engine_of("gpu:onnxruntime", provider="CPU")
    lacking = set()
    for call, inputs in CASES:
        program = prepare(graph_of(call, inputs), list(inputs.values()), None, FLOAT).segment
        sent = onnx.load_from_string(engine._file(program))
        onnx.checker.check_model(sent, full_check=True)
        assert (sent.ir_version, [each.version for each in sent.opset_import]) == (8, [18]), call
        lacking |= without_kernel(sent)
    assert lacking == {(call.split()[0], "int32") for call in BITWISE}


@pytest.mark.parametrize("seed", range(int(os.environ.get("HILT_RANDOM_GRAPHS", "12"))))
def test_random_graph(target, seed):
    proto, inputs = random_graph(seed)
    assert len(target.check(proto, *inputs).compared_with) == 2


def test_rms_norm_is_fused():
    body = """squares = Mul (x, x)  mean = ReduceMean (squares, last)  padded = Add (mean, epsilon)
        root = Sqrt (padded)  unit = Div (x, root)  y = Mul (unit, gamma)"""
    program = deployed(model(body, {"x": X}, last=[-1], epsilon=1e-5, gamma=normal(7)), [X])
    assert ops(program) == {"RMSNormalization": 1}
    assert program.opset_import[0].version == 23


def test_grouped_convolution_stays_whole_and_channels_first():
    program = deployed(graph_of("Conv <group = 2> (x, grouped)", {"x": X}), [X])
    assert ops(program) == {"Conv": 1}
    assert program.opset_import[0].version == 18
