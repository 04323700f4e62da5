"""Each work-around for Vela is switched off alone, and its NPU is then wrong, refused or slower."""

import math
import pkgutil
from dataclasses import replace
from importlib import import_module
from importlib.metadata import version

import numpy as np
import pytest

from hilt.harness import Mismatch, Tolerance, UnsupportedModel
from hilt.passes.base.errors import ToolError
from hilt.passes.emit.tosa.emulation import EmulatingOps
from hilt.passes.frontends.tosa.file import TosaFile
from hilt.targets.ethosu.payload import StreamError
from hilt.targets.ethosu.vela import compiler, workarounds
from hilt.targets.ethosu.vela.workarounds import by_npu, passed_through, sums
from hilt.targets.ethosu.vela.workarounds.fence import FencingOps
from support.graphs import INT, model, normal
from support.lowering import prepare
from support.random_graphs import random_graph
from support.targets import engine_of, target_on
from support.tosa_builder import Builder
from support.window_cases import window

pytestmark = pytest.mark.filterwarnings("ignore::hilt.harness.WeakCheckWarning")

WRONG, REFUSED, SLOWER = "wrong", "refused", "slower"
EXACT = Tolerance(max_steps=0, min_sqnr_db=-math.inf)
U55, U85 = "corstone-300:model", "corstone-320:model"
WORKAROUNDS = {
    (target, each.__name__): each
    for target, ops in ((U55, by_npu.OpsBeforeU85), (U85, by_npu.U85Ops))
    for each in ops.__mro__[1:]
    if each not in (*EmulatingOps.__mro__, FencingOps, by_npu.SharedOps)
}


def graph(body, shape, outputs="y", dtype=np.float32, **constants):
    x = (normal(*shape) * (1 if dtype == np.float32 else 50)).astype(dtype)
    return model(body, {"x": x}, outputs, **constants), x


def flipped(shape, axis, dtype=np.float32):
    return graph("y = Slice(x, back, end, axis, back)", shape, "y", dtype, back=[-1], end=[-99], axis=[axis])


SLICED_AND_DILATED = graph(
    "s = Slice(x, start, end, axis) t = Transpose<perm=[0,3,1,2]>(s) "
    "y = Conv<dilations=[3,3], pads=[3,3,3,3]>(t, w)",
    (1, 13, 16, 4),
    start=[1],
    end=[-2],
    axis=[2],
    w=normal(3, 4, 3, 3),
)
SOFTMAX = graph("y = Softmax(x)", (1, 300, 7))
CASES = {
    "AdderShift": (SLOWER, graph("y = Sub(x, k)", (1, 5, 9, 16), k=3 * normal(5, 9, 16))),
    "ColumnsAsRows": (SLOWER, SOFTMAX),
    "ConstantsInSram": (SLOWER, graph("y = Mul(x, k)", (1, 200, 64), k=normal(64))),
    "DistinctScales": (
        WRONG,
        graph(
            "y = Conv(x, w, b) z = Conv(x, w, c)",
            (1, 5, 3, 4),
            "y z",
            w=normal(2, 5, 1, 1),
            b=np.float32([0.5, 0.2]),
            c=np.float32([-0.5, 0.2]),
        ),
    ),
    "FencedCopies": (
        WRONG,
        graph("s = LpNormalization<p=1>(x) y = Concat<axis=1>(x, s)", (1, 4, 6, 5)),
    ),
    "FencedLongSums": (REFUSED, graph("y = ReduceSum(x, axis)", (3, 66000), axis=[1])),
    "FencedOutputs": (
        WRONG,
        graph("z = Reshape(x, sizes) y = Transpose(z)", (2, 1, 9, 6), "y z", sizes=[1, 2, 9, 6]),
    ),
    "Int32ReverseBySlices": (WRONG, flipped((3, 5, 4), 1, np.int32)),
    "MergedAxes": (
        WRONG,
        graph("g = Greater(x, k) n = Not(g) y = Where(n, x, h)", (1, 1, 3, 5, 4), k=normal(4) + 9, h=0.5),
    ),
    "PadBeforeSplitOps": (WRONG, SLICED_AND_DILATED),
    "ReverseAlongWidth": (REFUSED, flipped((1, 3, 5, 4), 3)),
    "ShortProductShift": (WRONG, SOFTMAX),
    "ShortTransposes": (REFUSED, graph("y = Transpose(x)", (2, 66000))),
    "SpareRow": (WRONG, SLICED_AND_DILATED),
    "StrideInChannels": (
        SLOWER,
        graph("y = Conv<strides=[2,2], pads=[5,1,5,1]>(x, w)", (1, 1, 49, 10), w=normal(64, 1, 10, 4)),
    ),
    "SumsByConvolution": (SLOWER, graph("y = ReduceMean(x, axis)", (1, 7, 7, 256), axis=[1, 2])),
    "SumsWithoutLongTransposes": (REFUSED, graph("y = ReduceSum(x, axis)", (3, 66000), axis=[0])),
    "WideningByProduct": (SLOWER, SOFTMAX),
}
U85_CASES = CASES | {
    "FencedCopies": (
        WRONG,
        graph("s = Slice(x, start, end, axis) y = ReduceMin(s, axis)", (3, 8), start=[4], end=[6], axis=[1]),
    ),
    "FencedLongSums": (WRONG, CASES["FencedLongSums"][1]),
    "FencedSelections": (WRONG, (lambda proto, inputs: (proto, *inputs))(*random_graph(1966))),
    "FencedSlices": (WRONG, window("MaxPool", (2, 3, 23), strides=[2], dilations=[4], kernel_shape=[2])),
    "FencedWidening": (
        WRONG,
        graph(
            "p = MaxPool<kernel_shape=[1,1], strides=[2,2]>(x) y = ReduceL1(p, axis)", (2, 4, 3, 3), axis=[1]
        ),
    ),
    "TablesApart": (
        WRONG,
        graph("t = Tanh(x) m = Min(t, k) y = Mish(m)", (1, 3, 5, 9), k=normal(1, 3, 5, 9)),
    ),
    "UnfusedTurns": (WRONG, window("Conv", (1, 1, 5, 4), (19, 1, 1, 2), strides=[2, 1], dilations=[1, 3])),
}
IN_16_BITS = {(U55, "SpareRow"), (U85, "SpareRow"), (U85, "TablesApart")}
"""Only there is the zero point 0, and a table as large as the memory for all."""


def cycles(case, engine=None, **options):
    """Of a run that agrees exactly with the TOSA reference model."""
    with target_on(engine or engine_of("corstone-300:model"), triage_seconds=0) as target:
        return target.check(*case, tolerance=EXACT, **options).metrics["estimated_cycles"]


def outcome(run, usual_cycles):
    try:
        return SLOWER if run() > usual_cycles else "no worse"
    except UnsupportedModel:
        return REFUSED
    except (Mismatch, StreamError, ToolError):
        return WRONG


@pytest.mark.parametrize(("target", "name"), WORKAROUNDS)
def test_an_emission_rule_is_needed(target, name, monkeypatch):
    (expected, case), rule = (U85_CASES if target == U85 else CASES)[name], WORKAROUNDS[target, name]
    activations = "int16" if (target, name) in IN_16_BITS else "int8"
    usual = cycles(case, engine_of(target), activations=activations)
    for member in [each for each in vars(rule) if not each.startswith("_")]:
        monkeypatch.delattr(rule, member)
    assert outcome(lambda: cycles(case, engine_of(target), activations=activations), usual) == expected


def test_reversed_channels_of_a_convolution_need_a_fence_on_the_u85(monkeypatch):
    body = "c = Conv(x, w, b) s = Slice(c, back, end, axis, back) y = Transpose<perm=[0,2,3,1]>(s)"
    case = graph(body, (1, 3, 4, 5), w=normal(40, 3, 1, 1), b=normal(40), back=[-1], end=[-99], axis=[1])
    usual = cycles(case, engine_of(U85))
    monkeypatch.delattr(by_npu.UnfusedTurns, "write")
    assert outcome(lambda: cycles(case, engine_of(U85)), usual) == WRONG


FORMS = {
    "int8 ARGMAX": (REFUSED, graph("y = ArgMax<axis=1>(x)", (3, 200)), "int8"),
    "int16 ARGMAX": (REFUSED, graph("y = ArgMax<axis=1>(x)", (3, 200)), "int16"),
    "int16 MATMUL": (REFUSED, graph("t = Transpose(x) y = MatMul(x, t)", (3, 5)), "int16"),
    "int32 REDUCE_MAX": (REFUSED, graph("y = ReduceMax(x, axis)", (3, 5), "y", np.int32, axis=[1]), "int8"),
    "int32 REDUCE_MIN": (REFUSED, graph("y = ReduceMin(x, axis)", (3, 5), "y", np.int32, axis=[1]), "int8"),
    "int8 REDUCE_MIN": (WRONG, graph("y = ReduceMin<keepdims=0>(x, axis)", (2, 7, 9, 4), axis=[2]), "int8"),
    "int16 REDUCE_MIN": (WRONG, graph("y = ReduceMin<keepdims=0>(x, axis)", (2, 7, 9, 4), axis=[2]), "int16"),
    "narrowing CAST": (WRONG, graph("m = Mul(x, x) y = Cast<to=3>(m)", (3, 5), "y", np.int32), "int8"),
    "truncating ARITHMETIC_RIGHT_SHIFT": (
        WRONG,
        graph("y = Gather(k, x)", (3, 5), "y", np.int32, k=normal(400)),
        "int8",
    ),
}


@pytest.mark.parametrize("form", sorted(engine_of("corstone-300:model").capabilities.missing_forms))
def test_a_form_must_be_emulated(form):
    expected, case, activations = FORMS[form]
    usual, engine = cycles(case, activations=activations), engine_of("corstone-300:model")
    forms = engine.capabilities.missing_forms - {form}
    engine.capabilities = replace(engine.capabilities, missing_forms=forms)
    assert outcome(lambda: cycles(case, engine, activations=activations), usual) == expected


@pytest.mark.parametrize("form", [form for form in FORMS if "int32" not in form])
def test_the_u85_has_those_forms_and_is_faster_with_them(form):
    _, case, activations = FORMS[form]
    usual, engine = cycles(case, engine_of(U85), activations=activations), engine_of(U85)
    engine.capabilities = replace(engine.capabilities, missing_forms=frozenset({form}))
    assert outcome(lambda: cycles(case, engine, activations=activations), usual) == SLOWER


@pytest.mark.parametrize(
    ("op", "case"),
    [
        ("GATHER", FORMS["truncating ARITHMETIC_RIGHT_SHIFT"][1]),
        ("GREATER", graph("g = Greater(x, k) y = Where(g, x, k)", (9, 40), k=normal(9, 40, seed=1))),
    ],
)
def test_the_u85_has_operators_that_the_u55_emulates(op, case):
    usual, engine = cycles(case, engine_of(U85)), engine_of(U85)
    engine.capabilities = replace(engine.capabilities, missing_ops=frozenset({op}))
    assert outcome(lambda: cycles(case, engine), usual) == SLOWER


WINDOWS = {
    "stride": (REFUSED, window("Conv", (1, 3, 17, 13), (3, 1, 5, 3), strides=[4, 2], group=3)),
    "padding": (WRONG, window("Conv", (1, 2, 90), (3, 2, 301), pads=[150, 150])),
    "spatial_axes": (REFUSED, window("Conv", (2, 3, 5, 7, 6), (4, 3, 2, 3, 1))),
    "depth_multiplier": (
        WRONG,
        window("Conv", (1, 3, 7, 5), (6, 1, 2, 3), surrounded=True, group=3, pads=[1, 2, 2, 1]),
    ),
    "transposed": (REFUSED, window("ConvTranspose", (1, 2, 4, 5), (2, 3, 3, 4), strides=[3, 3])),
}


U85_WINDOWS = WINDOWS | {
    "stride": (WRONG, window("Conv", (1, 3, 9, 2), (3, 1, 2, 2), strides=[5, 1], pads=[1, 0, 0, 0], group=3)),
    "spatial_axes": (
        SLOWER,
        window("Conv", (3, 3, 3, 11, 12), (4, 3, 2, 1, 1), strides=[2, 1, 1], pads=[1, 0, 0, 0, 1, 0]),
    ),
    "transposed": (
        REFUSED,
        window(
            "ConvTranspose",
            (1, 2, 6, 1),
            (2, 1, 5, 2),
            strides=[2, 3],
            pads=[4, 1, 4, 0],
            output_padding=[0, 1],
        ),
    ),
}


@pytest.mark.parametrize("limit", WINDOWS)
@pytest.mark.parametrize("target", [U55, U85])
def test_a_limit_on_windows_is_needed(target, limit):
    expected, case = (U85_WINDOWS if target == U85 else WINDOWS)[limit]
    usual, engine = cycles(case, engine_of(target)), engine_of(target)
    windows = replace(engine.capabilities.windows, **{limit: getattr(INT.windows, limit)})
    engine.capabilities = replace(engine.capabilities, windows=windows)
    assert outcome(lambda: cycles(case, engine), usual) == expected


@pytest.mark.parametrize("activations", ["int8", "int16"])
@pytest.mark.parametrize("target", [U55, U85])
@pytest.mark.parametrize(("last", "gains"), [("Identity(m)", True), ("Mul(c, m)", False)])
def test_a_mean_is_halved_only_where_that_gains(last, gains, target, activations, monkeypatch):
    """The second is a squeeze-and-excitation block, in which Vela would copy the tensor for the halves."""
    body = f"c = Conv(x, w) m = ReduceMean(c, axes) y = {last}"
    case = graph(body, (1, 8, 10, 10), w=normal(240, 8, 1, 1), axes=[2, 3])
    usual = cycles(case, engine_of(target), activations=activations)
    monkeypatch.setattr(sums, "_FEWEST_TO_HALVE", math.inf)
    whole = cycles(case, engine_of(target), activations=activations)
    assert usual < whole if gains else usual == whole


@pytest.mark.parametrize("target", [U55, U85])
def test_an_output_that_is_an_input_must_be_copied(target, monkeypatch):
    b = Builder()
    x = b.input((7, 9))
    segment, engine = b.segment(b.clamp(x, 0, 9), x), engine_of(target)
    np.testing.assert_array_equal(engine.run(segment, b.arrays).outputs[1], b.arrays[0])
    monkeypatch.setattr(passed_through, "copied", lambda segment: segment.data)
    monkeypatch.setattr(compiler, "run_isolated", lambda function, *arguments, tool: function(*arguments))
    with pytest.raises(UnsupportedModel):
        compiler.compile_segment(segment, engine.npu, "test", replace(engine.vela, sram_bytes=12345))


def test_each_states_that_the_installed_vela_needs_it():
    """For a new Vela: add it where the tests above pass, and retire the work-around where they do not."""
    for name in {each.name for each in pkgutil.iter_modules(workarounds.__path__)} - {"by_npu", "fence"}:
        assert version("ethos-u-vela") in import_module(f"{workarounds.__name__}.{name}").VELA_VERSIONS, name


@pytest.mark.parametrize(
    ("case", "expected"),
    [
        (CASES["Int32ReverseBySlices"][1], ["REVERSE"]),
        (CASES["ReverseAlongWidth"][1], ["REVERSE"]),
        (CASES["SumsByConvolution"][1], ["RESCALE", "REDUCE_SUM", "REDUCE_SUM", "RESCALE"]),
        (graph("y = Add(x, k)", (2, 3, 4, 5, 6), "y", np.int32, k=np.int32(3)), ["ADD"]),
    ],
)
def test_other_targets_get_the_plain_form(case, expected):
    operators = TosaFile(prepare(case[0], [case[1]], None, INT).segment.data).operators
    assert [each.op for each in operators if not each.op.startswith("CONST")] == expected
