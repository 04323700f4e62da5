"""Eight PyTorch models with seeded weights and N(0, 1) data, on which hilt is compared with other tools.

The figures quoted for those tools hold only for these very numbers, so the order in which layers are
created and samples are drawn must not change.
"""

from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import nn

CALIBRATION_SAMPLES = 8


@dataclass(frozen=True)
class TorchCase:
    model: nn.Module
    inputs: tuple
    """Held out from calibration."""
    calibration: list


class Pairwise(nn.Module):
    """A function of two tensors, as a module."""

    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x, y):
        return self.function(x, y)


class RootMeanSquareNorm(nn.Module):
    def __init__(self):
        super().__init__()
        self.gain = nn.Parameter(0.5 + torch.rand(64))

    def forward(self, x):
        power = torch.mean(x * x, dim=-1, keepdim=True)
        return x * (power + 1e-6).rsqrt() * self.gain


class Shortcut(nn.Sequential):
    def forward(self, x):
        return x + super().forward(x)


def normalised(*args, **kwargs):
    conv = nn.Conv2d(*args, **kwargs, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(conv.out_channels))


def depthwise(width, stride=1):
    return normalised(width, width, 3, stride=stride, padding=1, groups=width)


def with_classifier(features, width, classes):
    return features.extend([nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(width, classes)])


def ds_cnn():
    features = nn.Sequential(normalised(1, 64, (10, 4), stride=2, padding=(5, 1)), nn.ReLU())
    for _ in range(4):
        features.extend([depthwise(64), nn.ReLU(), normalised(64, 64, 1), nn.ReLU()])
    return with_classifier(features, 64, 12)


def mobilenet_v2():
    widths = [16] + [24] * 2 + [32] * 3 + [64] * 4 + [96] * 3 + [160] * 3 + [320]
    halves_on_reaching = {24, 32, 64, 160}
    features = nn.Sequential(normalised(3, 32, 3, stride=2, padding=1), nn.ReLU6())
    features.extend([depthwise(32), nn.ReLU6(), normalised(32, 16, 1)])
    for before, after in pairwise(widths):
        stride = 2 if before != after and after in halves_on_reaching else 1
        wide = 6 * before
        block = Shortcut() if before == after else nn.Sequential()
        block.extend([normalised(before, wide, 1), nn.ReLU6(), depthwise(wide, stride), nn.ReLU6()])
        features.append(block.append(normalised(wide, after, 1)))
    return with_classifier(features.extend([normalised(320, 1280, 1), nn.ReLU6()]), 1280, 1000)


# Name: (what makes the model, how many inputs it has, their shape).
RECIPES = {
    "add": (lambda: Pairwise(torch.add), 2, (1, 16, 32, 32)),
    "conv_relu": (lambda: nn.Sequential(nn.Conv2d(8, 16, 3, padding=1), nn.ReLU()), 1, (1, 8, 32, 32)),
    "conv_transpose": (lambda: nn.ConvTranspose2d(8, 8, 4, stride=2, padding=1), 1, (1, 8, 16, 16)),
    "cosine": (lambda: Pairwise(torch.cosine_similarity), 2, (64, 64)),
    "rms_norm": (RootMeanSquareNorm, 1, (1, 16, 64)),
    "linear_softmax": (lambda: nn.Sequential(nn.Linear(64, 10), nn.Softmax(dim=-1)), 1, (16, 64)),
    "ds_cnn": (ds_cnn, 1, (1, 1, 49, 10)),
    "mobilenet_v2": (mobilenet_v2, 1, (1, 3, 224, 224)),
}
NAMES = tuple(RECIPES)


def build(name):
    make_model, input_count, shape = RECIPES[name]
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        model = make_model()
    generator = torch.Generator().manual_seed(1)

    def draw():
        return tuple(torch.randn(shape, generator=generator) for _ in range(input_count))

    calibration = [draw() for _ in range(CALIBRATION_SAMPLES)]
    # Left at mean 0 and variance 1, batch norms let the signal fade until the output ignores the input.
    torch.optim.swa_utils.update_bn([torch.cat([sample[0] for sample in calibration])], model)
    return TorchCase(model.eval(), draw(), calibration)
