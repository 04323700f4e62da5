"""`Deployment.layers`. The figures are held to the table that the `vela` command itself writes."""

import csv
import subprocess
import sys
from dataclasses import astuple

import numpy as np
import onnx
import pytest

from hilt.harness import connect
from hilt.harness.cli import main
from hilt.passes.base.lru import Lru
from hilt.targets.ethosu.vela import compiler
from stand_ins.board import write_lab
from support.graphs import model, normal
from support.targets import engine_of, target_on

MODEL = "corstone-300:model"
X = normal(1, 3, 20, 24)
NAMES = [("a_node", "Conv"), ("p_node", "MaxPool"), ("y_node", "Conv")]
USUAL = [
    *("--accelerator-config=ethos-u55-128", "--system-config=Ethos_U55_High_End_Embedded"),
    *("--config=Arm/vela.ini", "--memory-mode=Shared_Sram", "--arena-cache-size=2097152"),
]


def network():
    body = "a = Conv(x, u) r = Relu(a) p = MaxPool<kernel_shape=[2, 2]>(r) y = Conv(p, v)"
    return model(body, {"x": X}, u=normal(16, 3, 3, 3), v=normal(8, 16, 3, 3))


def sandwich():
    """No target has a determinant. The first name looks like one of those that splitting gives."""
    net = model("a = Tanh(x) d = Det(a) y = Sigmoid(d)", {"x": (x := normal(5, 3, 3))})
    net.graph.node[0].name = "a[7]"
    return net, x


def names(layers):
    return [(layer.name, layer.op) for layer in layers]


def figures(layers):
    return [(layer.estimated_cycles, layer.sram_bytes) for layer in layers]


def by_vela(path):
    """Its rows, each under the name of the tensor that it writes."""
    command = [sys.executable, "-m", "ethosu.vela", *USUAL, "--verbose-performance", "--output-dir=.", path]
    subprocess.run(command, cwd=path.parent, check=True, timeout=120, capture_output=True)
    rows = csv.DictReader(path.with_name(f"{path.stem}_per-layer.csv").read_text().splitlines())
    return [(row["Name"], int(row["Op Cycles"]), int(row["Staging Usage"])) for row in rows]


def test_the_figures_are_velas_own(tmp_path):
    with connect(MODEL) as target:
        net = target.deploy(network(), X)
        (path := tmp_path / "m.tosa").write_bytes(net.program.segments[0].data)
        layers, total = net.layers, net.metrics["estimated_cycles"]
        as_file = target.deploy(path, X.astype(np.int8)).layers
    rows = []
    for name, *row in reversed(by_vela(path)):  # a tensor of Vela's own has no name, and leads to the next
        rows.append((name.partition("#")[0] or rows[-1][0], *row))
    assert names(layers) == NAMES
    for layer in layers:
        cycles, sram = zip(*(row for name, *row in rows if name == layer.name), strict=True)
        assert (layer.on_device, layer.estimated_cycles, layer.sram_bytes) == (True, sum(cycles), max(sram))
    assert sum(layer.estimated_cycles for layer in layers) == total
    assert names(as_file) == [("a_node", "CONV2D"), ("p_node", "MAX_POOL2D"), ("y_node", "CONV2D")]
    assert figures(as_file) == figures(layers)


def test_a_quantized_tflite_has_a_layer_for_each_operator_and_a_compiled_one_no_figures(tmp_path):
    pytest.importorskip("ai_edge_litert", reason="needs the tflite extra")
    from support.tflite_files import quantized_network

    path, x = quantized_network(np.random.default_rng(0)).save(tmp_path), np.zeros((1, 8, 8, 4), np.int8)
    rows = by_vela(path)
    with connect(MODEL) as target:
        layers, (compiled,) = (target.deploy(each, x).layers for each in (path, tmp_path / "m_vela.tflite"))
    assert (len(layers), layers[0].op, layers[-1].op) == (13, "CONV_2D", "FULLY_CONNECTED")
    for layer, row in ((layers[0], rows[0]), (layers[-1], rows[-1])):
        assert (layer.name, layer.estimated_cycles, layer.sram_bytes) == row
    assert sum(layer.estimated_cycles for layer in layers) == sum(cycles for _, cycles, _ in rows)
    assert astuple(compiled) == (layers[-1].name, "ethos-u", True, None, None)


@pytest.mark.parametrize("name", ["tosa-int", "tosa-fp", "gpu:onnxruntime"])
def test_a_target_without_vela_has_the_names_alone(name):
    with target_on(engine_of(name)) as target:
        layers = target.deploy(network(), X).layers
    assert [each for each in names(layers) if each != ("r_node", "Relu")] == NAMES
    assert {astuple(layer)[2:] for layer in layers} == {(True, None, None)}


def test_a_split_model_has_the_hosts_nodes_in_their_place():
    with connect(MODEL) as target:
        net = target.deploy(*sandwich(), fallback="host")
        first, host, last = layers = net.layers
        assert first.estimated_cycles + last.estimated_cycles == net.metrics["estimated_cycles"]
    assert names(layers) == [("a[7]", "Tanh"), ("d_node", "Det"), ("y_node", "Sigmoid")]
    assert [layer.on_device for layer in layers] == [True, False, True]
    assert figures([host]) == [(None, None)]


def test_torch_layers_have_their_modules_paths():
    torch = pytest.importorskip("torch", reason="needs the torch extra")

    class Block(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.conv = torch.nn.Conv2d(3, 3, 1)

        def forward(self, x):
            return (self.conv(x) + x) * x

    with connect(MODEL) as target:
        layers = target.deploy(torch.nn.Sequential(Block()).eval(), X).layers
    assert names(layers) == [("0.conv", "Conv2d"), ("0", "aten.add"), ("0", "aten.mul")]
    assert all(layer.estimated_cycles for layer in layers)


@pytest.mark.parametrize("name", ['a,"b",1,2', "two\nlines ]]> <é", "12", "x[3]", "y_node#4"])
def test_any_name_leaves_the_figures_as_they_are(name):
    renamed = network()
    renamed.graph.node[0].name = name
    with connect(MODEL) as target:
        plain, odd = (target.deploy(each, X).layers for each in (network(), renamed))
    assert names(odd) == [(name, "Conv"), *NAMES[1:]]
    assert figures(odd) == figures(plain)


@pytest.mark.parametrize("options", [{"sram_bytes": 9000}, {"compiler_flags": ["--optimise=Size"]}])
def test_the_figures_are_of_the_schedule_that_was_deployed(options):
    with connect(MODEL) as target:
        usual, net = target.deploy(network(), X), target.deploy(network(), X, **options)
        total = sum(layer.estimated_cycles for layer in net.layers)
        assert total == net.metrics["estimated_cycles"] != usual.metrics["estimated_cycles"]


def test_what_vela_adds_by_itself_is_counted():
    mask = X > 0
    with target_on(engine_of("corstone-320:board", serial="no-such-port")) as target:
        net = target.deploy(model("y = Where(m, x, k)", {"m": mask, "x": X}, k=0.5), mask, X)
        assert names(net.layers) == [("y_node", "Where")]
        assert net.layers[0].estimated_cycles == net.metrics["estimated_cycles"]


def test_a_pool_gives_its_first_devices_and_touches_none(tmp_path):
    board = {"platform": "corstone-300", "engine": "board"}
    devices = {
        "small": {**board, "serial": str(tmp_path / "a"), "sram_bytes": 9000},
        "large": {**board, "serial": str(tmp_path / "b")},
    }
    with (
        connect("corstone-300", lab=write_lab(tmp_path / "lab.toml", devices)) as pool,
        connect(MODEL) as one,
    ):
        assert pool.deploy(network(), X).layers == one.deploy(network(), X, sram_bytes=9000).layers


def test_a_check_runs_vela_once(monkeypatch):
    calls, real = [], compiler._with_vela
    monkeypatch.setattr(compiler, "_compiled", Lru(most_values=8, most_bytes=1 << 20))
    monkeypatch.setattr(compiler, "_with_vela", lambda *call: calls.append(call) or real(*call))
    with connect(MODEL) as target:
        target.check(network(), X)
    assert len(calls) == 1


def test_the_command_prints_them(tmp_path, capsys):
    net, x = sandwich()
    net.graph.node[1].name = "red\x1b[31m\nline"
    onnx.save(net, path := tmp_path / "m.onnx")
    np.save(tmp_path / "x.npy", x)
    with connect(MODEL) as target:
        first = target.deploy(net, x, fallback="host").layers[0]
    arguments = ["check", str(path), "--input", str(tmp_path / "x.npy"), "--fallback=host", "--layers"]
    assert main([*arguments, f"--target={MODEL},tosa-int"]) == 0
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    start = lines.index("estimated cycles share SRAM bytes runs on op layer")
    assert lines[start + 1].startswith(f"{first.estimated_cycles} ")
    assert lines[start + 1].endswith(f"% {first.sram_bytes} device Tanh a[7]")
    assert lines[start + 2] == r"host Det red\x1b[31m\nline"
    assert lines[lines.index("runs on op layer") + 1] == "device Tanh a[7]"
