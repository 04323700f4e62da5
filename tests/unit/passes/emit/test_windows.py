from dataclasses import replace

import numpy as np
import pytest

from hilt.passes.base.errors import UnsupportedModel
from hilt.passes.frontends.load import load
from hilt.passes.pipeline import lower
from hilt.targets.ethosu.vela.capabilities import WINDOWS
from hilt.targets.formats.tosa.reference import run_tosa
from support.graphs import FP, checked_stages, model, normal, ops, run, stages
from support.window_cases import random_window, window

# In floats, the rewrites for an NPU's limits can be held to the source far more tightly.
LIMITED = replace(FP, windows=WINDOWS)


def assert_tosa_agrees(proto, *inputs, capabilities=FP):
    program = lower(load(proto).import_graph(inputs), inputs, [inputs], capabilities)
    (actual,), (expected,) = run_tosa(program, inputs), run(proto, inputs)
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-5 * np.abs(expected).max(), strict=True)


@pytest.mark.parametrize("seed", range(100, 150))
def test_random_geometries(seed):
    assert_tosa_agrees(*random_window(seed))


@pytest.mark.parametrize("seed", [seed for seed in range(200, 250) if seed % 5 < 2])
def test_random_layers_within_the_limits_of_an_npu(seed):
    assert_tosa_agrees(*random_window(seed), capabilities=LIMITED)


@pytest.mark.parametrize(
    "attributes",
    [
        {"auto_pad": "SAME_UPPER"},
        {"auto_pad": "SAME_LOWER"},
        {"auto_pad": "VALID", "output_padding": [1, 2]},
        {"output_shape": [8, 15]},
        {"output_shape": [8, 15], "auto_pad": "SAME_UPPER"},
        {"output_shape": [10, 17]},
        {"output_shape": [9, 16], "output_padding": [1, 1]},
    ],
)
@pytest.mark.parametrize("capabilities", [FP, LIMITED])
def test_ways_to_give_the_size_of_a_transposed_convolution(attributes, capabilities):
    proto, x = window("ConvTranspose", (1, 2, 4, 5), (2, 3, 3, 4), strides=[2, 3], **attributes)
    assert_tosa_agrees(proto, x, capabilities=capabilities)


@pytest.mark.parametrize("attributes", ["", ", dilations=[2, 2]", ", group=2", ", group=4"])
def test_transposed_weights_and_bias_may_be_inputs(attributes):
    groups = int(attributes[-1]) if "group" in attributes else 1
    inputs = {"x": normal(1, 4, 6, 5), "w": normal(4, 3, 2, 3), "bias": normal(3 * groups)}
    proto = model(f"y = ConvTranspose<strides=[2, 3]{attributes}>(x, w, bias)", inputs)
    assert_tosa_agrees(proto, *inputs.values())


@pytest.mark.parametrize(("weight", "groups"), [((2, 6, 3, 4), 1), ((2, 3, 3, 4), 2)])
def test_batch_norm_folds_into_a_transposed_convolution(weight, groups):
    x, norm = normal(1, 2, 7, 5), {name: normal(6, seed=seed) ** 2 for seed, name in enumerate("gbmv")}
    body = f"c = ConvTranspose<strides=[2, 2], group={groups}>(x, w) y = BatchNormalization(c, g, b, m, v)"
    proto = model(body, {"x": x}, w=normal(*weight), **norm)
    assert ops(checked_stages(proto, [x])["fold_affine"]) == {"ConvTranspose": 1}


def test_a_lone_window_in_the_padding_gives_the_bias():
    assert_tosa_agrees(*window("Conv", (1, 2, 3, 4), (5, 2, 2, 1), strides=[9, 1], pads=[4, 0, 0, 0]))


@pytest.mark.parametrize("p", [1, 2, 3])
def test_global_lp_pool(p):
    proto, x = window("GlobalLpPool", (2, 3, 4, 5), p=p)
    program = lower(load(proto).import_graph([x]), [x], [[x]], FP)
    expected = np.linalg.norm(x.reshape(2, 3, 1, 1, -1), p, axis=-1)
    np.testing.assert_allclose(run_tosa(program, [x])[0], expected, rtol=1e-5, strict=True)


def test_the_indices_of_a_max_pool_are_refused():
    x = normal(1, 2, 4, 5)
    with pytest.raises(UnsupportedModel, match="indices of their maxima"):
        stages(model("y, at = MaxPool<kernel_shape=[2, 3]>(x)", {"x": x}, "y at"), [x])
