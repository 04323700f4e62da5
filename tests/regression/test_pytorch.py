"""PyTorch models. They need the `torch` extra."""

import pytest


@pytest.fixture
def torch():
    module = pytest.importorskip("torch", reason="needs the torch extra")
    module.manual_seed(0)
    return module


def test_module(hilt, torch):
    nn = torch.nn
    model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(280, 10))
    samples = [torch.rand(1, 3, 12, 16) for _ in range(16)]
    hilt.check(model.eval(), torch.rand(1, 3, 12, 16), calibration=samples)


def test_exported_program(hilt, torch):
    model = torch.nn.Sequential(torch.nn.Linear(24, 16), torch.nn.Tanh(), torch.nn.Linear(16, 9))
    x = torch.randn(5, 24)
    hilt.check(torch.export.export(model.eval(), (x,)), x)
