"""What a deployment needs of a source: its folded inputs, a snapshot, and a choice of outputs."""

from types import SimpleNamespace

import numpy as np
import pytest

torch = pytest.importorskip("torch")

from torch import nn  # noqa: E402
from torch.nn import functional as F  # noqa: E402

from hilt.passes.base.errors import ConfigError, InputError, UnsupportedModel  # noqa: E402
from hilt.passes.frontends.inputs import conform_inputs  # noqa: E402
from hilt.passes.frontends.load import load  # noqa: E402
from hilt.passes.graph.host import HostRunner  # noqa: E402
from support.torch_models import Function, assert_source_imports, randn  # noqa: E402

X = randn(2, 3, 4)
ELSEWHERE = randn(4)

SCALARS = {
    "values": (lambda x, n, gain: x * gain + n, [False, False, False]),
    "axis": (lambda x, n, gain: x.sum(n) * gain, [False, True, False]),
    "branch": (lambda x, n, gain: x * gain if n > 1 else x, [False, True, False]),
    "number": (lambda x, n, gain: x * int(n) * gain, [False, True, False]),
    "float number": (lambda x, n, gain: x * gain.item() + n, [False, False, False]),
    "translated": (lambda x, n, gain: (x * gain + n).cumsum(0), [False, False, False]),
    "cond": (
        lambda x, n, gain: torch.cond(n > 1, torch.sin, torch.cos, (x * gain,)),
        [False, False, False],
    ),
}


@pytest.mark.parametrize("name", SCALARS)
def test_only_folded_inputs_have_to_keep_their_values(name):
    function, folded = SCALARS[name]
    source = load(Function(function))
    model = source.import_graph(conform_inputs(source, [X, 2, 0.5]))
    assert [value.meta.get("folded", False) for value in model.graph.inputs] == folded
    later = [randn(2, 3, 4, seed=1), torch.tensor(2 if folded[1] else 1), torch.tensor(3.0)]
    (actual,) = HostRunner(model).run([x.numpy() for x in later])
    np.testing.assert_allclose(actual, function(*later), rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("dynamic", [None, (({0: torch.export.Dim.AUTO}, None),)])
def test_an_exported_program_folds_no_input(dynamic):
    module = Function(lambda x, n: x * n.item())
    source = load(torch.export.export(module, (X, torch.tensor(2)), dynamic_shapes=dynamic))
    model = source.import_graph([X.numpy(), np.array(2)])
    assert not any(value.meta.get("folded") for value in model.graph.inputs)
    np.testing.assert_array_equal(HostRunner(model).run([X.numpy(), np.array(5)]), [X * 5])


class Scaled(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer, self.norm, self.offset = nn.Linear(4, 4), nn.BatchNorm1d(3), randn(4)
        self.step = lambda x: self.norm(self.layer(x))

    def forward(self, input):  # A copy of a graph renames an input that has a builtin's name.
        y = self.step(input) + self.offset
        y[0] = 1  # Importing this rewrites the program.
        return y


FORMS = {
    "module": lambda module: module,
    "program": lambda module: torch.export.export(module, (X,)),
    "dynamic": lambda module: torch.export.export(module, (X,), dynamic_shapes=[{0: torch.export.Dim.AUTO}]),
}


@pytest.mark.parametrize("form", FORMS)
def test_later_changes_do_not_reach_a_snapshot(form):
    module = Scaled().eval()
    expected, source = module(X), load(FORMS[form](module))
    snapshot = source.snapshot()
    module.train()(X).square().sum().backward()
    torch.optim.SGD(module.parameters(), lr=1).step()
    module.load_state_dict(Scaled().layer.state_dict(prefix="layer."), strict=False)
    module.offset.add_(1)
    assert not np.allclose(source.run([X.numpy()])[0], expected.detach())
    model = assert_source_imports(snapshot, X, direct=None, expected=[expected])
    assert [value.name for value in model.graph.inputs] == ["input"]
    assert (snapshot.name, snapshot.inputs) == (source.name, source.inputs)
    np.testing.assert_allclose(*snapshot.run_in_float64([X.numpy()]), expected.detach(), atol=1e-5)


def test_later_edits_of_a_graph_do_not_reach_a_snapshot():
    program = torch.export.export(Function(torch.sin), (X,))
    snapshot = load(program).snapshot()
    (node,) = program.graph.find_nodes(op="call_function", target=torch.ops.aten.sin.default)
    node.target = torch.ops.aten.cos.default
    program.graph_module.recompile()
    assert_source_imports(snapshot, X, expected=[X.sin()])


def test_a_snapshot_enters_evaluation_mode_once():
    class Merging(nn.Linear):
        def train(self, mode=True):
            self.weight.data += 1
            return super().train(mode)

    module = Merging(4, 4)
    snapshot = load(module).snapshot()
    assert_source_imports(snapshot, X, expected=[module.eval()(X)])


def test_a_snapshot_that_still_calls_the_original_is_refused():
    module = Scaled()
    outside = SimpleNamespace(module=module)
    module.step = lambda x: outside.module.norm(x)
    with pytest.raises(InputError, match="still calls the original's 'norm'"):
        load(module).snapshot().run([X.numpy()])


def three(x):
    return x.sin(), {"none": None, "cos": x.cos()}, x


@pytest.mark.parametrize("form", ["module", "program", "exported by hilt"])
def test_kept_outputs_have_their_names_and_the_given_order(form):
    module = Function((lambda x: (ELSEWHERE + 1, three(x))[1]) if form == "exported by hilt" else three)
    source = load(torch.export.export(module, (X,)) if form == "program" else module)
    for kept, names, expected in (
        (source.keeping([2, "output_1"]), ["output_2", "output_1"], [X, X.cos()]),
        (source.keeping(["output_1"]).snapshot(), ["output_1"], [X.cos()]),
        (source.keeping([2, 0]).keeping([1]), ["output_0"], [X.sin()]),
        (source, ["output_0", "output_1", "output_2"], [X.sin(), X.cos(), X]),
    ):
        model = assert_source_imports(kept, X, expected=expected)
        assert [value.name for value in model.graph.outputs] == names
        assert len(model.graph) == len(names)
        np.testing.assert_allclose(kept.run_in_float64([X.numpy()]), expected, atol=1e-6)


def test_the_only_output_and_a_wrong_one():
    source = load(nn.ReLU())
    assert assert_source_imports(source.keeping(["output"]), X).graph.outputs[0].name == "output"
    wrong = source.keeping(["output_0"])
    for step in (wrong.import_graph, wrong.run, wrong.run_in_float64):
        with pytest.raises(ConfigError, match="output_0"):
            step([X.numpy()])


OBSTACLES = {
    "no translation": lambda x: torch.special.bessel_j0(x).relu_(),
    "refused form": lambda x: F.interpolate(x, scale_factor=1.1).relu_(),
    "complex": lambda x: torch.complex(x, x),
    "nested lists": lambda x: torch.histogramdd(x, bins=[2] * 4)[1][0] + 1,
    "in a branch": lambda x: torch.cond(
        x.sum() > 0, lambda y: F.interpolate(y, scale_factor=1.1).sum(), torch.sum, (x,)
    ),
}


@pytest.mark.parametrize("name", OBSTACLES)
def test_a_dropped_output_is_no_obstacle(name):
    source = load(Function(lambda x: (OBSTACLES[name](x), x.sin())))
    model = assert_source_imports(source.keeping([1]), X, expected=[X.sin()])
    assert [node.op_type for node in model.graph] == ["Sin"]
    with pytest.raises(UnsupportedModel):
        source.keeping([0]).import_graph([X.numpy()])


def test_a_write_on_the_way_to_a_dropped_output_still_counts():
    def forward(x):
        y = x + 1
        return y[0].relu_(), y

    assert_source_imports(load(Function(forward)).keeping([1]), X, direct=None, expected=[forward(X)[1]])
