"""A module that writes to its buffers keeps them from run to run of a deployment."""

import json

import numpy as np
import pytest
import torch
from torch import nn

from hilt.harness import Mismatch, UnsupportedModel, connect
from support.graphs import sqnr_db
from support.torch_models import randn

TOKENS = [randn(1, 1, 8, seed=seed) for seed in range(6)]


class Decoder(nn.Module):
    """Attention over a cache, into which each step writes at a position that it counts."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.project = nn.Linear(8, 8)
        self.register_buffer("cache", torch.zeros(1, 8, 8))
        self.register_buffer("position", torch.zeros(1, dtype=torch.int64))

    def forward(self, x):
        self.cache.index_copy_(1, self.position, self.project(x))
        mask = (torch.arange(8) <= self.position)[None]
        self.position.add_(1).clamp_(max=7)
        return nn.functional.scaled_dot_product_attention(x, self.cache, self.cache, mask)


class Window(nn.Module):
    """A streaming convolution, which assigns to its buffer."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.conv = nn.Conv1d(1, 4, 5)
        self.register_buffer("past", torch.zeros(1, 1, 4))

    def forward(self, x):
        joined = torch.cat([self.past, x], -1)
        self.past = joined[..., -4:]
        return self.conv(joined)


class Leaky(nn.Module):
    def __init__(self, keep=0.5):
        super().__init__()
        self.keep = keep
        self.register_buffer("total", torch.ones(1, 1, 8))

    def forward(self, x):
        self.total[:] = self.keep * self.total + x
        return self.total * 2


def stream(module, tokens=TOKENS):
    with torch.no_grad():
        return [module(x).numpy().copy() for x in tokens]


@pytest.mark.parametrize(("name", "least_db"), [("tosa-fp", 100), ("corstone-300:model", 22)])
@pytest.mark.parametrize("kind", [Decoder, Window, Leaky])
def test_each_run_goes_on_from_the_last(kind, name, least_db):
    module = kind()
    with connect(name) as target:
        net = target.deploy(module, TOKENS[0], calibration=TOKENS)
        actual = [net.check(x).outputs if step % 2 else net.run(x) for step, x in enumerate(TOKENS)]
        again = target.deploy(module, TOKENS[0], calibration=TOKENS).run(TOKENS[0])
    assert min(sqnr_db(right, got) for right, (got,) in zip(stream(module), actual, strict=True)) > least_db
    np.testing.assert_array_equal(again, actual[0])


def test_an_exported_program_keeps_its_state(tmp_path):
    torch.export.save(torch.export.export(Decoder(), (TOKENS[0],)), tmp_path / "decoder.pt2")
    with connect("tosa-fp") as target:
        net = target.deploy(tmp_path / "decoder.pt2", TOKENS[0])
        actual = [net.check(x).outputs[0] for x in TOKENS]
    np.testing.assert_allclose(actual, stream(Decoder()), atol=1e-5)


def test_a_split_model_keeps_its_state():
    class WithDeterminant(Leaky):
        def forward(self, x):
            return super().forward(x).reshape(2, 2, 2).det().sin()

    with connect("tosa-fp") as target:
        net = target.deploy(WithDeterminant(), TOKENS[0], fallback="host")
        actual = [net.check(x).outputs[0] for x in TOKENS]
    np.testing.assert_allclose(actual, stream(WithDeterminant()), atol=1e-4)


def test_an_error_that_adds_up_in_the_state_fails():
    """Each step adds less than half a step of the state's grid."""
    small = torch.full((1, 1, 8), 0.003)
    with connect("tosa-int") as target:
        net = target.deploy(Leaky(keep=1), small, calibration=[small, small + 1])
        with pytest.raises(Mismatch, match="quantization of the state"):
            [net.check(small) for _ in range(200)]


def test_evaluate_runs_the_samples_as_a_stream(monkeypatch):
    monkeypatch.setenv("HILT_CORES", "3")
    monkeypatch.setattr("hilt.harness.evaluate.spread.ALONE_S", 0)
    data = list(zip(TOKENS, stream(Leaky()), strict=True))
    with connect("tosa-fp") as target:
        score = target.deploy(Leaky(), TOKENS[0]).evaluate(data, lambda y, right: -np.abs(y[0] - right).max())
    assert min(score.device, score.source) > -1e-5


def test_the_manifest_says_what_to_carry(tmp_path):
    with connect("corstone-300:model") as target:
        target.deploy(Window(), TOKENS[0], calibration=TOKENS).save(tmp_path)
    manifest = json.loads((tmp_path / "manifest.json").read_text())
    ((pair),) = manifest["carried"]
    given, taken = manifest["outputs"][pair["output"]], manifest["inputs"][pair["input"]]
    assert (given["name"], taken["name"]) == ("past.next", "past")
    assert [given[key] for key in ("scale", "zero_point")] == [taken[key] for key in ("scale", "zero_point")]


def test_state_that_cannot_be_kept_stops_the_second_run():
    class Growing(nn.Module):
        def __init__(self):
            super().__init__()
            self.seen = torch.zeros(1, 1, 8)

        def forward(self, x):
            self.seen = torch.cat([self.seen, x], 1)
            return self.seen.sum(1)

    with connect("tosa-fp") as target:
        (net := target.deploy(Growing(), TOKENS[0])).check(TOKENS[0])
        with pytest.raises(UnsupportedModel, match=r"seen .*register_buffer"):
            net.run(TOKENS[1])
