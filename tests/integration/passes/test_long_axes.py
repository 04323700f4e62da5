"""An NPU's axis holds 65,536 values. Images and recordings have longer axes, or products of axes."""

import numpy as np
import pytest

from hilt.harness import UnsupportedModel, connect
from hilt.targets.ethosu.vela.workarounds.long_sums import FencedLongSums
from support.graphs import model, normal

LONG = 70_001
CASES = {
    "two images to channels-last": ("y = Transpose<perm=[0,2,3,1]>(x)", (2, 3, 240, 320), {}),
    "a long row to a column": ("y = Transpose(x)", (2, LONG), {}),
    "five axes reversed": ("y = Transpose(x)", (3, 20, 2, 50, 40), {}),
    "pixel shuffle": ('y = DepthToSpace<blocksize=2, mode="CRD">(x)', (1, 4, 240, 320), {}),
    "convolution": ("y = Conv<strides=[4], pads=[3,3]>(x, w)", (1, 2, LONG), {"w": normal(3, 2, 7)}),
    "max pool": ("y = MaxPool<kernel_shape=[3], strides=[2]>(x)", (1, 2, LONG), {}),
    "average pool": ("y = AveragePool<kernel_shape=[4], strides=[4]>(x)", (1, 2, LONG), {}),
    "global pool": ("a = Abs(x) y = GlobalAveragePool(a)", (1, 2, 300, 301), {}),
    "maximum": ("y = ReduceMax(x, axes)", (2, LONG), {"axes": [1]}),
    "sum across long rows": ("y = ReduceSum(x, axes)", (3, LONG), {"axes": [0]}),
    "sum down a long column": ("a = Abs(x) y = ReduceSum(a, axes)", (LONG, 2), {"axes": [0]}),
    "softmax": ("y = Softmax(x)", (1, LONG), {}),
}


@pytest.mark.parametrize("activations", ["int8", "int16"])
@pytest.mark.parametrize("name", ["corstone-300:model", "corstone-320:model"])
@pytest.mark.parametrize(("body", "shape", "constants"), CASES.values(), ids=CASES)
def test_size_is_no_reason_to_refuse(body, shape, constants, name, activations):
    x = normal(*shape)
    with connect(name) as target:
        result = target.check(
            model(body, {"x": x}, **constants), x, activations=activations, sram_bytes=2**23
        )
    assert result.max_steps == 0


@pytest.mark.parametrize("best", [(0, 1), (32_767, 32_768), (37_233, LONG - 1), (LONG - 1,)])
def test_argmax_finds_the_first_of_the_best(best):
    x = normal(1, LONG)
    x[0, best] = 9
    with connect("corstone-300:model") as target:
        (index,) = target.run(model("y = ArgMax<axis=1>(x)", {"x": x}), x)
    np.testing.assert_array_equal(index, [[best[0]]])


def test_what_vela_refuses_only_in_company_is_named_and_can_fall_back(monkeypatch):
    monkeypatch.delattr(FencedLongSums, "reduce")
    x = normal(3, 66_000)
    proto = model("[squash] t = Tanh(x) [total] s = ReduceSum(t, axis) y = Sin(s)", {"x": x}, axis=[1])
    with connect("corstone-300:model") as target:
        with pytest.raises(UnsupportedModel, match="after the operators before it") as caught:
            target.deploy(proto, x)
        assert [each.node for each in caught.value.refusals] == ["total"]
        assert target.run(proto, x, fallback="host")[0].shape == (3, 1)
        assert [each.node for each in target.deploy(proto, x, fallback="host").program.host_nodes] == [
            "total"
        ]
