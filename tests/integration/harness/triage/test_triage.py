"""What triage says of each kind of fault."""

import re
import time
from dataclasses import replace

import numpy as np
import onnx_ir as ir
import pytest

from hilt.harness import DeviceError, Mismatch, Target, Tolerance, connect
from hilt.harness.cli import main
from hilt.harness.compare.accuracy import Accuracy
from hilt.harness.compare.device import Device
from hilt.harness.compare.verdict import Verdict
from hilt.harness.errors import failure_of
from hilt.harness.triage import diagnose
from hilt.passes.emit.tosa import plain
from hilt.passes.frontends.load import load
from hilt.passes.frontends.tflite.model import read_model
from hilt.passes.frontends.tosa.file import TosaFile
from hilt.targets.ethosu.vela.workarounds.chained_tables import TablesApart
from hilt.targets.ethosu.vela.workarounds.folded_copies import FencedCopies
from hilt.targets.monitor import engine as corstone
from hilt.targets.registry import resolve
from stand_ins import fvp as fvp_stand_in
from stand_ins.board import write_lab
from support import planted_faults as faults
from support.graphs import model, normal
from support.integer_tflite import Builder
from support.lowering import prepare
from support.planted_faults import Tampering
from support.targets import target_on

NETWORK = faults.network(3, 12)
LAYERS = list(NETWORK.layers)
CONV = NETWORK.named("Conv")[4]
X = normal(5, 3, 3)


def npu():
    return resolve("corstone-300:model").open()


def failing(target, *arguments, **options):
    """The failure and its message; of NETWORK, unless a model is given."""
    case = NETWORK.case
    with pytest.raises(Mismatch) as caught:
        (target if isinstance(target, Target) else target_on(target)).check(
            *(arguments or (case.model, *case.inputs)), **options
        )
    return failure_of(caught.value), str(caught.value)


def corrupting(layer, **options):
    return Tampering(npu(), lambda data: faults.corrupted(data, layer), **options)


def layers_in(program):
    """Layers share equal zero points, which bear the name of the first, so constants do not count."""
    return {each.node for each in TosaFile(program.data).operators if each.op != "CONST"} & set(LAYERS)


def off_by_one(execution):
    return replace(execution, outputs=[output ^ np.int8(1) for output in execution.outputs])


def test_a_wrong_layer_on_the_device_is_cut_out():
    failure, message = failing(corrupting(CONV))
    assert failure.diagnosis.stage == "compiler-or-device"
    assert re.search(rf"first differing layer: {CONV} \(Conv\).*; the layers before it agree", message)
    assert "steady: the device gave the same outputs in 6 runs" in message
    assert layers_in(failure.smallest.segment) == {CONV}
    assert isinstance(Verdict(failure.smallest, Tolerance()).failed, Device)

    measured = {each.layer.node: each.device_sqnr_db for each in failure.diagnosis.layers}
    assert list(measured) == ["x", *LAYERS]
    assert measured[LAYERS[LAYERS.index(CONV) - 1]] == np.inf
    assert measured[CONV] < 20
    assert all(each.sqnr_db > 20 for each in failure.diagnosis.layers)


def test_a_fault_that_needs_two_layers_together():
    pair = {LAYERS[5], LAYERS[6]}
    engine = Tampering(npu(), execution=lambda p, run: off_by_one(run) if pair <= layers_in(p) else run)
    failure, message = failing(engine)
    assert failure.diagnosis.layer.node == LAYERS[6]
    assert f"makes the fault vanish; it shows with the layers from {LAYERS[5]} " in message
    assert layers_in(failure.smallest.segment) == pair


def test_a_fault_that_needs_the_whole_model():
    engine = Tampering(
        npu(), execution=lambda p, run: off_by_one(run) if layers_in(p) == set(LAYERS) else run
    )
    failure, message = failing(engine)
    assert (failure.diagnosis.layer, failure.smallest) == (None, None)
    assert "no layer differs: cutting the graph makes the fault vanish" in message
    assert "first differing layer" not in message


def test_a_fault_in_every_program_is_not_pinned_on_the_first_layer():
    _, message = failing(Tampering(npu(), execution=lambda program, run: off_by_one(run)))
    assert "differs on its own too, so the fault is not one layer's" in message


@pytest.fixture
def simulators(tmp_path):
    fvp = str(fvp_stand_in.install(tmp_path / "bin").executable("u55"))
    device = {"platform": "corstone-300", "engine": "fvp", "executable": fvp}
    return write_lab(tmp_path / "lab.toml", {"a": device, "b": device})


@pytest.mark.parametrize(("engine", "stage"), [("fvp", "compiler"), ("model", "compiler-or-device")])
def test_a_real_fault_of_vela(simulators, monkeypatch, engine, stage):
    monkeypatch.delattr(FencedCopies, "fenced_inputs")
    x = normal(1, 4, 6, 5)
    norm = "LpNormalization"  # which ends in a RESCALE
    proto = model(f"t = Tanh(x) s = {norm}<p=1>(x) c = Concat<axis=1>(t, s) y = Sigmoid(c)", {"x": x})
    with connect(f"corstone-300:{engine}", lab=simulators) as target:
        failure, message = failing(target, proto, x)
    assert (failure.diagnosis.stage, failure.diagnosis.layer.node) == (stage, "c_node"), message
    assert f"it shows with the layers from s_node ({norm}) on" in message


@pytest.fixture
def u85_simulator(tmp_path):
    fvp = str(fvp_stand_in.install(tmp_path / "bin").executable("u85"))
    lab = write_lab(
        tmp_path / "lab.toml", {"a": {"platform": "corstone-320", "engine": "fvp", "executable": fvp}}
    )
    with connect("corstone-320:fvp", lab=lab) as target:
        yield target


def test_a_real_fault_of_vela_on_a_u85_is_not_blamed_on_the_device(u85_simulator, monkeypatch):
    monkeypatch.delattr(TablesApart, "write")
    x = normal(1, 3, 5, 9)
    proto = model("t = Tanh(x) m = Min(t, k) y = Mish(m)", {"x": x}, k=normal(1, 3, 5, 9, seed=1))
    failure, message = failing(u85_simulator, proto, x, activations="int16")
    assert failure.diagnosis.stage == "compiler", message


def test_a_wrong_u85_is_told_from_the_compiler(u85_simulator, monkeypatch):
    run = corstone.FirmwareEngine.run

    def broken(engine, program, inputs):
        execution = run(engine, program, inputs)
        return off_by_one(execution) if CONV in layers_in(program) else execution

    monkeypatch.setattr(corstone.FirmwareEngine, "run", broken)
    failure, message = failing(u85_simulator)
    assert (failure.diagnosis.stage, failure.diagnosis.layer.node) == ("device", CONV), message


def test_one_wrong_device_of_a_pool_is_told_from_the_compiler(simulators, monkeypatch):
    run, used = corstone.FirmwareEngine.run, []

    def first_is_broken(engine, program, inputs):
        used.append(engine)
        execution = run(engine, program, inputs)
        # As when another worker has taken the device: the pool would now choose the other.
        target.session.engine._roster.last_used = "b"
        return off_by_one(execution) if engine is used[0] and CONV in layers_in(program) else execution

    monkeypatch.setattr(corstone.FirmwareEngine, "run", first_is_broken)
    with connect("corstone-300:fvp", lab=simulators) as target:
        candidates = target.session.engine._candidates
        monkeypatch.setattr(
            target.session.engine, "_candidates", lambda p: candidates(p)[:: -1 if used else 1]
        )
        failure, message = failing(target)
    assert len(set(used)) == 1
    assert (failure.diagnosis.stage, failure.diagnosis.layer.node) == ("device", CONV), message


def test_a_tosa_file_is_cut_too(tmp_path):
    job = prepare(NETWORK.case.model, NETWORK.case.inputs, None, npu().capabilities)
    (tmp_path / "net.tosa").write_bytes(job.segment.data)
    failure, _ = failing(corrupting(CONV), tmp_path / "net.tosa", *job.device_inputs())
    assert (failure.diagnosis.layer.node, failure.diagnosis.layer.op.endswith("CONV2D")) == (CONV, True)
    assert layers_in(failure.smallest.segment) == {CONV}


@pytest.mark.parametrize("broken", [0, 3, 6])
def test_a_quantized_tflite_model_is_cut_too(tmp_path, broken):
    b, rng, weights = Builder(), np.random.default_rng(0), []
    first = x = b.tensor((1, 16), "int8", 0.05)
    for _ in range(7):
        weights.append(rng.integers(-127, 128, (16, 16), np.int8))
        layer = [x, b.tensor((16, 16), "int8", 2**-9, data=weights[-1]), -1]
        b.op("FULLY_CONNECTED", layer, [y := b.tensor((1, 16), "int8", 0.05)], "FullyConnectedOptions")
        b.op("ADD", [y, x], [x := b.tensor((1, 16), "int8", 0.05)], "AddOptions")
    path, right = b.save(tmp_path / "m.tflite", [first], [x]), weights[broken].tobytes()
    engine = Tampering(npu(), lambda data: data.replace(right, right[::-1]))
    failure, message = failing(engine, path, rng.integers(-30, 30, (1, 16), np.int8))
    assert f"first differing layer: t{3 * broken + 2} (FULLY_CONNECTED)" in message
    assert len(read_model(path, failure.smallest.segment.data).main.operators) == 1


def test_a_model_with_state_is_not_run_again(test_data):
    path = test_data / "models/dtln_lstm_int8/model.tflite"
    flip = Tampering(npu(), execution=lambda _, run: replace(run, outputs=[~x for x in run.outputs]))
    x = np.zeros(load(path).inputs[0].shape, np.int8)
    _, message = failing(flip, path, x)
    assert (flip.runs, "the model has state" in message) == (1, True)


def test_a_dropped_node(monkeypatch):
    layer = NETWORK.named("Tanh", "Sigmoid")[0]
    faults.plant_in_pass(monkeypatch, "fold_affine", layer, "drop")
    failure, message = failing(npu())
    assert (failure.diagnosis.pass_name, failure.diagnosis.layer.node) == ("fold_affine", layer)
    assert "blame: the pass 'fold_affine', a fault in hilt" in message


@pytest.mark.parametrize("target", ["tosa-fp", "corstone-300:model"])
def test_the_smallest_part_of_a_wrong_pass_fails_on_the_right_inputs(monkeypatch, target):
    faults.plant_in_pass(monkeypatch, "decompose", CONV)
    failure, _ = failing(resolve(target).open())
    assert layers_in(failure.smallest.segment) == {CONV}
    assert isinstance(Verdict(failure.smallest, Tolerance()).failed, Accuracy)


def torch_model(folder):
    import torch

    torch.manual_seed(0)
    layers = [torch.nn.Linear(3, 6), torch.nn.ReLU(inplace=True), torch.nn.Tanh(), torch.nn.Linear(6, 4)]
    return torch.nn.Sequential(*layers), "2"


def onnx_model(folder):
    return model("a = Exp(x) b = Tanh(a) y = Mul(b, x)", {"x": X}), "b_node"


def tflite_model(folder):
    from support.tflite_files import Graph

    g = Graph()
    x = g.input(X.shape)
    return g.returns(g.op("SIN", g.op("TANH", g.op("EXP", x), out=g.tensor(name="squashed")))).save(
        folder
    ), "squashed"


def misimporting(source, monkeypatch):
    real = source.import_graph

    def import_graph(inputs):
        graph = real(inputs)
        for node in ir.traversal.RecursiveGraphIterator(graph.graph):
            node.op_type = "Cos" if node.op_type == "Tanh" else node.op_type
        return graph

    monkeypatch.setattr(source, "import_graph", import_graph)
    return source


@pytest.mark.parametrize("make", [onnx_model, torch_model, tflite_model])
def test_a_wrong_import(monkeypatch, tmp_path, make):
    source, layer = make(tmp_path)
    failure, message = failing(npu(), misimporting(load(source), monkeypatch), X)
    assert (failure.diagnosis.stage, failure.diagnosis.layer.node) == ("import", layer), message


def test_wrong_emission_in_float(monkeypatch):
    monkeypatch.setitem(plain.LOWERINGS, "Tanh", plain.LOWERINGS["Sigmoid"])
    failure, message = failing(resolve("tosa-fp").open(), onnx_model(None)[0], X)
    assert (failure.diagnosis.stage, failure.diagnosis.layer.node) == ("emission", "b_node"), message


def test_a_model_that_amplifies_rounding():
    x, weight = normal(7, 64), normal(64, 9)
    proto = model("m = MatMul(x, w) s = Mul(m, big) y = Sin(s)", {"x": x}, w=weight, big=1e5)
    failure, message = failing(resolve("tosa-fp").open(), proto, x)
    assert failure.diagnosis.stage == "rounding", message


def test_a_clipped_range_is_pointed_out():
    x = np.float32([[3, 3, 3, 3], [1, -1, 1, -1]])
    proto = model("a = MatMul(x, w) y = Neg(a)", {"x": x}, w=np.ones((4, 3), np.float32))
    calibration = np.float32([[3, -3, 3, -1], [1, -1, 1, -3]])
    failure, message = failing(npu(), proto, x, calibration=[calibration])
    assert re.search(
        r"clipped: a_node \(MatMul\): 50% .* range \[-1.99, 2.01\]; they span \[0, 12\]", message
    )
    assert next(each.layer.node for each in failure.diagnosis.layers if each.clipped) == "a_node"
    assert "next: calibrate on samples that cover these inputs" in message


def test_faults_in_a_split_model_go_by_the_names_of_the_source(monkeypatch):
    proto = model("a = Tanh(x) d = Det(a) s = Sigmoid(d) y = Mul(s, k)", {"x": X}, k=normal(5))
    failure, _ = failing(corrupting("s_node[1]"), proto, X, fallback="host")
    assert failure.diagnosis.layer.node == "s_node"

    failure, _ = failing(npu(), misimporting(load(proto), monkeypatch), X, fallback="host")
    assert (failure.diagnosis.stage, failure.diagnosis.layer.node) == ("import", "a_node")

    faults.plant_wrong_rescale(monkeypatch, "y_node[1]")
    failure, _ = failing(npu(), proto, X, fallback="host")
    assert (failure.diagnosis.stage, failure.diagnosis.layer.node) == ("emission", "y_node")


def test_triage_keeps_its_budget_and_says_how_far_it_got(monkeypatch):
    engine, start = corrupting(CONV), time.monotonic()
    clock = type("Clock", (), {"monotonic": lambda: start + 10 * engine.runs})
    monkeypatch.setattr("hilt.harness.triage.inquiry.time", clock)
    failure, message = failing(target_on(engine, triage_seconds=25))
    assert (engine.runs, failure.diagnosis.layer) == (4, None)
    assert re.search(
        r"differs from the TOSA(?s:.*)one from \S+ .* to .*\n  triage stopped after its 25 s", message
    )


def test_no_budget_means_no_further_run():
    engine = corrupting(CONV)
    failure, _ = failing(target_on(engine, triage_seconds=0))
    assert (engine.runs, failure.diagnosis.notes) == (1, ())
    assert sum(failure.diagnosis.errors.counts) == np.prod(faults.SHAPE)


def test_trouble_in_triage_never_hides_the_mismatch(monkeypatch):
    def dies(program, execution):
        if engine.runs > 1:
            raise DeviceError("the board is silent")
        return off_by_one(execution)

    engine = Tampering(npu(), execution=dies)
    _, message = failing(engine)
    assert re.search(
        r"by up to 1 step.*\n  triage could not go on: DeviceError: the board is silent", message
    )

    monkeypatch.setattr(diagnose, "examine_device", lambda *arguments: 1 / 0)
    _, message = failing(corrupting(CONV))
    assert "differs from the TOSA reference model" in message
    assert "triage could not go on: ZeroDivisionError" in message


def test_the_command_triages_too(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "net.onnx").write_bytes(NETWORK.case.model.SerializeToString())
    faults.plant_wrong_rescale(monkeypatch, CONV)
    assert main(["check", "net.onnx"]) == 1
    assert f"first differing layer: {CONV} (Conv" in capsys.readouterr().err
