"""The error that quantization is allowed hides no fault of hilt's own, and no overflow is silent."""

import functools

import numpy as np
import onnx_ir as ir
import pytest

from hilt.harness import Mismatch, Tolerance, UnsupportedModel, connect
from hilt.harness.compare.layers import first_misemitted
from hilt.harness.errors import failure_of
from hilt.passes import pipeline
from hilt.passes.base.errors import InputError, LoweringError
from hilt.targets import run_tosa
from support import planted_faults as faults
from support.float_gpus import ON_CPU, connect_to
from support.graphs import INT, model, normal
from support.lowering import prepare

X = normal(1, 3, 9, 11)
BODY = "a = Conv(x, u) b = LeakyRelu<alpha=0.02>(a) c = ConvTranspose<strides=[2,2]>(b, v) y = Conv(c, w)"
WEIGHTS = {"u": normal(8, 3, 3, 3) / 5, "v": normal(8, 6, 3, 3) / 4, "w": normal(4, 6, 1, 1) / 2}
NET = model(BODY, {"x": X}, **WEIGHTS)
SPLIT = model(f"{BODY} z = NonZero(x)", {"x": X}, "y z", **WEIGHTS)


def after(monkeypatch, step, change):
    real = getattr(pipeline, step)

    @functools.wraps(real)
    def faulty(graph, *arguments):
        real(graph, *arguments)
        for node in graph.graph:
            change(node)

    monkeypatch.setattr(pipeline, step, faulty)


def leaky_as_relu(node):
    if node.op_type == "LeakyRelu":
        node.attributes["alpha"] = ir.AttrFloat32("alpha", 0.0)


def swap_kernel_axes(node):
    if node.op_type == "ConvTranspose":
        weight = node.inputs[1]
        swapped = weight.const_value.numpy().swapaxes(0, 1).copy()
        weight.const_value, weight.shape = ir.tensor(swapped, name=weight.name), ir.Shape(swapped.shape)


def diagnosis_of(target, proto, **options):
    with pytest.raises(Mismatch) as caught:
        target.check(proto, X, **options)
    return failure_of(caught.value).diagnosis, str(caught.value)


@pytest.mark.parametrize(
    ("proto", "options"),
    [
        (NET, {}),
        (NET, {"activations": "int16"}),
        (NET, {"tolerance": Tolerance(min_sqnr_db=5, atol=9)}),
        (SPLIT, {"fallback": "host"}),
    ],
    ids=["int8", "int16", "loose limits", "split"],
)
def test_slightly_wrong_pass_is_named(proto, options, monkeypatch):
    target = connect("corstone-300:model")
    after(monkeypatch, "fuse_rms_norm", leaky_as_relu)
    found, message = diagnosis_of(target, proto, **options)
    assert (found.stage, found.pass_name, found.layer.node) == ("pass", "fuse_rms_norm", "b_node")
    assert "after the float passes differs from" in message
    assert "would pass" not in message


def test_last_pass_before_quantization_is_covered(monkeypatch):
    def halve_slope(node):
        for x in node.inputs:
            if (
                x is not None
                and x.const_value is not None
                and np.array_equal(x.const_value.numpy(), np.float32(0.02))
            ):
                x.const_value = ir.tensor(np.array(0.01, np.float32), name=x.name)

    after(monkeypatch, "saturate_masks", halve_slope)
    assert diagnosis_of(connect("tosa-int"), NET)[0].pass_name == "saturate_masks"


def test_bf16_hides_no_wrong_pass(monkeypatch, tmp_path):
    pytest.importorskip("torch", reason="needs the torch extra")
    after(monkeypatch, "fold_affine", leaky_as_relu)
    with connect_to(tmp_path, ON_CPU["bf16"]) as target:
        assert diagnosis_of(target, NET)[0].pass_name == "fold_affine"


def test_wrong_pass_is_caught_from_the_cache_too(monkeypatch, tmp_path):
    monkeypatch.delenv("HILT_NO_CACHE")
    monkeypatch.setenv("HILT_CACHE_DIR", str(tmp_path))
    with monkeypatch.context() as patch:
        after(patch, "fuse_rms_norm", leaky_as_relu)
        connect("tosa-int").run(NET, X)
    assert "after the float passes" in diagnosis_of(connect("tosa-int"), NET)[1]


@pytest.mark.parametrize("step", ["canonicalise", "fuse_rms_norm"])
@pytest.mark.parametrize(
    ("target", "fallback"), [("corstone-300:model", None), ("corstone-300:model", "host"), ("tosa-fp", None)]
)
def test_invalid_graph_is_blamed_on_its_pass(step, target, fallback, monkeypatch):
    after(monkeypatch, step, swap_kernel_axes)
    with pytest.raises(LoweringError, match=f"the pass '{step}' left an invalid graph"):
        connect(target).check(NET, X, fallback=fallback)


def test_a_refusal_of_the_users_own_node_stands():
    with pytest.raises(UnsupportedModel, match=r"z_node \(NonZero\)"):
        connect("tosa-int").check(SPLIT, X)


@pytest.mark.parametrize("activations", ["int8", "int16"])
def test_slightly_wrong_rescale_is_named(activations, monkeypatch):
    real = faults.fixed_point.rescale

    def faulty(t, x, factor, *arguments):
        return real(t, x, factor * (1.03 if t._writer.source == "a_node" else 1), *arguments)

    monkeypatch.setattr(faults.fixed_point, "rescale", faulty)
    found, message = diagnosis_of(connect("corstone-300:model"), NET, activations=activations)
    assert (found.stage, found.layer.node) == ("emission", "a_node")
    assert "differs from its quantized graph" in message


@pytest.mark.parametrize(
    ("layer", "weight"),
    [("Conv", (8, 3, 3, 3)), ("ConvTranspose<strides=[2,2]>", (3, 8, 3, 3)), ("MatMul", (11, 8))],
)
@pytest.mark.parametrize("gain", [1, 1.002])
def test_a_layer_that_rounds_once_may_not_be_a_quarter_step_more_off(layer, weight, gain, monkeypatch):
    real = faults.fixed_point.rescale
    monkeypatch.setattr(faults.fixed_point, "rescale", lambda t, x, by, *rest: real(t, x, by * gain, *rest))
    lowered = prepare(model(f"y = {layer}(x, w)", {"x": X}, w=normal(*weight)), [X], None, INT)
    fault, _ = first_misemitted(lowered.lowering.cutter, run_tosa)
    assert (fault is None) == (gain == 1)


BIG = np.int64([[100_000, 3, -2]])


@pytest.mark.parametrize("target", ["tosa-int", "tosa-fp", "corstone-300:model"])
@pytest.mark.parametrize(
    ("body", "x", "value"),
    [
        ("y = Mul(x, x)", BIG, 10**10),
        ("a = Mul(x, x) y = Greater(a, x)", BIG, 10**10),
        ("y = ReduceSum(x)", np.full((1, 3), -(2**30)), -3 * 2**30),
        ("y = Add(x, x)", np.uint32([[2**30, 1]]), 2**31),
        ("y = Cast<to=7>(x)", np.float32([[1e10, 2]]), 10**10),
    ],
)
def test_integer_beyond_32_bits_is_an_error(target, body, x, value):
    proto = model(body, {"x": x})
    for call in (connect(target).run, connect(target).check):
        with pytest.raises(InputError, match=rf"_node \(\w+\) gives {value} .* does not fit the int32"):
            call(proto, x)


def test_float64_beyond_float32_is_an_error_under_run():
    x = np.float64([[1e25, np.inf]])
    proto = model("y = Mul(x, x)", {"x": x})
    with pytest.raises(InputError, match=r"is inf where ONNX Runtime gives 1e\+50"):
        connect("tosa-fp").run(proto, x)
    assert connect("tosa-fp").run(proto, x / 1e25)[0].tolist() == [[1, np.inf]]


def test_integer_within_32_bits_is_exact():
    x = np.int64([[46_340, -3]])
    np.testing.assert_array_equal(connect("tosa-int").run(model("y = Mul(x, x)", {"x": x}), x)[0], x * x)


@pytest.mark.parametrize(
    ("target", "calibration", "said"),
    [
        ("tosa-int", None, True),
        ("tosa-int", [-X, X], True),
        ("tosa-int", [-X, 1.01 * X], False),
        ("tosa-fp", None, False),
    ],
)
def test_result_says_whether_the_inputs_calibrated(target, calibration, said):
    assert connect(target).check(NET, X, calibration=calibration).calibrated_on_inputs is said


def test_summary_says_so_too(pytester):
    pytester.makepyfile(
        """
        from hilt.fixtures import zoo
        def test_it(hilt):
            case = zoo.build("conv")
            hilt.check(case.model, *case.inputs)
            hilt.check(case.model, *case.inputs, calibration=[[1.01 * x for x in case.inputs]])
        """
    )
    pytester.runpytest_subprocess().stdout.fnmatch_lines(
        ["  1 passed on inputs that were also the calibration*"]
    )
