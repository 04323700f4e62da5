"""Every form of convolution and pool runs on each Ethos-U, exactly as on the TOSA reference.

HILT_RANDOM_WINDOWS sets how many random ones; the default is a quick slice.
"""

import math
import os
import warnings

import numpy as np
import pytest

from hilt.harness import Tolerance, WeakCheckWarning, connect
from support.graphs import model, normal
from support.window_cases import random_geometry, random_window, window

PADDED = {"pads": [1, 2, 2, 1]}
FORMS = {
    "average 4x4 at stride 4": (
        "AveragePool",
        (1, 3, 16, 12),
        None,
        {"kernel_shape": [4, 4], "strides": [4, 4]},
    ),
    "large padded average": ("AveragePool", (1, 3, 14, 12), None, {"kernel_shape": [11, 9], **PADDED}),
    "padded maximum at stride 5": (
        "MaxPool",
        (2, 3, 16, 12),
        None,
        {"kernel_shape": [3, 6], "strides": [5, 4], **PADDED},
    ),
    "patches": ("Conv", (1, 3, 48, 32), (5, 3, 16, 16), {"strides": [16, 16]}),
    "padded stride 4": ("Conv", (1, 3, 23, 19), (5, 3, 11, 7), {"strides": [4, 4], **PADDED}),
    "depthwise stride 4": ("Conv", (2, 3, 17, 13), (3, 1, 5, 3), {"strides": [4, 2], "group": 3, **PADDED}),
    "depth multiplier": ("Conv", (1, 3, 7, 5), (6, 1, 2, 3), {"group": 3, **PADDED}),
    "padded batch": ("Conv", (2, 3, 7, 5), (4, 3, 3, 3), PADDED),
    "dilation 12": ("Conv", (1, 3, 15, 14), (4, 3, 3, 3), {"dilations": [12, 12], "pads": [12] * 4}),
    "windows wholly in the padding": ("Conv", (1, 3, 4, 5), (2, 3, 2, 1), {"pads": [3, 2, 4, 1]}),
    "long kernel and padding": ("Conv", (1, 2, 500), (3, 2, 400), {"strides": [160], "pads": [200, 200]}),
    "padding above 127": ("Conv", (1, 2, 90), (3, 2, 301), {"pads": [150, 150]}),
    "tall kernel": ("Conv", (1, 2, 90, 3), (4, 2, 80, 2), {}),
    "3-D": ("Conv", (2, 3, 5, 7, 6), (4, 3, 2, 3, 1), {"strides": [2, 1, 2], "pads": [1, 1, 0, 0, 1, 0]}),
    "transposed": ("ConvTranspose", (1, 2, 4, 5), (2, 3, 3, 4), {"strides": [2, 2], **PADDED}),
    "transposed depthwise": ("ConvTranspose", (1, 3, 4, 5), (3, 2, 4, 3), {"strides": [2, 3], "group": 3}),
}


@pytest.fixture(scope="module")
def u55():
    with connect("corstone-300:model") as target:
        yield target


@pytest.fixture(scope="module", params=["corstone-300:model", "corstone-320:model"])
def npu(request):
    with connect(request.param) as target:
        yield target


def check(target, proto, x, activations="int8", min_sqnr_db=28):
    tolerance = Tolerance(max_steps=0, min_sqnr_db=min_sqnr_db)
    return target.check(proto, x, calibration=[(x,)], tolerance=tolerance, activations=activations)


@pytest.mark.parametrize("name", FORMS)
def test_forms_that_vela_refuses_or_miscompiles(npu, name):
    op, shape, weight, attributes = FORMS[name]
    check(npu, *window(op, shape, weight, surrounded=True, **attributes))


@pytest.mark.parametrize("seed", range(20))
def test_random_geometries(seed):
    # Cubes use up most of 16 bits, so the roots of small sums are coarse.
    floor = 15 if random_geometry(seed)[3].get("p") == 3 else 28
    with connect(f"corstone-300-{'u55-128' if seed % 4 < 2 else 'u65-256'}:model") as target:
        check(target, *random_window(seed), "int16" if seed % 3 == 0 else "int8", floor)


@pytest.mark.filterwarnings("ignore::hilt.harness.WeakCheckWarning")
@pytest.mark.parametrize("seed", sorted({*range(int(os.environ.get("HILT_RANDOM_WINDOWS", "25"))), 62}))
def test_random_geometries_on_the_u85(seed):
    with connect(f"corstone-320-u85-{(256, 128, 512, 1024, 2048)[seed // 5 % 5]}:model") as target:
        for activations in ("int8", "int16"):
            check(target, *random_window(seed), activations, -math.inf)


@pytest.mark.parametrize("activations", ["int8", "int16"])
@pytest.mark.parametrize(
    ("shape", "filters", "pad", "result"),
    [((1, 2, 4, 4), 3, 1, (1, 3, 8, 8)), ((1, 3, 16, 16), 6, 0, (1, 6, 34, 34))],
)
def test_output_padding(u55, shape, filters, pad, result, activations):
    geometry = {"strides": [2, 2], "pads": [pad] * 4, "output_padding": [1, 1]}
    proto, x = window("ConvTranspose", shape, (shape[1], filters, 3, 3), **geometry)
    assert check(u55, proto, x, activations, min_sqnr_db=35).outputs[0].shape == result
    with connect("tosa-int") as reference:
        assert check(reference, proto, x, activations, min_sqnr_db=35).outputs[0].shape == result


@pytest.mark.parametrize("activations", ["int8", "int16"])
@pytest.mark.parametrize("gain", [0, 1])
def test_layers_that_differ_only_in_their_bias_keep_it(npu, gain, activations):
    x, biases = normal(1, 5, 3, 4), {"b": np.float32([0.5, 0.2]), "c": np.float32([-0.5, 0.2])}
    proto = model(
        "y = Conv(x, w, b) z = Conv(x, w, c)", {"x": x}, "y z", w=gain * normal(2, 5, 1, 1), **biases
    )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", WeakCheckWarning)
        check(npu, proto, x, activations)


def test_the_torch_case_is_accurate_and_no_slower_than_through_executorch(u55):
    pytest.importorskip("torch", reason="needs the torch extra")
    from support import torch_cases

    case = torch_cases.build("conv_transpose")
    tolerance = Tolerance(max_steps=0, min_sqnr_db=37)
    result = u55.check(case.model, *case.inputs, calibration=case.calibration, tolerance=tolerance)
    assert result.metrics["estimated_cycles"] <= 87_076


@pytest.mark.parametrize("activations", ["int8", "int16"])
@pytest.mark.parametrize("name", ["tosa-int", "corstone-320:model"])
@pytest.mark.parametrize(("groups", "weight"), [(1, (4, 3, 3, 3)), (3, (3, 1, 3, 3))])
def test_computed_weights(groups, weight, name, activations):
    inputs = {"x": normal(1, 3, 6, 7), "w": normal(*weight, seed=1)}
    proto = model(f"y = Conv<group={groups}, pads=[1,1,1,1]>(x, w, b)", inputs, b=normal(weight[0]))
    with connect(name) as target:
        assert target.check(proto, *inputs.values(), activations=activations).sqnr_db > 30
