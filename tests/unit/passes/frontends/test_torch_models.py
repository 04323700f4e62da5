import copy

import numpy as np
import pytest

torch = pytest.importorskip("torch")

from torch import nn  # noqa: E402
from torch.nn import functional as F  # noqa: E402

from hilt.passes.base.errors import InputError, UnsupportedModel  # noqa: E402
from hilt.passes.frontends.inputs import conform_inputs  # noqa: E402
from hilt.passes.frontends.load import load  # noqa: E402
from hilt.passes.frontends.made_up import random_inputs  # noqa: E402
from hilt.passes.graph.provenance import source_of  # noqa: E402
from support.torch_models import Function, assert_imports, randn  # noqa: E402

X = randn(2, 3, 5, 7)


def network(*tail):
    torch.manual_seed(0)
    features = nn.Sequential(
        nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(inplace=True), nn.Dropout(), *tail
    )
    return Function(lambda self, x: self.features(x) + 1, features=features)


def test_a_module_in_training_mode_is_evaluated_and_left_as_it_was():
    module = network()
    before = copy.deepcopy(module)
    model = assert_imports(module, X, expected=[copy.deepcopy(module).eval()(X)])
    assert all(child.training for child in module.modules())
    assert all(parameter.requires_grad for parameter in module.parameters())
    torch.testing.assert_close(module.state_dict(), before.state_dict(), rtol=0, atol=0)
    assert [source_of(node) for node in model.graph] == [
        ("features.0", "Conv2d"), ("features.1", "BatchNorm2d"), ("features.2", "ReLU"), ("add", "aten.add"),
    ]  # fmt: skip
    weight = model.graph.initializers["features.0.weight"].const_value.numpy()
    assert np.shares_memory(weight, module.features[0].weight.detach().numpy())
    assert not weight.flags.writeable


def test_other_ops_go_through_torch_onnx_quietly(capfd):
    module = network(Function(lambda x: x.cumsum(1)))
    model = assert_imports(module, X, direct=False)
    assert {("features.0", "Conv2d"), ("features.4", "aten.cumsum")} <= {source_of(n) for n in model.graph}
    assert capfd.readouterr() == ("", "")


def test_torch_onnx_keeps_unused_inputs_and_state():
    def forward(self, x, unused):
        self.count.add_(1)
        return x.cumsum(1) * self.count, None, x

    assert_imports(Function(forward, count=nn.Buffer(torch.ones(()))), X, X, direct=False)


def test_an_op_that_nothing_translates_is_named():
    source = load(network(Function(lambda x: torch.special.bessel_j0(x).cumsum(0))))
    with pytest.raises(UnsupportedModel) as raised:
        source.import_graph([X.numpy()])
    assert [(r.node, r.op) for r in raised.value.refusals] == [("features.4", "aten.special_bessel_j0")]


def test_a_module_that_cannot_be_traced_is_named(capfd):
    with pytest.raises(UnsupportedModel, match=r"features\.4 \(Function\): torch.export cannot trace"):
        load(network(Function(lambda x: x if x.sum() > 0 else -x))).import_graph([X.numpy()])
    assert capfd.readouterr() == ("", "")


def write_through_view(x):
    y = x * 2
    y[:, 1].relu_()
    y[..., 2:4] = x[..., :2]
    return y


def read_older_view(x):
    y = x + 1
    flat = y.flatten()
    y.mul_(3)
    return flat


def write_through_dropout(x):
    y = x + 1
    F.dropout(y, training=False).neg_()
    return y


def write_to_input(x):
    kept = x.clone()
    x += 1
    return x, kept


@pytest.mark.parametrize(
    "function", [write_through_view, read_older_view, write_through_dropout, write_to_input]
)
def test_in_place_ops(function):
    x = X.clone()
    expected = function(X.clone())
    assert_imports(Function(function), x, expected=expected if isinstance(expected, tuple) else [expected])
    assert torch.equal(x, X)


def test_a_run_leaves_the_users_buffers_alone():
    def forward(self, x):
        self.count += 1
        return x * self.count

    module = Function(forward, count=nn.Buffer(torch.ones(())))
    assert_imports(module, X, expected=[X * 2])
    assert module.count == 1


def test_nested_outputs_are_flattened_in_order():
    def forward(x):
        y = x + 1
        return {"z": y, "a": [x, None, (y, torch.ones(2))]}

    model = assert_imports(Function(forward), X, expected=[X + 1, X, X + 1, torch.ones(2)])
    assert len({value.name for value in model.graph.outputs}) == 4


def test_shared_parameters_buffers_and_constants():
    first, second = nn.Linear(7, 7), nn.Linear(7, 7)
    second.weight, second.offset = first.weight, randn(7)
    second.register_buffer("gain", randn(7, seed=1), persistent=False)

    def forward(self, x):
        return self.a.b(self.first(x)) * self.a.b.gain + self.a.b.offset + self.a.b.weight[0]

    module = Function(forward, first=first, a=nn.ModuleDict({"b": second}))
    assert_imports(module, X, expected=[module(X)])


def test_scalars_as_values_and_as_axes():
    assert_imports(Function(lambda x, gain, n: x * gain + n), X, 0.5, 2, expected=[X * 0.5 + 2])
    model = assert_imports(Function(lambda axis, x: x.sum(axis)), 2, X, expected=[X.sum(2)])
    assert len(model.graph.inputs) == 2


def test_tensors_as_inputs():
    x = X.double().requires_grad_().mT
    (array,) = conform_inputs(load(nn.ReLU()), [x])
    np.testing.assert_array_equal(array, X.mT.numpy(), strict=True)
    assert conform_inputs(load(nn.Linear(5, 2).double()), [x])[0].dtype == np.float64


def test_exported_programs_and_archives(tmp_path):
    module = network().eval()
    program = torch.export.export(module, (X,))
    torch.export.save(program, tmp_path / "m.pt2")
    path = (tmp_path / "m.pt2").rename(tmp_path / "my model.PT2")
    for model in (program, program.module(), program.run_decompositions(), path):
        imported = assert_imports(model, X, expected=[module(X)])
        assert source_of(imported.graph[0]) == ("features.0", "Conv2d")
    assert random_inputs(load(path), np.random.default_rng(0))[0].shape == X.shape
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(InputError, match="truncated"):
        load(path)


def test_dynamic_dimensions_keywords_and_constant_arguments():
    class Model(nn.Module):
        def forward(self, x, axis, *, y):
            return x.reshape(x.shape[0], -1).sum(axis) + y

    dynamic = {"x": {0: torch.export.Dim("batch", max=9)}, "axis": None, "y": None}
    program = torch.export.export(Model(), (X, 1), {"y": torch.ones(1)}, dynamic_shapes=dynamic)
    assert [spec.shape for spec in load(program).inputs] == [(None, 3, 5, 7), (1,)]
    for x in (randn(1, 3, 5, 7), randn(4, 3, 5, 7)):
        assert_imports(program, x, torch.ones(1), expected=[Model()(x, 1, y=1)])


@pytest.mark.parametrize("function", [F.dropout, lambda x: x + torch.randn_like(x)])
def test_random_models_are_refused(function):
    source = load(Function(function))
    for step in (source.run, source.import_graph):
        with pytest.raises(InputError, match=r"training|random"):
            step([X.numpy()])


def test_bad_models_and_inputs(tmp_path):
    torch.save(network().state_dict(), tmp_path / "m.pt2")
    for model, message in (
        (tmp_path / "m.pt2", "written by torch.save"),
        (torch.export.export(network(), (X,)), r"features.1 \(BatchNorm2d\) is in training mode"),
        (nn.LazyLinear(3), "no values yet"),
        (nn.ReLU, "pass an instance"),
    ):
        with pytest.raises(InputError, match=message):
            load(model)
    for inputs in ([X[:, :2].numpy()], [X.numpy()] * 2):
        with pytest.raises(InputError, match="cannot run Function on these inputs"):
            load(network()).import_graph(inputs)
