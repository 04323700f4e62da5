"""Models that PyTorch has prepared for quantization or quantized. Their own scales are deployed."""

import importlib.util
import json

import numpy as np
import pytest
import torch
from torch import nn
from torch.ao import quantization as tq
from torch.ao.quantization import quantize_fx

from hilt.harness import InputError, connect
from support.torch_models import randn

pytestmark = pytest.mark.filterwarnings("ignore:.*(deprecated|reduce_range|quant_min and quant_max)")

X = randn(1, 3, 12, 12)


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.quant, self.dequant = tq.QuantStub(), tq.DeQuantStub()
        self.add = torch.ao.nn.quantized.FloatFunctional()
        self.stem = nn.Sequential(nn.Conv2d(3, 8, 3, 2), nn.BatchNorm2d(8), nn.ReLU())
        self.depthwise = nn.Conv2d(8, 8, 3, padding=1, groups=8)
        self.pool, self.head = nn.MaxPool2d(2), nn.Linear(32, 10)

    def forward(self, x):
        x = self.stem(self.quant(x))
        return self.dequant(self.head(self.pool(self.add.add(x, self.depthwise(x))).flatten(1)))


def trained(model):
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    for seed in range(8):
        optimizer.zero_grad()
        (model(randn(8, 3, 12, 12, seed=seed)) - randn(8, 10)).square().mean().backward()
        optimizer.step()
    return model


def prepared(backend="x86"):
    model = tq.fuse_modules_qat(Net(), ["stem.0", "stem.1", "stem.2"])
    model.qconfig = tq.get_default_qat_qconfig(backend)
    return tq.prepare_qat(model)


def prepared_fx():
    return quantize_fx.prepare_qat_fx(Net(), tq.get_default_qat_qconfig_mapping("x86"), (X,))


FORMS = {
    "prepared": lambda: trained(prepared()),
    "prepared per tensor": lambda: trained(prepared("qnnpack")),
    "observed first": lambda: trained(prepared().apply(tq.disable_fake_quant)).apply(tq.enable_fake_quant),
    "converted": lambda: tq.convert(trained(prepared()).eval()),
    "prepared by FX": lambda: trained(prepared_fx()),
    "converted by FX": lambda: quantize_fx.convert_fx(trained(prepared_fx())),
    "FX's reference": lambda: quantize_fx.convert_to_reference_fx(trained(prepared_fx())),
}


def frozen_output(model):
    with torch.no_grad():
        return model.eval().apply(tq.disable_observer)(X).numpy()


@pytest.mark.parametrize("name", ["tosa-fp", "corstone-300:model"])
@pytest.mark.parametrize("form", FORMS)
def test_the_device_gives_the_models_own_steps(form, name):
    model = FORMS[form]()
    with connect(name) as target:
        (actual,) = target.check(model, X).outputs
    right = frozen_output(model)
    step = np.diff(np.unique(np.concatenate([right, actual]))).min()
    assert step > np.abs(right).max() / 256
    np.testing.assert_allclose(actual, right, atol=1.01 * step)
    assert (np.abs(actual - right) < step / 100).mean() >= 0.8


def test_the_scales_are_kept_and_no_observer_moves(tmp_path):
    model = trained(prepared())
    before = {name: x.clone() for name, x in model.state_dict().items()}
    with connect("corstone-300:model") as target:
        net = target.deploy(model, X)
        net.check(3 * X)
        net.save(tmp_path)
    manifest = json.loads((tmp_path / "manifest.json").read_text())
    for ports, layer in (("inputs", model.quant), ("outputs", model.head)):
        assert manifest[ports][0]["scale"] == pytest.approx(layer.activation_post_process.scale.item())
    assert model.training
    assert all(torch.equal(x, before[name]) for name, x in model.state_dict().items())


def test_a_quantizer_without_a_scale_is_refused():
    with connect("tosa-int") as target, pytest.raises(InputError, match="has seen no data"):
        target.check(prepared(), X)


def test_executorchs_quantized_programs_load_without_torchao(test_data):
    assert importlib.util.find_spec("torchao") is None
    folders = sorted(path.parent for path in test_data.glob("shipped/*/quantized.pt2"))
    assert folders
    with connect("corstone-300:model") as target:
        for folder in folders:
            inputs = [np.load(path) for path in sorted(folder.glob("input_0_*.npy"))]
            if all(x.dtype == np.float32 for x in inputs):
                result = target.check(folder / "quantized.pt2", *inputs, source=folder / "float.pt2")
                has_float_op = folder.name == "pte-two-delegates"
                assert result.calibrated_on_inputs == has_float_op
                if not has_float_op:
                    np.testing.assert_array_equal(result.outputs[0], np.load(folder / "expected_0_0.npy"))
