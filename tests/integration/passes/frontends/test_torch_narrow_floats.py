"""bfloat16 and float8 modules and inputs."""

import ml_dtypes
import numpy as np
import pytest
import torch
from torch import nn

from hilt.harness import Mismatch, connect
from support.float_gpus import ON_CPU, connect_to
from support.torch_models import Function, randn

FLOAT8 = [torch.float8_e4m3fn, torch.float8_e5m2, torch.float8_e4m3fnuz, torch.float8_e5m2fnuz]


@pytest.fixture(scope="module", params=["tosa-fp", "ort"])
def target(request, tmp_path_factory):
    name, folder = request.param, tmp_path_factory.mktemp("lab")
    with connect_to(folder, ON_CPU[name]) if name in ON_CPU else connect(name) as connected:
        yield connected


def layers():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(16, 32), nn.LayerNorm(32), nn.GELU(), nn.Linear(32, 4)).bfloat16()


def test_a_bfloat16_module(target):
    x = randn(3, 16).bfloat16()
    result = target.check(layers(), x)
    assert result.outputs[0].dtype == ml_dtypes.bfloat16
    np.testing.assert_allclose(result.outputs[0].astype(np.float32), layers()(x).detach().float(), atol=0.01)
    target.check(torch.export.export(layers(), (x,)), x)


def test_a_fault_in_a_bfloat16_module_shows(target):
    wrong = layers()
    wrong[3].weight.data *= 1.2
    with pytest.raises(Mismatch):
        target.check(wrong, randn(3, 16).bfloat16(), source=layers())


@pytest.mark.parametrize("dtype", [torch.bfloat16, *FLOAT8])
def test_a_cast_rounds_as_pytorchs(target, dtype):
    """Every value of the type, the ties between neighbours, and their neighbours in float32."""
    bits = torch.arange(-128, 128).to(torch.int8) if dtype in FLOAT8 else torch.arange(3000, 29000, 7).short()
    bits = bits if dtype in FLOAT8 else torch.cat([bits, bits + 1])
    grid = bits.view(dtype).float().sort().values
    grid = grid[grid.isfinite()]
    ties = (grid[1:] + grid[:-1]) / 2
    x = torch.cat([grid, ties, ties.nextafter(grid[1:]), ties.nextafter(grid[:-1])])
    (actual,) = target.run(Function(lambda x: x.to(dtype).float()), x)
    np.testing.assert_array_equal(actual, x.to(dtype).float())


@pytest.mark.parametrize("dtype", FLOAT8)
def test_float8_inputs_weights_and_outputs(target, dtype):
    module = Function(lambda self, x: (x.float() @ self.w.float()).to(dtype), w=randn(8, 4).to(dtype))
    x = randn(2, 8, seed=1).to(dtype)
    (actual,) = target.check(module, x).outputs
    assert str(actual.dtype) == str(dtype).removeprefix("torch.")
    np.testing.assert_array_equal(actual.astype(np.float32), module(x).float())


def test_a_bfloat16_module_is_quantized_like_any_other():
    with connect("corstone-300:model") as target:
        assert target.check(layers(), randn(3, 16).bfloat16()).sqnr_db > 25
