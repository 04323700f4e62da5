import onnx_ir as ir
import pytest

from hilt.fixtures import zoo
from hilt.harness import UnsupportedModel
from hilt.passes import pipeline
from hilt.passes.base.errors import LoweringError
from hilt.passes.graph.provenance import source_of
from support.graphs import INT, checked_stages, model, normal, stages

X = normal(2, 3, 5, 5)


@pytest.mark.parametrize("name", [name for name in zoo.NAMES if name != "mobilenet_v2"])
def test_every_pass_keeps_the_meaning(name):
    case = zoo.build(name)
    assert "sink_transposes" in checked_stages(case.model, list(case.inputs))


def test_source_names_survive():
    proto = model("stem = Conv(x, w) act = HardSwish(stem) y = Flatten(act)", {"x": X}, w=normal(4, 3, 2, 3))
    graph = ir.from_proto(stages(proto, [X], INT)["quantize"]).graph
    sources = {node.op_type: source_of(node) for node in graph}
    assert sources["Conv"] == ("stem_node", "Conv")
    assert sources["Mul"] == ("act_node", "HardSwish")


def test_a_lowered_graph_can_be_lowered_again():
    proto = model("c = Conv(x, w) y = Gelu(c)", {"x": X}, w=normal(4, 3, 2, 3))
    assert checked_stages(stages(proto, [X])["sink_transposes"], [X])


def test_every_unsupported_node_is_named():
    proto = model("a = Det(x) b = NonZero(a) c = Relu(b) y = Det(x2)", {"x": X, "x2": X + 1}, "c y")
    with pytest.raises(UnsupportedModel) as caught:
        stages(proto, [X, X + 1])
    named = [(refusal.node, refusal.op) for refusal in caught.value.refusals]
    assert named == [("a_node", "Det"), ("b_node", "NonZero"), ("y_node", "Det")]


def test_an_enormous_tensor_is_refused_before_it_is_made():
    proto = model("y = Expand(x, shape)", {"x": X}, shape=[10**9, 2, 3, 5, 5])
    with pytest.raises(UnsupportedModel, match="has over 268,435,456 values"):
        stages(proto, [X])


def test_a_pass_that_breaks_is_named(monkeypatch):
    def fold_padding(graph):
        raise KeyError("pads")

    monkeypatch.setattr(pipeline, "fold_padding", fold_padding)
    with pytest.raises(LoweringError, match="the pass 'fold_padding' failed"):
        stages(model("y = Relu(x)", {"x": X}), [X])
