"""Calls without a mapping go through torch.onnx on their own, and are held to what PyTorch gives."""

import numpy as np
import pytest

torch = pytest.importorskip("torch")

from torch import nn  # noqa: E402
from torch.nn import functional as F  # noqa: E402

from hilt.passes.base.errors import UnsupportedModel  # noqa: E402
from hilt.passes.frontends.load import load  # noqa: E402
from hilt.passes.graph.provenance import source_of  # noqa: E402
from support.torch_models import Function, assert_imports, randn  # noqa: E402

X = randn(2, 3, 4, 6)


def test_the_other_ops_are_imported_as_without_it():
    def nodes(middle, direct):
        layers = nn.Sequential(
            nn.InstanceNorm2d(3),
            nn.ReLU(inplace=True),
            middle,
            nn.AvgPool2d(2, divisor_override=1),
            nn.GELU(),
        )
        graph = assert_imports(layers, X, direct=direct).graph
        return [(n.name, n.op_type, n.attributes, source_of(n)) for n in graph if source_of(n)[0] != "2"]

    assert nodes(Function(lambda x: x.cumsum_(3)), False) == nodes(nn.Identity(), True)


def test_values_that_no_mapping_takes():
    """Python numbers, complex tensors, shapes that the data decides, and further results of a mapped op."""

    def forward(self, x):
        chosen = x[x > 0]
        turned = torch.view_as_complex(x.reshape(-1, 2)) * self.phase
        return (
            F.elu(x * x.max().item()),
            (chosen * chosen.sum().relu()).mean() + 1,
            chosen + 1,
            torch.view_as_real(turned).relu(),
            *torch.native_layer_norm(x, [6], None, None, 1e-5),
            torch.hamming_window(6, False) * x,
        )

    assert_imports(Function(forward, phase=nn.Buffer(torch.tensor([0.6 + 0.8j]))), X, direct=False)


def test_writes_to_what_an_unmapped_op_shares():
    def forward(x):
        y, z = x + 1, x + 2
        corner = y.diagonal(0, 2, 3)
        y.mul_(3)
        turned = torch.einsum("abcd->abdc", z)
        z.neg_()
        return corner, turned

    assert_imports(Function(forward), X, direct=False, expected=forward(X))


def test_bodies_of_branches_and_loops():
    def pooled(x):
        return F.avg_pool2d(x, 3, 1, 1, divisor_override=1)

    def forward(x):
        y = torch.cond(x.sum() > 0, lambda x: pooled(x).cumsum(1), lambda x: -pooled(x).cumsum(2), (x,))
        step = lambda i, y: (i + 1, torch.ops.aten.elu(y, 1.0, 1.0, 3.0))  # noqa: E731
        return torch.while_loop(lambda i, y: i < 2, step, (torch.tensor(0), y))[1]

    assert_imports(Function(forward), X, direct=False)


def test_wrong_translations_are_refused_by_name():
    def forward(self, x):
        return self.tail(x).cumsum(0), x.mT.as_strided((3, 4), (2, 5)), torch.special.bessel_j0(x)

    tail = Function(lambda x: torch.special.log_ndtr(x - 9))
    with pytest.raises(UnsupportedModel) as raised:
        load(Function(forward, tail=tail)).import_graph([X.mT.numpy()])
    reasons = {each.op: each for each in raised.value.refusals}
    assert reasons["aten.special_log_ndtr"].node == "tail"
    assert "where PyTorch gives" in reasons["aten.special_log_ndtr"].reason
    assert "cannot translate" in reasons["aten.special_bessel_j0"].reason
    assert "aten.cumsum" not in reasons


def test_python_numbers_among_the_outputs_are_dropped():
    def forward(x):
        return x.sum().item(), x + 1, int(x.shape[0]), {"any": (x > 0).any().item(), "y": -x}

    assert_imports(Function(forward), X, expected=[X + 1, -X])
    assert_imports(torch.export.export(Function(forward), (X,)), X, expected=[X + 1, -X])


def test_only_the_scalars_that_tracing_needs_become_constants():
    model = assert_imports(
        Function(lambda x, axis, gain: x.sum(axis) * gain), X, 2, 3, expected=[X.sum(2) * 3]
    )
    assert [bool(value.uses()) for value in model.graph.inputs] == [True, False, True]


def test_what_has_no_one_right_result_is_refused():
    for function, reason in (
        (lambda x: torch.complex(x, x), "view_as_real"),
        (lambda x: F.interpolate(x, scale_factor=1.1), "changes no size"),
    ):
        with pytest.raises(UnsupportedModel, match=reason):
            load(Function(function)).import_graph([np.asarray(X)])
