"""`fallback="host"`, and the other options of `check` and `run`."""

import re
from dataclasses import replace

import numpy as np
import onnx
import pytest

from hilt.harness import ConfigError, Mismatch, UnsupportedModel, connect
from hilt.harness.cli import main
from hilt.harness.report.summary import Totals
from hilt.passes.base.errors import Refusal
from hilt.targets.engine import Engine
from hilt.targets.platforms.tosa.engine import ReferenceEngine
from hilt.targets.registry import resolve
from support.graphs import model, normal, run, sqnr_db
from support.targets import target_on

TARGETS = ["tosa-fp", "tosa-int", "corstone-300:model"]
X = normal(5, 3, 3)


class Spy(Engine):
    """A real engine that keeps the programs that it has run, and lets `refuse` and `tamper` see each."""

    def __init__(self, target, tamper=lambda program, execution: execution, refuse=lambda program: None):
        self.engine, self.tamper, self.programs = resolve(target).open(), tamper, []
        self.spec, self.name, self.capabilities = self.engine.spec, self.engine.name, self.engine.capabilities
        self.refuse = refuse

    def prepare(self, program):
        self.refuse(program)
        return self.engine.prepare(program)

    def run(self, program, inputs):
        execution = self.tamper(program, self.engine.run(program, inputs))
        self.programs.append(program)
        return execution


def sandwich():
    """No target has a determinant."""
    return model("a = Tanh (x) d = Det (a) s = Sigmoid (d) y = Mul (s, k)", {"x": X}, k=normal(5))


def on_host(result):
    return [(each.node, each.op) for each in result.host_nodes]


@pytest.mark.parametrize("target", TARGETS)
def test_refused_nodes_run_on_the_host(target, recorded):
    device = target_on(engine := Spy(target))
    result = device.check(sandwich(), X, fallback="host")
    assert on_host(result) == [("d_node", "Det")]
    assert len(engine.programs) == 2
    assert result.max_steps == 0
    assert sqnr_db(run(sandwich(), [X])[0], result.outputs[0]) == pytest.approx(result.sqnr_db)
    assert result.sqnr_db > 35
    np.testing.assert_array_equal(device.run(sandwich(), X, fallback="host")[0], result.outputs[0])
    totals = Totals()
    for record in recorded:
        totals.add(record)
    assert totals.lines()[-1] == "2 ran partly on the host: d_node (Det)"


def test_the_result_names_only_the_references_that_ran():
    assert connect("tosa-int").check(sandwich(), X, fallback="host").compared_with == ("ONNX Runtime",)
    result = connect("corstone-300:model").check(sandwich(), X, fallback="host")
    assert result.compared_with == ("the TOSA reference model", "ONNX Runtime")
    assert result.metrics["estimated_cycles"] > 0


def test_a_count_that_one_segment_lacks_is_not_summed(monkeypatch):
    counts, run = iter([{"cycles": 5, "active_cycles": 4}, {"cycles": 7}]), ReferenceEngine.run
    monkeypatch.setattr(ReferenceEngine, "run", lambda *given: replace(run(*given), metrics=next(counts)))
    assert connect("tosa-int").check(sandwich(), X, fallback="host").metrics == {"cycles": 12}


def test_a_model_that_fits_is_not_split():
    assert connect().check(model("y = Tanh (x)", {"x": X}), X, fallback="host").host_nodes == ()


def test_the_refusal_offers_the_option():
    with pytest.raises(UnsupportedModel, match=r'(?s)d_node \(Det\).*fallback="host"'):
        connect().check(sandwich(), X)


def test_a_frontends_refusal_names_the_target():
    proto = sandwich()
    proto.opset_import[0].version = 999
    with pytest.raises(UnsupportedModel, match=r"^tosa-fp cannot run"):
        connect("tosa-fp").run(proto, X, fallback="host")


@pytest.mark.parametrize(
    "body",
    ["y = Det (x)", "r = Unsqueeze (x, a) d = Det (r) y = Flatten (d)", "n = NonZero (x) y = Shape (n)"],
)
def test_a_check_does_not_pass_on_nothing(body):
    with pytest.raises(UnsupportedModel, match="leaves the device nothing"):
        connect().check(model(body, {"x": X}, a=[0]), X, fallback="host")


def test_branches_share_segments():
    body = """a = Tanh (x) d = Det (a) b = Sigmoid (x) e = Det (b) f = Det (x)
        s = Add (d, e) y = Add (s, f) z = Relu (x)"""
    engine = Spy("tosa-int")
    result = target_on(engine).check(model(body, {"x": X}, "y z d"), X, fallback="host")
    assert [len(program.outputs) for program in engine.programs] == [3, 1]
    assert on_host(result) == [("d_node", "Det"), ("e_node", "Det"), ("f_node", "Det")]


@pytest.mark.parametrize("name", ["", "same"])
def test_names_that_repeat_or_are_empty(name):
    proto = sandwich()
    for node in proto.graph.node:
        node.name = name
    engine = Spy("tosa-int")
    outputs = target_on(engine).run(proto, X, fallback="host")
    assert len(engine.programs) == 2
    assert sqnr_db(run(sandwich(), [X])[0], outputs[0]) > 35


def test_each_segment_is_calibrated_on_what_reaches_it():
    proto, engine = model("a = Add (x, x) d = Det (a) y = Relu (d)", {"x": X}), Spy("tosa-int")
    target_on(engine).run(proto, X, calibration=(factor * X for factor in (1, 2)), fallback="host")
    assert engine.programs[1].outputs[0].quantization.scale == pytest.approx(
        np.linalg.det(4 * X).max() / 255, rel=0.05
    )


@pytest.mark.parametrize("target", TARGETS)
def test_nodes_after_a_shape_that_depends_on_the_data(target):
    x = normal(7, 9)
    body = """a = Tanh (x) c = Compress <axis = 0> (a, keep) n = Shape (c) f = Flatten <axis = 0> (c)
        s = Sigmoid (f) y = Reshape (s, n)"""
    keep = np.arange(7) % 2 == 0
    proto = model(body, {"x": x, "keep": keep})
    calibration = [(x, keep), (x, ~keep)]
    result = connect(target).check(proto, x, keep, calibration=calibration, fallback="host")
    assert on_host(result) == [("c_node", "Compress")]
    assert result.outputs[0].shape == (4, 9)


def test_strings_and_subgraphs_stay_on_the_host():
    body = """t = Cast <to = 8> (x) a = Tanh (x) total = ReduceSum <keepdims = 0> (a)
        c = Greater (total, limit)
        d = If (c) <
            then_branch = yes () => (float[5] p) { u = Cast <to = 1> (t) v = Add (u, a) p = Det (v) },
            else_branch = no () => (float[5] q) { q = Det (a) }>
        y = Sigmoid (d)"""
    result = connect("tosa-fp").check(model(body, {"x": X}, limit=-99.0), X, fallback="host")
    assert on_host(result) == [("t_node", "Cast"), ("d_node", "If")]


def test_refusals_of_the_compiler_come_in_a_later_round():
    def refuse_sigmoid(program):
        if found := re.search(rb"(s_node[^#\0]*)#", program.data):
            raise UnsupportedModel("device", [Refusal("TABLE", found[1].decode(), "no room")])

    result = target_on(Spy("tosa-fp", refuse=refuse_sigmoid)).check(sandwich(), X, fallback="host")
    assert on_host(result) == [("d_node", "Det"), ("s_node", "Sigmoid")]
    assert result.host_nodes[1].reason == "no room"


def test_a_refusal_of_no_node_ends_the_search():
    def refuse(program):
        raise UnsupportedModel("device", [Refusal("graph", "the whole model", "too large")])

    with pytest.raises(UnsupportedModel, match="too large"):
        target_on(Spy("tosa-int", refuse=refuse)).check(sandwich(), X, fallback="host")


def test_one_wrong_step_in_an_inner_segment_fails():
    def flip_a_bit(program, execution):
        (output,) = execution.outputs
        return replace(execution, outputs=[output ^ np.int8(output.ndim == 3)])

    with pytest.raises(Mismatch, match=r"(?s)by up to 1 step.*device or compiler \(in a segment"):
        target_on(Spy("corstone-300:model", flip_a_bit)).check(sandwich(), X, fallback="host")


def test_an_output_of_the_host_is_judged_by_what_it_was_computed_from():
    proto = model("a = Tanh (x) y = Det (a) z = Det (x)", {"x": X}, "y z")
    result = connect().check(proto, X, fallback="host")
    np.testing.assert_array_equal(result.outputs[1], run(proto, [X])[1])
    with pytest.raises(Mismatch, match=r"output 'y'.* differs from ONNX Runtime"):
        connect().check(proto, X, calibration=[X / 50], fallback="host")


def test_outputs_that_are_inputs_constants_or_repeats():
    body = "a = Tanh (x) y = Det (a) v = Identity (y) z = Identity (x) w = Identity (k)"
    outputs = connect().check(model(body, {"x": X}, "y v z w", k=normal(7)), X, fallback="host").outputs
    for actual, expected in zip(outputs[1:], [outputs[0], X, normal(7)], strict=True):
        np.testing.assert_array_equal(actual, expected)


def test_a_dynamically_quantized_layer_runs_on_the_host():
    x, weight = normal(4, 20), (30 * normal(20, 3)).astype(np.int8)
    body = """a = Tanh (x) q, s, z = DynamicQuantizeLinear (a) m = MatMulInteger (q, w, z)
        c = Cast <to = 1> (m) y = Mul (c, s)"""
    result = connect("corstone-300:model").check(model(body, {"x": x}, w=weight), x, fallback="host")
    assert [each.op for each in result.host_nodes] == ["DynamicQuantizeLinear", "MatMulInteger"]


def test_a_torch_model():
    torch = pytest.importorskip("torch")

    class Network(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.last = torch.nn.Linear(3, 3), torch.nn.Linear(5, 7)

        def forward(self, x):
            return self.last(torch.linalg.det(self.first(x)))

    torch.manual_seed(0)
    result = connect("corstone-300:model").check(Network().eval(), X, fallback="host")
    assert ["det" in each.op for each in result.host_nodes] == [True]


def test_the_command(tmp_path, capsys):
    onnx.save(sandwich(), path := tmp_path / "model.onnx")
    assert main(["check", str(path)]) == 3
    assert main(["check", str(path), "--fallback", "host", "--activations", "int16"]) == 0
    assert "on the host: d_node (Det)" in capsys.readouterr().out


def test_int16_activations():
    proto = model("y = Tanh (x)", {"x": X})
    assert connect().check(proto, X, activations="int16").sqnr_db > connect().check(proto, X).sqnr_db + 20
    assert connect("tosa-fp").check(proto, X, activations="int16").sqnr_db > 120


def test_int16_needs_a_model_that_hilt_quantizes(tmp_path):
    onnx.save(model("y = Tanh (x)", {"x": X}), tmp_path / "m.onnx")
    assert main(["lower", str(tmp_path / "m.onnx"), "-o", str(tmp_path)]) == 0
    with pytest.raises(ConfigError, match="deployed as it is"):
        connect().run(tmp_path / "m.tosa", X, activations="int16")


@pytest.mark.parametrize("option", [{"activations": "int4"}, {"fallback": "cpu"}, {"fallback": True}])
def test_a_wrong_option(option):
    with pytest.raises(ConfigError, match=f"{next(iter(option))} must be"):
        connect().check(sandwich(), X, **option)
