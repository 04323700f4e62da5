"""The U85 gets RESIZE where that serves. Each check holds the float graph to ONNX Runtime's Resize too."""

import itertools
from dataclasses import replace

import numpy as np
import pytest

from hilt.harness import Tolerance
from hilt.passes.frontends.tosa.file import TosaFile
from support.graphs import model, normal
from support.targets import engine_of, target_on

X = normal(2, 5, 6, 9)
PLACES = ("half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel")
TIES = ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil")


def resize(sizes, mode, place="half_pixel", ties=TIES[0], after="y = Identity(r)", x=X, **constants):
    attributes = f'mode="{mode}", coordinate_transformation_mode="{place}", nearest_mode="{ties}"'
    return model(f"r = Resize<{attributes}>(x, , , sizes) {after}", {"x": x}, sizes=sizes, **constants)


def checked(proto, x=X, *, native=True, **options):
    """The operators that ran, and the result."""
    engine = engine_of("corstone-320:model")
    engine.capabilities = replace(engine.capabilities, resizes=native)
    with target_on(engine, triage_seconds=0) as target:
        net = target.deploy(proto, x, **options)
        result = net.check(x, tolerance=Tolerance(min_sqnr_db=30))
    return [each.op for each in TosaFile(net.program.segments[0].data).operators], result


@pytest.mark.parametrize(("place", "ties"), itertools.product(PLACES, TIES))
def test_nearest(place, ties):
    used = []
    for height, width in ((12, 18), (18, 9), (9, 20), (3, 6), (11, 17)):
        operators, _ = checked(resize([2, 5, height, width], "nearest", place, ties))
        used.append("RESIZE" in operators)
    assert sum(used) >= 3


@pytest.mark.parametrize("activations", ["int8", "int16"])
@pytest.mark.parametrize(
    ("size", "place", "is_native"),
    [
        ((12, 18), "half_pixel", True),
        ((24, 9), "asymmetric", True),
        ((8, 12), "half_pixel", True),
        ((21, 17), "align_corners", True),
        ((18, 27), "half_pixel", False),
        ((3, 18), "half_pixel", False),
    ],
)
def test_linear(size, place, is_native, activations):
    operators, _ = checked(resize([2, 5, *size], "linear", place), activations=activations)
    assert ("RESIZE" in operators) == is_native


@pytest.mark.parametrize("activations", ["int8", "int16"])
@pytest.mark.parametrize("after", ["y = Relu(r)", "y = Concat<axis=1>(r, k)", "y = Clip(r, low, high)"])
def test_linear_onto_another_grid(after, activations):
    constants = {"k": 3 * normal(2, 1, 12, 18), "low": 0.25, "high": 0.5}
    used = {name: value for name, value in constants.items() if f" {name}" in after}
    operators, _ = checked(
        resize([2, 5, 12, 18], "linear", after=after, x=X + 1, **used), X + 1, activations=activations
    )
    assert "RESIZE" in operators


def test_channels_last_needs_no_transpose():
    operators, _ = checked(resize([2, 10, 12, 9], "nearest"))
    assert "RESIZE" in operators
    assert "TRANSPOSE" not in operators


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_it_is_faster_than_copies_and_layers(mode):
    x, w = normal(1, 16, 16, 16), normal(16, 16, 1, 1)
    body = f'a = Conv(x, w) r = Resize<mode="{mode}">(a, , s) y = Conv(r, w)'
    proto = model(body, {"x": x}, w=w, s=np.float32([1, 1, 2, 2]))
    native, built = (checked(proto, x, native=each)[1].metrics["estimated_cycles"] for each in (True, False))
    assert native < built / 2
