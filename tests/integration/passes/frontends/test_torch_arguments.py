"""Inputs as a module takes them: nested, by keyword, and with constants among them."""

from collections import OrderedDict, UserDict, namedtuple

import numpy as np
import pytest
import torch
from torch import nn

from hilt.harness import ConfigError, InputError, connect
from support.graphs import sqnr_db
from support.torch_models import randn

State = namedtuple("State", "h c")
A, B, C = (randn(2, 8, seed=seed) for seed in range(3))


class Mixer(nn.Module):
    def forward(self, x, parts=None, mode="add", factor=1.0, *, mask=None, flip=False):
        for weight, part in enumerate(parts.values() if hasattr(parts, "values") else parts or (), 2):
            x = x + weight * part if mode == "add" else x - weight * part
        x = x if mask is None else x * mask
        return (x.flip(-1) if flip else x) * factor


CALLS = {
    "tuple": ((A, (B, C)), {}),
    "list": ((A, [B, C]), {}),
    "dict": ((A, {"z": B, "a": C}), {}),
    "ordered dict": ((A, OrderedDict(z=B, a=C)), {}),
    "tokenizer's mapping": ((A, UserDict(z=B, a=C)), {}),
    "named tuple": ((A, State(B, C)), {}),
    "none": ((A, None, "add", 3), {}),
    "empty": ((A, ()), {}),
    "string and float": ((A, (B,), "sub", 0.25), {}),
    "keywords": ((A,), {"mask": B, "flip": True, "parts": [C]}),
    "keywords alone": ((), {"mask": B, "x": A}),
}


@pytest.fixture
def target():
    with connect("tosa-fp") as connected:
        yield connected


def exported(args, kwargs):
    plain = [dict(x) if isinstance(x, UserDict) else x for x in args]
    return torch.export.export(Mixer(), tuple(plain), kwargs)


@pytest.mark.parametrize("form", [lambda *_: Mixer(), exported], ids=["module", "exported"])
@pytest.mark.parametrize(("args", "kwargs"), CALLS.values(), ids=CALLS)
def test_a_call_gives_what_pytorch_gives(target, form, args, kwargs):
    (actual,) = target.check(form(args, kwargs), *args, kwargs=kwargs).outputs
    np.testing.assert_allclose(actual, Mixer()(*args, **kwargs), atol=1e-5)


def test_later_calls_are_matched_by_key_and_keep_constant_keywords(target):
    net = target.deploy(Mixer(), A, {"z": B, "a": C}, kwargs={"mask": A, "flip": True})
    (actual,) = net.run(C, {"a": A, "z": B}, kwargs={"mask": B})
    np.testing.assert_allclose(actual, Mixer()(C, [B, A], mask=B, flip=True), atol=1e-5)


@pytest.mark.parametrize(
    ("args", "kwargs", "message"),
    [
        ((A, (B,), "sub"), {"mask": C}, r"args\[2\] of this call is 'sub', but .* with 'add'"),
        ((A, (B,), "add"), {}, r"has no kwargs\['mask'\]"),
        ((A, (B, C), "add"), {"mask": C}, r"has args\[1\]\[1\], which the model does not take"),
        ((A, (B[:1],), "add"), {"mask": C}, r"input args\[1\]\[0\] was float32\[2, 8\]"),
    ],
)
def test_a_later_call_that_differs_is_refused(target, args, kwargs, message):
    net = target.deploy(Mixer(), A, (B,), "add", kwargs={"mask": C})
    with pytest.raises(InputError, match=message):
        net.run(*args, kwargs=kwargs)


def test_what_is_no_input_is_refused(target):
    with pytest.raises(InputError, match=r"args\[1\]\[0\] is of type object"):
        target.check(Mixer(), A, [object()])
    with pytest.raises(InputError, match="hold themselves"):
        target.check(Mixer(), A, [loop := [], loop.append(loop)])
    with pytest.raises(ConfigError, match="kwargs must map"):
        target.check(Mixer(), A, kwargs=[B])


@pytest.mark.parametrize(
    "sample", [lambda x, y: (x, {"mask": y}), lambda x, y: ((x,), {"mask": y, "flip": True})]
)
def test_samples_carry_keywords(sample):
    calibration = [sample(A, B), sample(10 * A, 10 * B)]
    with connect("tosa-int") as target:
        net = target.deploy(Mixer(), A, kwargs={"mask": B, "flip": True}, calibration=calibration)
        assert net.check(9 * A, kwargs={"mask": 9 * B}).sqnr_db > 25
        assert net.evaluate([(calibration[1], None)], "cosine").device > 0.999


def test_an_lstm_with_its_state_on_the_npu():
    torch.manual_seed(0)
    lstm = nn.LSTM(8, 16, batch_first=True)

    def call(seed):
        return randn(1, 5, 8, seed=seed), (randn(1, 1, 16, seed=seed) / 2, randn(1, 1, 16, seed=seed + 99))

    with connect("corstone-300:model") as target:
        outputs = target.check(lstm, *call(0), calibration=map(call, range(1, 40))).outputs
    sequence, state = lstm(*call(0))
    assert min(sqnr_db(a.detach(), b) for a, b in zip([sequence, *state], outputs, strict=True)) > 25
