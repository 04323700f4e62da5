"""`passes`, `Pass` and `stages`."""

from functools import partial

import numpy as np
import onnx
import onnx_ir as ir
import pytest
from onnx_ir.passes.common import CommonSubexpressionEliminationPass

from hilt.harness import ConfigError, LoweringError, Mismatch, Pass, Tolerance, connect
from hilt.harness.triage.known_failure import stage_of
from hilt.passes.pipeline import passes
from support.float_gpus import ON_CPU, connect_to
from support.graphs import model, normal, ops, run

X = normal(1, 3, 8, 8)
OWN = [each.name for each in passes()]
PLACES = [{relation: name} for name in OWN for relation in ("before", "after")]
IN_FLOAT = [place for place in PLACES if place != {"after": "quantize"}]


def net():
    body = "[stem] a = Conv<pads=[1,1,1,1]>(x, w) [squash] b = Tanh(a) [head] y = Conv(b, v)"
    return model(body, {"x": X}, w=normal(4, 3, 3, 3) / 5, v=normal(2, 4, 1, 1))


def tanh_by_sigmoid(graph, factor=2.0):
    """tanh(x) = 2 sigmoid(2x) - 1, with a Div, which is no primitive."""
    (node,) = [each for each in graph.graph if each.op_type == "Tanh"]
    tape = ir.tape.Tape(graph.graph)
    two, half, one = (
        tape.initializer(ir.tensor(np.float32(x)), name) for x, name in ((factor, "2"), (0.5, ".5"), (1, "1"))
    )
    doubled = tape.op("Div", [tape.op("Sigmoid", [tape.op("Mul", [node.inputs[0], two])]), half])
    node.outputs[0].replace_all_uses_with(tape.op("Sub", [doubled, one]))


def look(graph):
    pass


@pytest.fixture
def target():
    with connect("tosa-int") as connected:
        yield connected


@pytest.mark.parametrize("place", IN_FLOAT, ids=str)
def test_a_right_pass_passes_and_a_slightly_wrong_one_is_blamed(target, place):
    deployed = target.deploy(net(), X, passes=[Pass(tanh_by_sigmoid, **place)])
    ((relation, anchor),) = place.items()
    names = list(deployed.stages)
    assert names.index("tanh_by_sigmoid") - names.index(anchor) == (1 if relation == "after" else -1)
    stage = deployed.stages["tanh_by_sigmoid"]
    assert stage.changed
    assert (ops(stage.model)["Tanh"], ops(stage.model)["Sigmoid"]) == (0, 1)
    np.testing.assert_allclose(run(stage.model, [X])[0], run(net(), [X])[0], atol=1e-5)
    assert deployed.check(X).sqnr_db > 25

    wrong = Pass(partial(tanh_by_sigmoid, factor=2.004), **place)
    with pytest.raises(Mismatch, match=r"first differing node: squash \(Mul\)") as caught:
        target.check(net(), X, passes=[wrong], tolerance=Tolerance(min_sqnr_db=0, atol=9))
    assert stage_of(caught.value) == "tanh_by_sigmoid"


@pytest.mark.parametrize("name", ["tosa-fp", "corstone-320:model", "ort"])
def test_a_pass_runs_at_its_place_on_every_target(name, tmp_path):
    with connect_to(tmp_path, ON_CPU[name]) if name in ON_CPU else connect(name) as target:
        deployed = target.deploy(net(), X, passes=[Pass(tanh_by_sigmoid, before="equalise")])
        assert deployed.stages["tanh_by_sigmoid"].changed
        assert deployed.check(X).sqnr_db > 25


def test_a_float_op_after_quantize_is_the_passes_fault(target):
    def negate_twice(graph):
        (output,) = graph.graph.outputs
        tape, last = ir.tape.Tape(graph.graph), output.producer()
        last.replace_input_with(0, tape.op("Neg", [tape.op("Neg", [last.inputs[0]])]))

    with pytest.raises(LoweringError, match="your pass 'negate_twice' left a graph that cannot be emitted"):
        target.deploy(net(), X, passes=[Pass(negate_twice, after="quantize")])


def test_a_pass_that_is_right_for_the_example_alone_fails_a_later_check(target):
    def drop_clip(graph):
        (node,) = [each for each in graph.graph if each.op_type == "Clip"]
        node.outputs[0].replace_all_uses_with(node.inputs[0])

    clipped = model("c = Clip(x, low, high) y = Sin(c)", {"x": X}, low=-4.0, high=4.0)
    deployed = target.deploy(clipped, X, passes=[drop_clip], calibration=[3 * X])
    deployed.check(X)
    with pytest.raises(Mismatch, match="blame: your pass 'drop_clip'"):
        deployed.check(3 * X)


def test_the_wrong_one_of_several_is_named(target):
    def scale(graph):
        graph.graph.initializers["v"].const_value.numpy()[0] *= 1.01

    given = net()
    with pytest.raises(Mismatch, match=r"node: head \(Conv\)\n  blame: your pass 'scale'"):
        target.deploy(given, X, passes=[tanh_by_sigmoid, scale, look])
    assert given == net()


def test_stages_come_in_order_and_repeated_names_are_numbered(target):
    given = [look, tanh_by_sigmoid, Pass(look, before="tanh_by_sigmoid")]
    stages = target.deploy(net(), X, passes=given).stages
    assert list(stages) == [OWN[0], "look", "look_2", "tanh_by_sigmoid", *OWN[1:]]
    assert [stages[name].changed for name in ("look", "fuse_rms_norm", "quantize")] == [False, False, True]


def test_stages_need_no_pass_of_the_users(target):
    stages = target.deploy(net(), X).stages
    assert list(stages) == OWN
    for stage in stages.values():
        onnx.checker.check_model(stage.model)


@pytest.mark.parametrize("name", OWN[:-1])
def test_a_pass_that_does_nothing_can_replace_each_of_hilts(target, name):
    deployed = target.deploy(net(), X, passes=[Pass(look, instead_of=name)])
    assert list(deployed.stages) == ["look" if each == name else each for each in OWN]
    assert deployed.check(X).sqnr_db > 25


def test_a_replaced_pass_does_not_run(target):
    body = "s = Mul(x, x) m = ReduceMean(s, last) p = Add(m, tiny) r = Sqrt(p) y = Div(x, r)"
    norm = model(body, {"x": X}, last=[-1], tiny=1e-5)
    for given, count in (([], 1), ([Pass(look, instead_of="fuse_rms_norm")], 0)):
        stage = target.deploy(norm, X, passes=given).stages["fold_quantized_constants"]
        assert ops(stage.model)["RMSNormalization"] == count


def test_onnx_ir_passes_and_functions_that_return_a_model(target):
    def through_proto(graph):
        tanh_by_sigmoid(copy := graph.clone())
        return ir.to_proto(copy)

    twice = model("a = Sin(x) b = Sin(x) s = Add(a, b) y = Tanh(s)", {"x": X})
    deployed = target.deploy(twice, X, passes=[through_proto, CommonSubexpressionEliminationPass()])
    assert ops(deployed.stages["through_proto"].model)["Tanh"] == 0
    assert ops(deployed.stages["CommonSubexpressionEliminationPass"].model)["Sin"] == 1
    deployed.check(X)


def test_a_pass_can_remove_what_the_target_refuses(target):
    def drop_det(graph):
        (node,) = [each for each in graph.graph if each.op_type == "Det"]
        flat = ir.tape.Tape(graph.graph).op("Flatten", node.inputs, {"axis": 1})
        node.outputs[0].consumers()[0].outputs[0].replace_all_uses_with(flat)

    x = normal(6, 1, 1)
    target.check(
        model("d = Det(x) c = Unsqueeze(d, one) y = Sin(c)", {"x": x}, one=[1]), x, passes=[drop_det]
    )


def test_a_split_model_goes_through_an_early_pass_whole(target):
    seen = []

    def count(graph):
        seen.append({node.op_type for node in graph.graph})

    x = normal(4, 3, 3)
    split = model("t = Tanh(x) d = Det(t) y = Sin(d)", {"x": x})
    deployed = target.deploy(split, x, passes=[count, tanh_by_sigmoid], fallback="host")
    assert [each.op for each in deployed.check(x).host_nodes] == ["Det"]
    assert all({"Tanh", "Det", "Sin"} <= each for each in seen)
    assert deployed.stages["tanh_by_sigmoid"].changed
    with pytest.raises(Mismatch, match="your pass 'tanh_by_sigmoid'"):
        target.deploy(split, x, passes=[partial(tanh_by_sigmoid, factor=2.01)], fallback="host")


def test_a_changed_pass_is_never_answered_from_the_cache(target, monkeypatch, tmp_path):
    monkeypatch.delenv("HILT_NO_CACHE")
    monkeypatch.setenv("HILT_CACHE_DIR", str(tmp_path))
    target.check(net(), X, passes=[tanh_by_sigmoid])
    with pytest.raises(Mismatch):
        target.check(net(), X, passes=[partial(tanh_by_sigmoid, factor=3)])


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda graph: graph.outputs.append(graph.inputs[0]), r"it had 1 output\(s\), and now has 2"),
        (lambda graph: graph.inputs.append(ir.val("z", ir.DataType.FLOAT, [1])), "its inputs were"),
        (lambda graph: graph[0].replace_input_with(0, graph[1].outputs[0]), "cycle"),
        (lambda graph: graph[2].replace_input_with(1, graph[0].inputs[1]), "head"),
    ],
)
def test_an_invalid_graph_is_blamed(target, change, cause):
    def spoil(graph):
        change(graph.graph)

    with pytest.raises(LoweringError, match=f"your pass 'spoil' left an invalid graph: .*{cause}"):
        target.deploy(net(), X, passes=[spoil])


def decompose(graph):
    pass


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (lambda: [Pass(look, after="decompos")], "did you mean 'decompose'"),
        (lambda: [Pass(look, before="decompose", after="canonicalise")], "needs one place"),
        (lambda: [Pass(look, instead_of="quantize")], "check it with source="),
        (lambda: [CommonSubexpressionEliminationPass], "pass an instance"),
        (lambda: ["fold_affine"], "is not a pass"),
        (lambda: [decompose], "rename your pass"),
    ],
)
def test_a_wrong_list_is_refused(target, given, message):
    with pytest.raises(ConfigError, match=message):
        target.deploy(net(), X, passes=given())


def test_xfail_takes_the_name_of_a_pass(pytester):
    pytester.makepyfile("""
        import pytest
        from support.small_models import conv, sample

        def Quantise(graph): graph.graph.initializers["weight"].const_value.numpy()[:] *= 2
        def explode(graph): raise KeyError

        @pytest.mark.hilt_xfail(stage="Quantise", reason="doubles")
        def test_wrong(hilt): hilt.check(conv(), sample(), passes=[Quantise])

        @pytest.mark.hilt_xfail(stage="explode", reason="raises")
        def test_raising(hilt): hilt.check(conv(), sample(), passes=[explode])

        @pytest.mark.hilt_xfail(stage="explode", reason="raises")
        def test_another(hilt): hilt.check(conv(), sample(), passes=[Quantise])
    """)
    result = pytester.runpytest()
    result.assert_outcomes(xfailed=2, failed=1)
    result.stdout.fnmatch_lines(["*expects 'explode' (raises), and the test failed at the stage 'Quantise'*"])
