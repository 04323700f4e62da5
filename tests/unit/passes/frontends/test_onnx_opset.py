from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
import pytest

from hilt.passes.base.errors import UnsupportedModel
from hilt.passes.frontends.load import load
from hilt.passes.frontends.made_up import random_inputs
from hilt.passes.graph.helpers import OPSET
from hilt.passes.graph.provenance import source_of
from support.onnx_files import parse

BACKEND = Path(onnx.__file__).parent / "backend/test/data"


def run_converted(source, inputs):
    proto = ir.to_proto(source.import_graph(inputs))
    assert proto.opset_import[0].version == OPSET
    return load(proto).run(inputs)


def assert_same(actual, expected):
    for got, wanted in zip(actual, expected, strict=True):
        np.testing.assert_allclose(got, wanted, rtol=1e-3, atol=1e-6, strict=True)


def old(body, opset, outputs="float y"):
    proto = parse(f"g (float[2,4,5,7] x) => ({outputs}) {{ {body} }}", opset)
    for output in proto.graph.output:
        output.type.tensor_type.ClearField("shape")
    return proto


@pytest.mark.parametrize("case", sorted(BACKEND.glob("pytorch-*/test_*")), ids=lambda path: path.name)
def test_opset_6_models_give_their_shipped_outputs(case):
    inputs, expected = (
        [onnx.numpy_helper.to_array(onnx.load_tensor(path)) for path in sorted(case.glob(f"*_0/{role}_*.pb"))]
        for role in ("input", "output")
    )
    source = load(case / "model.onnx")
    assert_same(run_converted(source, inputs), expected)
    assert_same(source.run(inputs), expected)


def scales(values):
    return f"s = Constant<value = float[4] {{{values}}}>()"


@pytest.mark.parametrize(
    ("opset", "body"),
    [
        (7, 'y = Upsample<scales = [1.0, 1.0, 2.0, 1.5], mode = "linear">(x)'),
        (9, f"{scales('1, 1, 3, 1.5')} y = Upsample(x, s)"),
        (10, f"{scales('1, 1, 3, 1.5')} y = Resize(x, s)"),
        (10, f"{scales('1, 1, 0.6, 0.75')} y = Resize(x, s)"),
        (10, f"{scales('1, 1, 0.6, 2.5')} y = Resize(x, s)"),
        (10, f"{scales('1, 1, 0.6, 2.5')} t = Abs(s) y = Resize(x, t)"),
        (10, f'{scales("1, 1, 0.6, 2")} y = Resize<mode = "linear">(x, s)'),
        (
            11,
            "e = Constant<value = float[0] {}>() n = Constant<value = int64[4] {2,4,3,9}>() "
            "y = Resize(x,e,e,n)",
        ),
        (9, "y = Slice<starts = [1, -3], ends = [3, 99], axes = [1, 3]>(x)"),
        (9, "y, i = TopK<k = 2, axis = 1>(x)"),
        (9, "y, mask = Dropout<ratio = 0.3>(x)"),
        (9, "i = ArgMax<axis = 1>(x) u = ReduceMin<axes = [1]>(x) y = Scatter<axis = 1>(x, i, u)"),
        (10, "y = Clip<max = 0.5>(x)"),
        (10, "y = Pad<pads = [0, 0, 1, 2, 0, 1, 0, 3], value = 1.5>(x)"),
        (11, "y = Softmax(x)"),
        (11, "y = Softmax<axis = -1>(x)"),
        (11, "y = LogSoftmax<axis = 2>(x)"),
        (11, "y = Hardmax<axis = -3>(x)"),
        (11, "p = GlobalMaxPool(x) y = Softmax(p)"),
        (11, "u = Unsqueeze<axes = [0, 2]>(x) s = Squeeze<axes = [2]>(u) y = ReduceSum<axes = [-1]>(s)"),
        (11, "a, y = Split<axis = 2, split = [1, 4]>(x)"),
        (13, "a, y = Split<axis = 1>(x)"),
        (17, "y = ReduceL2<axes = [1, 3], keepdims = 0>(x)"),
        (17, "y = ReduceMean(x)"),
        (18, "s = Constant<value = float[2] {2, -3}>() y = GroupNormalization<num_groups = 2>(x, s, s)"),
        (26, "y = Relu(x)"),
    ],
)
def test_conversion_keeps_what_onnx_runtime_computes_at_the_old_opset(opset, body):
    proto = old(body, opset)
    inputs = random_inputs(load(proto), np.random.default_rng(0))
    assert_same(run_converted(load(proto), inputs), load(proto).run(inputs))


def test_old_broadcasting_with_a_dynamic_batch():
    source = load(
        parse("g (float[N,3,4] x, float[3] b) => (float[N,3,4] y) { y = Sub<broadcast=1, axis=1>(x, b) }", 6)
    )
    x, b = np.arange(24, dtype="f4").reshape(2, 3, 4), np.array([1, 5, 9], "f4")
    assert_same(run_converted(source, [x, b]), [x - b[:, None]])
    assert source.framework == "ONNX Runtime (converted from opset 6)"


def test_subgraphs_are_converted():
    branch = "{}_branch = b () => (float[2] {r}) {{ {r} = Clip<{} = 0.0>(x) }}"
    branches = f"{branch.format('then', 'min', r='t')}, {branch.format('else', 'max', r='e')}"
    source = load(parse(f"g (bool c, float[2] x) => (float[2] y) {{ y = If<{branches}>(c) }}", 10))
    assert run_converted(source, [np.array(False), np.array([-1, 2], "f4")])[0].tolist() == [-1, 0]


def test_added_nodes_keep_the_source():
    graph = load(old("[head] y = Softmax(x)", 11)).import_graph([np.zeros((2, 4, 5, 7), "f4")]).graph
    assert len(graph) > 1
    assert {source_of(node) for node in graph} == {("head", "Softmax")}


@pytest.mark.parametrize(
    ("opset", "body", "reason"),
    [
        (6, "y = Dropout(x)", "training mode"),
        (26, "a = Constant<value_int = 1>() y = CumProd(x, a)", "CumProd.*up to opset 25"),
        (99, "y = Relu(x)", "opset is 99"),
    ],
)
def test_refusals(opset, body, reason):
    with pytest.raises(UnsupportedModel, match=reason):
        load(old(body, opset)).import_graph([np.zeros((2, 4, 5, 7), "f4")])
