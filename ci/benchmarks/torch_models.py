"""The PyTorch models that both tools get."""

import hashlib

import torch
from torch import nn

from support.torch_cases import TorchCase, normalised


class InverseRoot(nn.Module):
    def forward(self, x):
        return (x * x + 0.5).rsqrt()


def warm_up_case():
    """Has the cases' main kinds of layer, to trigger their lazy imports, but none of their shapes."""
    torch.manual_seed(2)
    layers = nn.Sequential(nn.ConvTranspose2d(2, 4, 2, stride=2), InverseRoot(), normalised(4, 3, 3))
    model = layers.extend([nn.ReLU6(), nn.Linear(6, 7), nn.Softmax(dim=-1)]).eval()
    inputs = (torch.randn(1, 2, 3, 4),)
    return TorchCase(model, inputs, [inputs])


def fingerprint(case):
    """Equal for cases with the same weights and data."""
    digest = hashlib.sha256()
    for tensors in (case.model.state_dict().values(), case.inputs, *case.calibration):
        for tensor in tensors:
            digest.update(tensor.numpy().tobytes())
    return digest.hexdigest()
