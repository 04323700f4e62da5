"""However a module's code reaches its layers, hilt runs a copy in evaluation mode, never the user's."""

import copy
import weakref
from functools import partial
from types import MethodType, SimpleNamespace

import numpy as np
import pytest

torch = pytest.importorskip("torch")

from torch import nn  # noqa: E402

from hilt.passes.base.errors import InputError  # noqa: E402
from hilt.passes.frontends.load import load  # noqa: E402
from support.torch_models import Function, assert_imports, randn  # noqa: E402

X = randn(6, 4)
GLOBAL = None


class Gain(nn.Module):
    def forward(self, x):
        return x * (2 if self.training else 3)


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.gain = nn.BatchNorm1d(4), Gain()

    def layers(self, x):
        return self.gain(self.norm(x)) + self.training

    def forward(self, x):
        return self.step(x)


def through_a_global(x):
    return GLOBAL.layers(x)


def through_a_hook(net):
    net.register_forward_hook(lambda module, inputs, output: net.layers(output))
    return nn.Identity()


def through_recursion(net):
    def step(x, depth=2):
        return step(x, depth - 1) if depth else net.layers(x)

    return step


def through_its_class(net):
    net.__class__ = type("Sub", (Net,), {"other": lambda self, x: net.layers(x)})
    return lambda x: net.other(x)


def capturing(captured, call):
    return lambda x: call(captured, x)


WAYS = {
    "closure": lambda net: lambda x: net.layers(x),
    "default argument": lambda net: lambda x, owner=net: owner.layers(x),
    "keyword default": lambda net: lambda x, *, owner=net: owner.layers(x),
    "global": lambda net: through_a_global,
    "global function": lambda net: lambda x: through_a_global(x),
    "bound method": lambda net: net.layers,
    "captured method": lambda net: capturing(net.layers, lambda method, x: method(x)),
    "method with a closure": lambda net: MethodType(lambda _, x: net.layers(x), net),
    "partial": lambda net: partial(Net.layers, net),
    "partial of a closure": lambda net: partial(lambda x, unused: net.layers(x), unused=1),
    "captured partial": lambda net: capturing(partial(Net.layers, net), lambda function, x: function(x)),
    "captured list": lambda net: capturing([{"net": (net,)}], lambda held, x: held[0]["net"][0].layers(x)),
    "held tuple": lambda net: partial(lambda steps, x: steps[0][0](x), [(lambda x: net.layers(x),)]),
    "weak reference": lambda net: partial(lambda owner, x: owner().layers(x), weakref.ref(net)),
    "weak proxy": lambda net: partial(lambda owner, x: owner.layers(x), weakref.proxy(net)),
    "decorated": lambda net: torch.no_grad()(lambda x: net.layers(x)),
    "hook": through_a_hook,
    "recursion": through_recursion,
    "class": through_its_class,
}


@pytest.mark.parametrize("way", WAYS)
def test_ways_to_reach_the_module(way, monkeypatch):
    net = Net()
    monkeypatch.setitem(globals(), "GLOBAL", net)
    expected, state = Net().eval().layers(X), copy.deepcopy(net.state_dict())
    net.step = WAYS[way](net)
    assert_imports(net, X, expected=[expected])
    assert_imports(
        Function(lambda self, x: self.net(x) + ELSEWHERE, net=net), X, expected=[expected + ELSEWHERE]
    )
    assert all(module.training for module in net.modules())
    torch.testing.assert_close(net.state_dict(), state, rtol=0, atol=0)


ELSEWHERE = randn(4)
"""A global tensor sends a module through torch.export."""


def test_layers_that_are_not_registered():
    captured, listed = Gain(), nn.BatchNorm1d(4)
    net = Function(lambda self, x: captured(self.plain[0](x)), plain=[listed])
    assert_imports(net, X, expected=[nn.BatchNorm1d(4).eval()(X) * 3])
    assert (captured.training, listed.training, listed.num_batches_tracked) == (True, True, 0)


def test_captured_tensors_start_each_run_afresh():
    count, buffer = torch.ones(()), nn.Buffer(torch.ones(()))
    net = Function(lambda self, x: x * count.add_(1) * self.bump(2) * self.buffer, buffer=buffer)
    net.bump = net.buffer.add_
    source = load(net)
    for _ in range(2):
        np.testing.assert_allclose(*source.run([X.numpy()]), X * 18, rtol=1e-6)
    assert count == net.buffer == 1


def test_a_hook_still_reports_to_its_owner():
    net, seen, calls = nn.Linear(4, 2), [], 0

    def hook(module, inputs, output):
        nonlocal calls
        calls += 1
        seen.append(output * net.training)

    net.register_forward_hook(hook)
    for _ in range(2):
        load(net).run([X.numpy()])
    assert calls == len(seen) == 2
    assert not any(each.any() for each in seen)


def test_a_way_that_copying_does_not_follow_is_refused():
    net = Net()
    outside = SimpleNamespace(net=net)
    net.step = lambda x: outside.net.norm(x)
    for step in (load(net).run, load(net).import_graph):
        with pytest.raises(InputError, match="still calls the original's 'norm'"):
            step([X.numpy()])
    assert not net.norm.num_batches_tracked
    net(X)


@pytest.mark.parametrize("exported", [False, True])
def test_run_in_float64(exported):
    def forward(self, x, rows):
        return (self.layer(x.to(self.offset.dtype)) + self.offset + 1e6 - 1e6)[rows], rows + 1

    net, rows = Function(forward, layer=nn.Linear(4, 3), offset=randn(3)), torch.tensor([4, 1])
    model = torch.export.export(net, (X, rows)) if exported else net
    values, indices = load(model).run_in_float64([X.numpy(), rows.numpy()])
    expected = (copy.deepcopy(net.layer).double()(X.double()) + net.offset)[rows].detach().numpy()
    np.testing.assert_allclose(values, expected, atol=1e-9, strict=True)
    np.testing.assert_array_equal(indices, rows + 1, strict=True)
    assert {x.dtype for x in (*model.parameters(), net.offset)} == {torch.float32}


def test_what_cannot_run_in_float64():
    net = Function(lambda self, x: self.layer(x.float()), layer=nn.Linear(4, 3))
    assert load(net).run_in_float64([X.numpy()]) is None
