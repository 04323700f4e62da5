"""Small PyTorch models, and the check that an imported graph computes what eager PyTorch does."""

import numpy as np
import onnx
import onnxruntime
import torch

from hilt.passes.frontends.inputs import conform_inputs
from hilt.passes.frontends.load import load
from hilt.passes.graph.helpers import OPSET
from hilt.passes.graph.host import to_proto


class Function(torch.nn.Module):
    def __init__(self, function, **members):
        super().__init__()
        self.function = function
        self.takes_self = bool(members)
        for name, member in members.items():
            setattr(self, name, member)

    def forward(self, *inputs):
        return self.function(self, *inputs) if self.takes_self else self.function(*inputs)


def randn(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def assert_imports(model, *inputs, direct=True, expected=None):
    """Returns the imported model."""
    return assert_source_imports(load(model), *inputs, direct=direct, expected=expected)


def assert_source_imports(source, *inputs, direct=True, expected=None):
    """`direct` says whether it goes without torch.onnx, or is None where that does not matter."""
    arrays = conform_inputs(source, inputs)
    arrays += source.initial_state(arrays)
    imported = source.import_graph(arrays)
    assert direct in (None, imported.producer_name == "hilt")
    assert imported.opset_imports[""] == OPSET
    proto = to_proto(imported)
    onnx.checker.check_model(proto, full_check=True)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(proto.SerializeToString(), options)
    actual = session.run(None, {v.name: a for v, a in zip(imported.graph.inputs, arrays, strict=True)})
    references = [source.run(arrays)]
    if expected:
        references.append(
            [*(tensor.detach().numpy() for tensor in expected), *references[0][len(expected) :]]
        )
        assert len(actual) == len(expected) + len(source.state)
    for reference in references:
        for position, (got, wanted) in enumerate(zip(actual, reference, strict=True)):
            np.testing.assert_allclose(
                got, wanted, rtol=1e-4, atol=1e-5, strict=True, err_msg=f"output {position}"
            )
    return imported


def assert_records(module, *inputs):
    """Recording and torch.export give the same graph, down to its names, sources and weights."""
    source = load(module)
    arrays = conform_inputs(source, inputs)
    recorded, exported = (
        to_proto(way(arrays)).graph for way in (source._import_recorded, source._import_exported)
    )
    for part in ("input", "node", "output"):
        assert list(getattr(recorded, part)) == list(getattr(exported, part))
    assert {t.name: t for t in recorded.initializer} == {t.name: t for t in exported.initializer}
