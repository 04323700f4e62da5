import numpy as np
import pytest

from hilt.harness import UnsupportedModel, connect
from hilt.passes.quantization.predicates import is_enormous
from support.graphs import INT, model, normal, run, stages

X = normal(2, 5, 7)
KEEP = np.tril(np.ones((5, 7), bool), 1)
MASKS = [-np.inf, float(np.finfo(np.float32).min), -1e30, -1e9, -1e4]


@pytest.fixture(params=["tosa-int", "corstone-300:model"])
def target(request):
    with connect(request.param) as connected:
        yield connected


def additive(fill):
    return np.where(KEEP, 0, fill).astype(np.float32)


def test_the_limit():
    values = np.float32([3.4e15, -3.4028235e15, 3.41e15, -np.inf, np.nan])
    assert is_enormous(values).tolist() == [False, False, True, True, True]


@pytest.mark.parametrize("fill", MASKS)
@pytest.mark.parametrize("masking", ["m = Add(x, mask)", "m = Where(keep, x, fill)"])
def test_a_mask_before_softmax_saturates(target, masking, fill):
    proto = model(f"{masking} y = Softmax(m)", {"x": X}, mask=additive(fill), keep=KEEP, fill=fill)
    result = target.check(proto, X)
    assert result.sqnr_db > 36
    assert not result.outputs[0][:, ~KEEP].any()


@pytest.mark.parametrize(
    ("masking", "mask"),
    [
        ("m = Add(x, mask)", additive(-np.inf)),
        ("m = Where(mask, x, fill)", KEEP),
        ("a = Where(mask, zero, fill) m = Add(x, a)", KEEP),
        ("a = Sub(one, mask) b = Mul(a, fill) m = Add(x, b)", KEEP.astype(np.float32)),
        ("f = Cast<to=1>(mask) a = Sub(one, f) b = Mul(a, fill) m = Add(x, b)", KEEP.astype(np.int64)),
        ("a = Where(mask, x, fill) m = Mul(a, eighth)", KEEP),
    ],
)
def test_a_mask_may_be_an_input(target, masking, mask):
    constants = {"fill": -1e38, "zero": 0.0, "one": 1.0, "eighth": 0.125}
    result = target.check(model(f"{masking} y = Softmax(m)", {"x": X, "mask": mask}, **constants), X, mask)
    assert result.sqnr_db > 36
    assert not result.outputs[0][:, ~KEEP].any()


@pytest.mark.parametrize("size", [1.0, 1e-4])
@pytest.mark.parametrize(
    "body",
    [
        "m = Add(x, mask) y = ReduceMax(m, axes)",
        "m = Sub(x, mask) y = ReduceMin(m, axes)",
        "m = Where(keep, x, fill) y = Relu(m)",
        "y = Max(x, mask)",
        "y = Max(x, fill)",
        "y = Clip(x, fill, zero)",
    ],
)
def test_a_mask_before_an_extreme_or_a_clamp_saturates(target, body, size):
    x = X * np.float32(size)
    constants = {"mask": additive(-np.inf), "keep": KEEP, "fill": -1e20, "axes": [2], "zero": 0.0}
    assert target.check(model(body, {"x": x}, **constants), x).sqnr_db > 36


def test_the_saturated_graph_computes_the_same():
    proto = model("m = Add(x, mask) y = Softmax(m)", {"x": X}, mask=additive(-np.inf))
    stage = stages(proto, [X], INT)["saturate_masks"]
    np.testing.assert_allclose(*run(stage, [X]), *run(proto, [X]), atol=1e-5)


@pytest.mark.parametrize(
    "body",
    ["a = Mul(x, big) y = Transpose(a)", "a = Add(x, mask) y = ReduceSum(a)"],
)
def test_elsewhere_the_op_stays_in_float_with_the_reason(body):
    proto = model(body, {"x": X}, big=1e20, mask=additive(-np.inf))
    with pytest.raises(UnsupportedModel, match=r"a_node \(\w+\): it has to stay in float: .* (1e\+20|inf) "):
        stages(proto, [X], INT)


def test_a_large_number_that_is_no_mask_is_quantized_as_it_is(target):
    assert target.check(model("y = Mul(x, big)", {"x": X}, big=1e12), X).sqnr_db > 36


def test_indices_masks_and_shapes_are_never_quantized():
    inputs = {"x": X, "i": np.array([4, 0, 2]), "keep": KEEP[:3]}
    body = "g = Gather<axis=1>(x, i) w = Where(keep, g, zero) y = ArgMax(w)"
    stage = stages(model(body, inputs, zero=0.0), list(inputs.values()), INT)["quantize"]
    floats = {
        v.name for v in [*stage.graph.input, *stage.graph.value_info] if v.type.tensor_type.elem_type == 1
    }
    assert {node.input[0] for node in stage.graph.node if node.op_type == "QuantizeLinear"} <= floats
    assert {"i", "keep"} <= {name for node in stage.graph.node for name in node.input}
