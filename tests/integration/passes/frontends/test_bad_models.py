"""Small models that are invalid, or ask for too much. The host may not run them either."""

import numpy as np
import onnx
import pytest

from hilt.harness import UnsupportedModel, cli, connect
from hilt.passes.base.errors import InputError
from hilt.passes.frontends.load import load
from hilt.passes.frontends.made_up import random_inputs
from hilt.passes.graph import constant_outputs, deadline, folding
from support.onnx_files import parse

X = np.linspace(-2, 2, 16, dtype=np.float32).reshape(1, 1, 4, 4)
LOWEST = -(2**63)


def model(body, functions=""):
    graph = f"g (float[1,1,4,4] x) => (float[?,?,?,?] y) {{ {body} }}"
    return parse(graph, 18, functions=functions, domains=', "l": 1')


def function(name, body, attributes=""):
    return f'<domain: "l", opset_import: ["": 18, "l": 1]> {name} {attributes} (a) => (b) {{ {body} }}\n'


def ints(name, *values):
    return f"{name} = Constant<value_ints={list(values)}>() "


def loops(depth, count="n", x="x", y="y"):
    inner = loops(depth - 1, count, f"s{depth}", f"t{depth}") if depth > 1 else "t1 = Tanh(s1)"
    return f"""{y} = Loop({count}, "", {x}) <body = b (int64 i{depth}, bool c{depth}, float[1,1,4,4] s{depth})
        => (bool d{depth}, float[1,1,4,4] t{depth}) {{ d{depth} = Identity(c{depth}) {inner} }}>"""


def check(proto, *inputs):
    with connect("tosa-fp") as target:
        return target.check(proto, *(inputs or [X]), fallback="host")


POOL = "MaxPool<kernel_shape=[2,2], strides=[0,0]>"
WHOLE = "i = Cast<to=7>(x) "
INVALID = {
    "`strides` holds 0": f"y = {POOL}(x)",
    "`dilations` holds -1": "y = Conv<dilations=[1,-1]>(x, x)",
    "`group` holds 0": "y = ConvTranspose<group=0>(x, x)",
    "`kernel_shape` holds 0": "y = AveragePool<kernel_shape=[0,2]>(x)",
    "`blocksize` holds 4,294,967,296": "y = DepthToSpace<blocksize=4294967296>(x)",
    "`axis` holds 4,294,967,296": "y = Softmax<axis=4294967296>(x)",
    "`split` holds -1": ints("s", 5, -1) + "y, z = Split<axis=2>(x, s)",
    "steps is 0": ints("one", 1) + "zero = Sub(one, one) y = Slice(x, zero, one, one, zero)",
    "step is 0": "z = Constant<value_float=0.0>() r = Range(z, z, z) y = Add(x, r)",
    "scales must be above 0": "s = Constant<value_floats=[1.0,1.0,-2.0,1.0]>() y = Resize(x, , s)",
    "by a constant that holds 0": WHOLE + ints("k", 3) + "z = Sub(k, k) q = Mod(i, z) y = Cast<to=1>(q)",
    "by -1 overflows": WHOLE + ints("k", LOWEST) + "q = Div(k, i) y = Cast<to=1>(q)",
    "never ends": loops(1, '""'),
    r"p \(MaxPool\)": f"""no = Constant<value=bool{{0}}>() y = If(no) <
        then_branch = a () => (float[?,?,?,?] p) {{ p = {POOL}(x) }},
        else_branch = b () => (float[?,?,?,?] q) {{ q = Relu(x) }}>""",
}


@pytest.mark.parametrize("words", INVALID)
def test_invalid(words):
    with pytest.raises(InputError, match=words):
        check(model(INVALID[words]))


def test_a_stride_that_a_function_is_given():
    pool = function("f", "b = MaxPool<kernel_shape=[2,2], strides: ints = @s>(a)", "<s>")
    assert check(model("y = l.f<s=[2,2]>(x)", pool)).outputs[0].shape == (1, 1, 2, 2)
    with pytest.raises(InputError, match="`strides` holds 0"):
        check(model("y = l.f<s=[2,0]>(x)", pool))


def test_weights_of_another_rank_at_an_opset_whose_conversion_infers_ranks():
    graph = "g (float[1,1,4,4] x) => (float[?,?] y) <float[1,1,1,1,1] w = {1}> "
    with pytest.raises(InputError, match="the same number of axes"):
        check(parse(graph + "{ r = Relu(x) c = Conv(r, w) y = Softmax(c) }", 11))


def test_a_stale_declared_shape_makes_no_model_invalid():
    proto = model("i = Constant<value=int64[1,1,1,1]{3}>() r = Abs(x) y = GatherElements<axis=3>(r, i)")
    proto.graph.value_info.append(onnx.helper.make_tensor_value_info("r", 1, (1, 1, 2, 2)))
    assert load(proto).inputs[0].shape == X.shape


def test_an_input_that_overflows_in_a_division():
    proto = parse("g (int64[2] x) => (int64[2] y) { k = Constant<value_int=-1>() y = Div(x, k) }")
    assert check(proto, np.array([5, -7])).outputs[0].tolist() == [-5, 7]
    with pytest.raises(InputError, match="overflows in the model's division"):
        check(proto, np.array([5, LOWEST]))


VALUES = "over 268,435,456 values"
HUGE = ints("k", 1, 1, 100_000, 100_000)
THOUSAND = "n = Constant<value_int=1000>() "
TOO_LARGE = {
    "tile": (HUGE + "y = Tile(x, k)", VALUES),
    "tile that wraps to 0": (ints("k", 1, 1, 2**62, 1) + "y = Tile(x, k)", VALUES),
    "pad": (ints("k", *[0, 0, 50_000, 50_000] * 2) + "y = Pad(x, k)", VALUES),
    "constant": (HUGE + "c = ConstantOfShape(k) m = ReduceSum(c) y = Add(x, m)", VALUES),
    "only its shape is read": (
        ints("k", 1, 1, 9000, 9000) + "t = Tile(x, k) s = Shape(t) f = Cast<to=1>(s) y = Add(x, f)",
        VALUES,
    ),
    "range": (
        "a = Constant<value_float=1.0>() b = Constant<value_float=1e30>() r = Range(a, b, a) y = Add(x, r)",
        VALUES,
    ),
    "resize": (HUGE + "y = Resize(x, , , k)", VALUES),
    "long resize": (ints("k", 1, 1, 4, 5_000_000) + "y = Resize(x, , , k)", "axis of 5,000,000 positions"),
    "kernel": (
        "y = MaxPool<kernel_shape=[9999,9999], pads=[5000,5000,5000,5000]>(x)",
        "larger than its input",
    ),
    "long kernel": ('y = MaxPool<kernel_shape=[1,9999], auto_pad="SAME_UPPER">(x)', "longer than its input"),
    "dilation": ('y = Conv<dilations=[99999,99999], auto_pad="SAME_UPPER">(x, x)', "padded input"),
    "phases": ("y = ConvTranspose<strides=[1000,1000]>(x, x)", "product of its strides"),
    "empty windows": ("y = AveragePool<kernel_shape=[2,2], pads=[0,0,0,9999]>(x)", "padding exceeds"),
    "reads": (
        ints("k", 1, 1, 1000, 1000) + "t = Tile(x, k) y = MaxPool<kernel_shape=[2000,2000]>(t)",
        "16,016,004,000,000 operations",
    ),
    "products": (ints("k", 1, 1, 4000, 4000) + "t = Tile(x, k) y = MatMul(t, t)", "4,096,000,000,000 op"),
    "groups": (
        ints("k", 1, 40_000, 1, 1) + ints("s", 20_000, 2, 1, 1) + "t = Tile(x, k) w = ConstantOfShape(s) "
        "y = Conv<group=20000>(t, w)",
        "groups are over",
    ),
    "lrn": ("y = LRN<size=99999>(x)", "size is over"),
    "loops": (THOUSAND + loops(3), "loops run over 10,000,000 nodes"),
}


@pytest.mark.parametrize("name", TOO_LARGE)
def test_too_large(name):
    body, words = TOO_LARGE[name]
    with pytest.raises(UnsupportedModel, match=f"{words}.*\nThese limits hold on every target"):
        check(model(body))


def test_a_loop_that_is_too_long_to_write_out_is_left_to_the_host():
    result = check(model("n = Constant<value_int=400>() r = Relu(x) " + loops(2, x="r")))
    assert [each.reason for each in result.host_nodes] == ["written out, its loops have over 100,000 nodes"]


def test_a_loop_without_end_meets_the_deadline(monkeypatch):
    monkeypatch.setattr(deadline, "SECONDS", 0.05)
    with pytest.raises(InputError, match=r"did not finish in 0\.05 s"):
        load(model(loops(1, '""'))).run([X])


def test_computed_constants_add_up(monkeypatch):
    monkeypatch.setattr(folding, "MAX_FOLDED_BYTES", 10_000)
    body = ints("k", 1000) + "a = ConstantOfShape(k) b = Neg(a) {} m = ReduceSum(c) y = Add(x, m)"
    check(model(body.format("c = Identity(b)")))
    with pytest.raises(UnsupportedModel, match="the constants that the model computes"):
        check(model(body.format("c = Neg(b)")))


@pytest.mark.parametrize("name", ["tosa-fp", "tosa-int"])
@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_a_large_resize_of_a_constant_is_kept_from_onnx_s_evaluator(monkeypatch, name, mode):
    evaluate = constant_outputs.evaluate

    def all_but_resize(node, arrays):
        assert node.op_type != "Resize"
        return evaluate(node, arrays)

    monkeypatch.setattr(constant_outputs, "evaluate", all_but_resize)
    resize = ints("k", 1, 1, 400, 4) + f'r = Resize<mode="{mode}">(table, , , k) '
    proto = model(resize + ints("s", 1, 100, 4, 4) + "t = Reshape(r, s) y = Add(x, t)")
    proto.graph.initializer.append(onnx.numpy_helper.from_array(np.sin(3 * X), "table"))
    with connect(name) as target:
        assert target.check(proto, X).compared_with == ("ONNX Runtime",)


def test_the_source_does_not_run_what_no_output_needs():
    proto = model(ints("k", 1, 1, 2**20, 2**20) + "t = Tile(x, k) u = Neg(t) y = Relu(x)")
    assert check(proto).compared_with == ("ONNX Runtime",)
    assert load(proto).intermediates([X])


def chain(depth, calls, leaf="b = Tanh(a)"):
    body = "t = l.f{0}(a) b = l.f{0}(t)" if calls == 2 else "b = l.f{0}(a)"
    return "".join(function(f"f{n}", body.format(n + 1)) for n in range(depth)) + function(f"f{depth}", leaf)


@pytest.mark.parametrize(
    ("functions", "words"),
    [
        (chain(30, 2), "over the limit of 100,000 nodes"),
        (chain(2000, 1), "over the limit of 64 deep"),
        (chain(1, 1, "b = l.f0(a)"), "call themselves"),
        (chain(14, 2, ints("k", *[0] * 40_000) + "b = Tanh(a)"), "over the limit of 2 GiB"),
    ],
    ids=["nodes", "depth", "cycle", "bytes"],
)
def test_functions_that_inline_to_too_much(functions, words):
    with pytest.raises(UnsupportedModel, match=words):
        load(model("y = l.f0(x)", functions))


def test_functions_within_the_limits():
    check(model("y = l.f0(x)", chain(60, 1)))
    assert len(load(model("y = l.f28(x)", chain(30, 2))).import_graph([X]).graph) == 4


def test_inputs_over_the_limit(tmp_path, capfd):
    shape = (1, 3, 16384, 16384)
    proto = parse(f"g (float{list(shape)} x) => (float{list(shape)} y) {{ y = Relu(x) }}")
    with pytest.raises(InputError, match="over the limit of 268,435,456 values"):
        check(proto, np.broadcast_to(np.float32(1), shape))
    onnx.save(proto, tmp_path / "m.onnx")
    assert cli.main(["check", str(tmp_path / "m.onnx")]) == 2
    assert "input 'x' [1, 3, 16384, 16384] is over the limit" in capfd.readouterr().err
    five = ", ".join(f"float[16384,16384] {name}" for name in "abcde")
    with pytest.raises(InputError, match="over the limit of 4 GiB"):
        random_inputs(load(parse(f"g ({five}) => (float[?,?] y) {{ y = Sum(a, b, c, d, e) }}")), None)
