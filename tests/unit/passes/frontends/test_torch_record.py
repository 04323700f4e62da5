"""Recording a module gives the graph that torch.export gives, or leaves the module to torch.export."""

import copy
import ctypes
import dataclasses
import os
import runpy
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

torch = pytest.importorskip("torch")

from torch import nn  # noqa: E402
from torch.compiler import is_exporting  # noqa: E402
from torch.nn import functional as F  # noqa: E402

from hilt.passes.base.errors import InputError, UnsupportedModel  # noqa: E402
from hilt.passes.frontends.load import load  # noqa: E402
from hilt.passes.frontends.pytorch import record  # noqa: E402
from hilt.passes.frontends.pytorch.builder import Unmapped  # noqa: E402
from hilt.passes.graph.host import to_proto  # noqa: E402
from support import torch_cases  # noqa: E402
from support.torch_models import Function, assert_imports, assert_records, randn  # noqa: E402

X = randn(2, 3, 5)
ELSEWHERE = randn(5)


@pytest.mark.parametrize("name", torch_cases.NAMES)
def test_benchmark_cases(name):
    make_model, count, shape = torch_cases.RECIPES[name]
    assert_records(make_model(), *[randn(*shape)] * count)


def test_regression_networks():
    networks = runpy.run_path(str(Path(__file__).parents[3] / "regression/test_pytorch_networks.py"))
    assert_records(networks["UNet"](), randn(1, 3, 24, 32))
    for attention in ("masked_attention", "fused_attention"):
        assert_records(networks["DecoderBlock"](networks[attention]), randn(2, 10, 48))


def test_transformer_layer():
    assert_records(nn.TransformerEncoderLayer(8, 2, 12, batch_first=True), randn(3, 5, 8))


def test_names_hooks_constants_and_writes():
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer, self.offset = nn.Linear(5, 5), randn(5)
            self.layer.register_forward_hook(lambda module, inputs, output: output * 2)

        def forward(self, Image, add, *rest, flag=True):
            y = self.layer(Image) + add + self.offset + self.layer.forward(rest[1])
            y += torch.tensor([1.0, 2, 3, 4, 5]).mul_(2)
            F.dropout(y, training=False).neg_()
            add.relu_()
            return {"y": y.sum(1), "rest": [None, 3, add, self.offset]}

    assert_records(Model(), X, X, X, X)


def test_tensors_in_containers_tied_weights_and_shared_layers():
    first, second = nn.Linear(5, 5), nn.Linear(5, 5)
    second.weight = first.weight
    module = Function(
        lambda self, x: self.layers(x) * self.table["gains"][0],
        layers=nn.Sequential(first, second, first),
        table={"gains": [randn(5)]},
    )
    load(module)._import_recorded([X.numpy()])
    assert_imports(module, X, expected=[module(X)])


class Subclass(torch.Tensor):
    pass


@dataclasses.dataclass
class Box:
    content: object


def caught(x):
    with suppress(Exception):
        return x * x.max().item()
    return x


def caught_in_a_kernel(x):
    with suppress(Exception):
        return F.embedding(x.long() - 1, x[0])
    return x


def under_autocast(x):
    with torch.autocast("cpu"):
        return x @ x.mT


def overridable(x):
    if torch.overrides.has_torch_function_unary(x):
        return torch.overrides.handle_torch_function(overridable, (x,), x)
    return x * x.tolist()[0][0][0]


def swaps_data(x):
    y = x + 1
    y.data = x
    return y


def stale_view(x):
    y = x + 1
    y[0].relu_()
    return y


DOUBTS = {
    "no mapping": (lambda x: x.cumsum(0), "cumsum.* has no mapping"),
    "item": (lambda x: x * x.max().item(), "item reads"),
    "bool": (lambda x: x if x.sum() > 0 else -x, "__bool__ reads"),
    "int": (lambda x: x * int(x.max()), "__int__ reads"),
    "float": (lambda x: x * float(x.max()), "__float__ reads"),
    "size": (lambda x: x[: x.argmax()], "item.* has no mapping"),
    "format": (lambda x: x * len(f"{x.max()}"), "item.* has no mapping"),
    "repr": (lambda x: x * len(str(x)), "__repr__ reads"),
    "tolist": (lambda x: x * x.tolist()[0][0][0], "tolist reads"),
    "numpy": (lambda x: x * x.numpy().max(), "numpy reads"),
    "array": (lambda x: x * np.asarray(x).max(), "__array__ reads"),
    "dlpack": (lambda x: x * np.from_dlpack(x).max(), "__dlpack__ reads"),
    "data_ptr": (lambda x: x * x.data_ptr(), "data_ptr reads"),
    "storage": (lambda x: x * x.untyped_storage()[0], "storage reads"),
    "equal": (lambda x: x * torch.equal(x, -x), "equal.* has no mapping"),
    "is_nonzero": (lambda x: x * torch.is_nonzero(x.max()), "is_nonzero.* has no mapping"),
    "tensor of tensors": (lambda x: torch.tensor([[x.min(), x.max()]]), "tensor reads"),
    "new of tensors": (lambda x: x.new_tensor(data=(x.min(),)), "new_tensor reads"),
    "old constructor": (lambda x: torch.Tensor([x.min()]), "reads"),
    "overridable": (overridable, "overridable may read"),
    "caught": (caught, "item reads"),
    "caught in a kernel": (caught_in_a_kernel, "IndexError"),
    "data": (swaps_data, "__set__"),
    "mask": (lambda x: x[x > 0], "index.* has no mapping"),
    "nonzero": (lambda x: x.nonzero(), "nonzero.* has no mapping"),
    "global": (lambda x: x + ELSEWHERE, "unknown origin"),
    "global output": (lambda x: (x, ELSEWHERE), "unknown origin"),
    "capsule": (lambda x: torch.from_dlpack(torch.to_dlpack(x)) + 1, "unknown origin"),
    "from_numpy": (lambda x: x + torch.from_numpy(np.ones(5)), "NumPy's memory"),
    "random": (torch.randn_like, "randn_like.* has no mapping"),
    "dropout": (F.dropout, "training mode"),
    "attention": (lambda x: F.scaled_dot_product_attention(x, x, x, dropout_p=0.5), "random numbers"),
    "statistics": (lambda x: F.batch_norm(x, torch.zeros(3), torch.ones(3), training=True), "training mode"),
    "cond": (lambda x: torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,)), "exported or compiled"),
    "compiled": (lambda x: torch.compile(lambda y: y + 1, backend="eager")(x), "exported or compiled"),
    "subclass": (lambda x: x.as_subclass(Subclass) + 1, "not a plain one"),
    "device": (lambda x: x.to("meta"), "not a plain one"),
    "autocast": (under_autocast, "autocast"),
    "exception": (lambda x: x.missing, "AttributeError"),
    "is_exporting": (lambda x: -x if torch.compiler.is_exporting() else x, "exported or compiled"),
    "is_compiling": (lambda x: -x if torch.compiler.is_compiling() else x, "exported or compiled"),
    "imported by name": (lambda x: -x if is_exporting() else x, "exported or compiled"),
    "object": (lambda x: (x, Box(x + 1)), "may hide one"),
    "nothing": (lambda x: None, "no tensor"),
    "stale view": (stale_view, None),
}


@pytest.mark.parametrize("doubt", DOUBTS)
def test_what_a_record_cannot_vouch_for(doubt):
    function, reason = DOUBTS[doubt]
    with pytest.raises(Unmapped, match=reason):
        load(Function(function))._import_recorded([X.numpy()])
    assert torch.compiler.is_exporting() is torch.compiler.is_compiling() is False


def test_torch_export_takes_over():
    assert_imports(Function(DOUBTS["global"][0]), X, expected=[X + ELSEWHERE])
    assert load(Function(DOUBTS["is_exporting"][0])).import_graph([X.numpy()]).graph[0].op_type == "Neg"
    with pytest.raises(UnsupportedModel, match=r"torch\.export cannot trace"):
        load(Function(DOUBTS["numpy"][0])).import_graph([X.numpy()])


@pytest.mark.parametrize("layer", [lambda: nn.Linear(5, 5), lambda: Function(torch.sin)])
@pytest.mark.parametrize("in_place", [False, True])
def test_compiled_layers(layer, in_place):
    module = nn.Sequential(layer())
    expected = module(X)
    if in_place:  # A copy of such a layer is not compiled.
        module[0].compile(backend="eager")
        assert_records(module, X)
    else:
        module[0] = torch.compile(module[0], backend="eager")
        with pytest.raises(Unmapped, match="exported or compiled"):
            load(module)._import_recorded([X.numpy()])
    assert_imports(module, X, expected=[expected])
    torch.testing.assert_close(module(X), expected)


def test_another_thread_may_ask_whether_it_is_compiled():
    def forward(x):
        with ThreadPoolExecutor() as pool:
            return x if pool.submit(torch.compiler.is_compiling).result() else -x

    assert load(Function(forward))._import_recorded([X.numpy()]).graph[0].op_type == "Neg"


def test_names_of_operators_and_properties():
    assert_records(Function(lambda x: ((x > 0) & (x < 1)).mT), X)


def forgiving(x):
    with suppress(Exception):
        return torch.tensor([2.0]) * x
    return x


@pytest.mark.parametrize("part", ["_watching_compiler_queries", "_node_name", "_lists_tensors", "Trace"])
@pytest.mark.parametrize("function", [forgiving, lambda x: torch.tensor([2.0]) * x])
def test_a_fault_of_the_recorder_is_told_once(part, function, monkeypatch):
    def broken(*_):
        raise AttributeError(f"no {part} for {function.__name__}")

    monkeypatch.setattr(record, part, broken)
    with warnings.catch_warnings(record=True, action="always") as given:
        for _ in range(2):
            assert_imports(Function(function), X, expected=[X * 2])
    (message,) = [str(each.message) for each in given if each.category is RuntimeWarning]
    assert f"PyTorch {torch.__version__} (AttributeError: no {part} for" in message


def test_a_model_that_cannot_be_recorded_is_no_fault():
    with warnings.catch_warnings(action="error", category=RuntimeWarning):
        assert_imports(Function(DOUBTS["global"][0]), X)
        for module, inputs in ((nn.Linear(4, 4), [X]), (nn.ReLU(), [X, X])):
            with pytest.raises(InputError, match="cannot run"):
                load(module).import_graph([x.numpy() for x in inputs])


def test_a_subclass_of_parameter_is_kept():
    class Doubled(nn.Parameter):
        pass

    def forward(self, x):
        return x * self.gain * (2 if isinstance(self.gain, Doubled) else 1)

    source = load(Function(forward, gain=Doubled(torch.ones(5))))
    with pytest.raises(Unmapped, match="not a plain one"):
        source._import_recorded([X.numpy()])
    np.testing.assert_array_equal(source.run([X.numpy()]), [X.numpy() * 2])


def test_native_code_cannot_bake_in_the_inputs():
    def forward(x):
        with torch._C.DisableTorchFunction():
            return x + ctypes.c_float.from_address(x.data_ptr()).value

    graph = load(Function(forward)).import_graph([X.numpy()]).graph
    assert [value.const_value.numpy() for value in graph.initializers.values()] == [0]


class Merging(nn.Linear):
    def train(self, mode=True):
        self.weight.data += 1
        return super().train(mode)


def counting(self, x):
    self.calls.append(x)
    self.last = x
    torch.manual_seed(len(self.calls))
    return x * len(self.calls)


@pytest.mark.parametrize(
    "forward",
    [
        lambda self, x: self.norm(x),
        lambda self, x: x * self.norm.weight.data[1:].mul_(2).sum(),
        lambda self, x: x * self.norm.running_var.detach().numpy().__imul__(2).sum(),
        lambda self, x: self.norm.train()(x),
        lambda self, x: x * self.norm.running_mean.add_(1).sum() if len(x) == 1 else x,
        lambda self, x: self.merging(x),
        counting,
    ],
)
def test_the_module_stays_untouched(forward):
    module = Function(forward, norm=nn.BatchNorm1d(3), calls=[])
    if "merging" in forward.__code__.co_names:
        module.merging = Merging(5, 5)
    before, members, random = copy.deepcopy(module.state_dict()), dict(vars(module)), torch.get_rng_state()
    source = load(module)
    for step, x in ((source.import_graph, X), (source.run, X), (source.run, X[:1])):
        with suppress(InputError, UnsupportedModel):
            step([x.numpy()])
    torch.testing.assert_close(module.state_dict(), before, rtol=0, atol=0)
    assert vars(module) == members
    assert module.calls == []
    assert all(child.training for child in module.modules())
    assert torch.equal(torch.get_rng_state(), random)


def test_the_reference_shares_weights_only_after_a_record():
    addresses = []

    def forward(self, x):
        if not torch.is_inference_mode_enabled():
            addresses.append(self.layer.weight.data_ptr())
        return self.layer(x)

    module = Function(forward, layer=nn.Linear(5, 4))
    source = load(module)
    first = source.run([X.numpy()])
    source.import_graph([X.numpy()])
    np.testing.assert_array_equal(source.run([X.numpy()]), first)
    assert [address == module.layer.weight.data_ptr() for address in addresses] == [False, True]


SCRIPT = """
import sys
import onnx_ir, torch
before = set(sys.modules)
from hilt.passes.frontends.load import load
from hilt.passes.graph.host import to_proto
source = load(torch.nn.TransformerEncoderLayer(8, 2, 12))
inputs = [torch.randn(3, 5, 8).numpy()]
model = source.import_graph(inputs)
source.run(inputs), source.intermediates(inputs)
assert not {"torch._dynamo", "sympy", "torch.onnx"} & (set(sys.modules) - before)
print(list(model.graph.initializers), to_proto(model).graph.node)
"""


def test_another_process_gets_the_same_graph_without_heavy_imports():
    done = subprocess.run(
        [sys.executable, "-c", SCRIPT],
        env={**os.environ, "PYTHONHASHSEED": "1"},
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert done.returncode == 0, done.stderr
    model = load(nn.TransformerEncoderLayer(8, 2, 12)).import_graph([randn(3, 5, 8).numpy()])
    assert done.stdout == f"{list(model.graph.initializers)} {to_proto(model).graph.node}\n"
