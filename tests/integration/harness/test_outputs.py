"""`outputs=` keeps some outputs of each kind of model. The whole model's own framework gives their values."""

import numpy as np
import onnx
import pytest
import torch
from torch import nn

from hilt.harness import ConfigError, UnsupportedModel, cli, connect
from support.graphs import INT, model, normal, run
from support.lowering import prepare
from support.tflite_files import Graph

X = normal(2, 3, 3)
NPU = "corstone-300:model"


def three_heads():
    """No target has a determinant."""
    return model("a = Tanh(x) volume = Det(x) b = Sigmoid(x)", {"x": X}, "a volume b")


@pytest.mark.parametrize("outputs", [["b", "a"], (2, 0), [-1, "0"]])
def test_work_that_only_the_others_need_is_dropped(outputs):
    a, _, b = run(three_heads(), [X])
    with connect("tosa-fp") as target:
        with pytest.raises(UnsupportedModel):
            target.check(three_heads(), X)
        result = target.check(three_heads(), X, outputs=outputs, expected=[b, a])
    np.testing.assert_allclose(result.outputs, [b, a], atol=1e-6)


def test_an_op_that_nothing_can_run_is_no_obstacle():
    proto = model("a = Tanh(x) b = Abs(a)", {"x": X}, "a b")
    proto.graph.node[1].domain, proto.graph.node[1].op_type = "acme", "Decode"
    proto.opset_import.append(onnx.helper.make_opsetid("acme", 1))
    before = proto.SerializeToString()
    np.testing.assert_allclose(connect(NPU).check(proto, X, outputs="a").outputs[0], np.tanh(X), atol=0.02)
    assert proto.SerializeToString() == before


def test_digits_are_a_name_before_they_are_a_position():
    proto = model("a = Tanh(x) b = Sigmoid(x)", {"x": X}, "a b")
    proto.graph.node[0].output[0] = proto.graph.output[0].name = "1"
    np.testing.assert_allclose(connect("tosa-fp").run(proto, X, outputs="1")[0], np.tanh(X), atol=1e-6)


@pytest.mark.parametrize(
    ("outputs", "message"),
    [
        (["c"], "no output 'c'; give names or positions of these: 0: 'a', 1: 'volume', 2: 'b'"),
        ([3], "no output 3"),
        (["a", 0], "names 'a' twice"),
        ([], "outputs must be a list of names or positions"),
        ([True], "outputs must be a list of names or positions"),
    ],
)
def test_wrong_ones_are_named(outputs, message):
    with pytest.raises(ConfigError, match=message):
        connect("tosa-fp").run(three_heads(), X, outputs=outputs)


def test_a_module():
    class Heads(nn.Module):
        def forward(self, x):
            return torch.linalg.det(x), x.tanh()

    result = connect(NPU).check(Heads(), X, outputs=["output_1"])
    np.testing.assert_allclose(result.outputs, [np.tanh(X)], atol=0.02)


@pytest.mark.parametrize("is_quantized", [False, True])
def test_a_tflite_file_with_an_operator_for_the_cpu(is_quantized, tmp_path):
    graph, form = Graph(), {"dtype": "int8", "scale": 1 / 32} if is_quantized else {}
    x = graph.input(X.shape, **form)
    relu = graph.op("RELU", x, out=graph.tensor(X.shape, name="features", **form))
    decoded = graph.op("Decode", relu, out=graph.tensor((4,), name="boxes"))
    path = graph.returns(decoded, relu).save(tmp_path)
    data = np.rint(32 * X).astype(np.int8) if is_quantized else X
    with connect(NPU) as target:
        with pytest.raises(UnsupportedModel):
            target.check(path, data)
        (features,) = target.check(path, data, outputs=["features"]).outputs
    np.testing.assert_allclose(features, np.maximum(data, 0), atol=0.02)


def test_a_tosa_file_keeps_the_places_of_its_inputs(tmp_path):
    x, z = np.arange(6, dtype=np.int32).reshape(2, 3), -np.arange(6, dtype=np.int32).reshape(2, 3)
    proto = model("a = Add(x, x) b = Abs(z)", {"x": x, "z": z}, "a b")
    (path := tmp_path / "two.tosa").write_bytes(prepare(proto, [x, z], None, INT).segment.data)
    with connect(NPU) as target:
        net = target.deploy(path, x, z, outputs=[1])
        np.testing.assert_array_equal(net.check(x, z).outputs, [np.abs(z)])
        assert [port.position for port in net.program.segments[0].inputs] == [1]


def test_the_command_and_a_case_file(pytester, capsys):
    onnx.save(three_heads(), "heads.onnx")
    assert cli.main(["check", "heads.onnx"]) == 3
    assert cli.main(["check", "heads.onnx", "--outputs", "a", "2"]) == 0
    assert cli.main(["lower", "heads.onnx", "--outputs", "b"]) == 0
    assert [line[:10] for line in capsys.readouterr().out.splitlines() if line[:7] == "output "] == [
        "output 'b'"
    ]
    pytester.makefile(".hilt.toml", heads='model = "heads.onnx"\noutputs = ["a", 2]')
    pytester.runpytest_subprocess().assert_outcomes(passed=1)
