"""`activations` as a mapping, and what 16 bits are worth."""

import numpy as np
import onnx
import pytest

from hilt.harness import ConfigError, Tolerance, connect
from hilt.harness.cli import main
from support.graphs import model, normal, run, sqnr_db
from support.random_graphs import random_graph

pytestmark = pytest.mark.filterwarnings("ignore::hilt.harness.WeakCheckWarning")  # what 8 bits leave is flat

X = normal(9, 6)
ANY = Tolerance(min_sqnr_db=-np.inf)
TARGETS = ["tosa-int", "corstone-300:model", "corstone-300-u65-256:model"]


def hiding(rest="y = Sigmoid(c)"):
    """One loud channel of `b` sets its range, and the next layer reads only the quiet ones."""
    loud, quiet = np.float32([300, 1, 1, 1, 1, 1]), np.diag(np.float32([0, 1, 1, 1, 1, 1]))
    body = f"a = Tanh(x) b = Mul(a, loud) c = MatMul(b, quiet) {rest}"
    return model(body, {"x": X}, loud=loud, quiet=quiet, square=[6, 3, 3])


def port_bytes(net):
    segment = net.program.segments[0]
    return [port.device_dtype.itemsize for port in (*segment.inputs, *segment.outputs)]


@pytest.mark.parametrize("name", TARGETS)
@pytest.mark.parametrize(
    ("layer", "ports", "cures"),
    [("a_node", [2, 1], False), ("b_node", [1, 1], True), ("*b_*", [1, 1], True), ("y_node", [1, 2], False)],
)
def test_a_layer_reads_and_writes_16_bits(name, layer, ports, cures):
    with connect(name) as target:
        net = target.deploy(hiding(), X, activations={layer: "int16"})
        result = net.check(X, tolerance=ANY)
    assert (port_bytes(net), result.max_steps, result.sqnr_db > 35) == (ports, 0, cures)


def test_a_star_is_the_plain_word():
    with connect("tosa-int") as target:
        programs = [
            target.deploy(hiding(), X, activations=each).program
            for each in ("int16", {"*": "int16"}, "int8", {})
        ]
    assert programs[0] == programs[1] != programs[2] == programs[3]


def test_a_layer_that_is_folded_into_another_still_counts():
    proto = model("a = MatMul(x, w) y = Add(a, bias)", {"x": X}, w=normal(6, 4), bias=normal(4))
    with connect("tosa-int") as target:
        assert port_bytes(target.deploy(proto, X, activations={"y_node": "int16"})) == [2, 2]


def test_the_names_hold_in_a_split_model():
    proto = hiding("s = Reshape(c, square) d = Det(s) y = Sigmoid(d)")
    with connect("corstone-300:model") as target:
        plain, cured = (
            target.check(proto, X, fallback="host", activations=each, tolerance=ANY).sqnr_db
            for each in ("int8", {"b_node": "int16", "d_node": "int16"})
        )
    assert plain + 15 < cured > 35


@pytest.mark.parametrize("seed", range(12))
def test_any_mixture_is_exact_on_the_npu(seed):
    (proto, inputs), rng = random_graph(seed), np.random.default_rng(seed)
    with connect("corstone-300:model") as target:
        names = [layer.name for layer in target.deploy(proto, *inputs).layers]
        activations = {name: str(rng.choice(["int8", "int16"])) for name in names}
        assert target.check(proto, *inputs, activations=activations, tolerance=ANY).max_steps == 0


@pytest.mark.parametrize("name", ["tosa-int", "tosa-fp"])
@pytest.mark.parametrize(
    ("activations", "message"),
    [
        ({"b_nod": "int16"}, "'b_nod' matches no layer of .*nearest names are 'b_node'"),
        ({"b_node": "int32"}, """must map names to "int8" or "int16", not 'b_node' to 'int32'"""),
        ({3: "int16"}, "not 3 to 'int16'"),
        (["b_node"], "or map layers' names to those"),
    ],
)
def test_bad_mappings(name, activations, message):
    with connect(name) as target, pytest.raises(ConfigError, match=message):
        target.deploy(hiding(), X, activations=activations)


def test_the_command_and_case_files_take_a_mapping(pytester, capsys):
    onnx.save(hiding(), pytester.path / "net.onnx")
    np.save(pytester.path / "x.npy", X)
    command = ["check", "net.onnx", "--input", "x.npy", "--target", "tosa-int", "--activations"]
    assert [main([*command, each]) for each in ("INT8", '{"b_node": "int16"}')] == [1, 0]
    with pytest.raises(SystemExit):
        main([*command, "{b_node: int16}"])
    assert "a mapping is JSON" in capsys.readouterr().err
    case = 'model = "net.onnx"\ninputs = "x.npy"\nactivations = { "b*" = "Int16" }'
    pytester.makefile(".hilt.toml", net=case)
    pytester.runpytest("--target=tosa-int").assert_outcomes(passed=1)


@pytest.mark.parametrize("reach", [5, 25, 40, 100, 400])
@pytest.mark.parametrize("op", ["HardSwish", "Gelu", "Sigmoid", "Tanh", "Softplus", "Elu"])
def test_a_16_bit_table_is_near_16_bit_rounding(op, reach):
    x = normal(1, 2048)
    proto, wide = model(f"y = {op}(x)", {"x": x}), np.append(x[:, 2:], np.float32([[-reach, reach]]), axis=1)
    with connect("corstone-300:model") as target:
        net = target.deploy(proto, x, calibration=[wide], activations="int16")
        result = net.check(x)
    before, after = (
        port.quantization.scale for each in net.program.segments for port in (*each.inputs, *each.outputs)
    )
    ideal = np.rint(run(proto, [np.rint(x / before) * np.float32(before)])[0] / after) * after
    assert result.sqnr_db > sqnr_db(run(proto, [x])[0], ideal) - 10


@pytest.mark.parametrize("axes", ["[0,2,3]", "[3]", "[1,-1]"])
def test_mean_variance_normalization_keeps_16_bits_beside_a_large_mean(axes):
    x = normal(2, 6, 9, 16) + 10
    with connect("corstone-300:model") as target:
        proto = model(f"y = MeanVarianceNormalization<axes={axes}>(x)", {"x": x})
        assert target.check(proto, x, activations="int16").sqnr_db > 65


@pytest.mark.parametrize("length", [20_000, 20_011])  # the second is prime
def test_a_long_norm_counts_small_values_beside_an_outlier(length):
    x = normal(2, length)
    x[0, 5] = 200
    proto = model("y = LpNormalization(x)", {"x": x})
    with connect("corstone-300:model") as target:
        quiet = target.check(proto, x, activations="int16").outputs[0][1]
    assert np.linalg.norm(quiet) == pytest.approx(1, abs=2e-3)


def test_a_mean_in_16_bits_is_taken_exactly_from_8_bits():
    x = normal(4, 500) + 30
    x[0, 0], x[1, 0] = -60, 120
    proto = model("n = LayerNormalization(x, gamma) y = Neg(n)", {"x": x}, gamma=np.ones(500, np.float32))
    with connect("corstone-300:model") as target:
        (y,) = target.run(proto, x, activations={"y_node": "int16"})
    assert np.abs(y[2:].mean(axis=1)).max() < 0.005
