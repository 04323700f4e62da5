"""What `save` writes. LiteRT's schema reads the file, and the `vela` command gives the stream."""

import hashlib
import json
import shutil
import subprocess
import sys
import tomllib

import numpy as np
import onnx
import pytest

from hilt.harness import ConfigError, connect
from hilt.targets.ethosu.model_engine import ModelEngine
from stand_ins.board import write_lab
from support.graphs import model, normal, run, sqnr_db
from support.integer_tflite import lstm
from support.saved import by_litert, contents, manifest_in, ports_by_litert, saved, vector
from support.small_models import conv, sample
from support.targets import engine_of, target_on

MODEL, U65 = "corstone-300:model", "corstone-300-u65-256:model"
A, B = normal(2, 3, 5), 4 * normal(2, 3, 5, seed=1)

WITHOUT_EXTRAS = """\
import sys
sys.modules.update(dict.fromkeys(["torch", "onnxscript", "tflite_micro", "ai_edge_litert"]))
"""


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "my build" / "kws"


@pytest.fixture
def check(pytester, folder):
    """Runs pytest on the folder, as its receiver does."""
    quick = ("-p", "no:cacheprovider", "-p", "no:xdist", "--assert=plain", f"--rootdir={pytester.path}")
    return lambda target: pytester.runpytest_inprocess(*quick, folder, f"--target={target}")


def case_in(folder):
    return tomllib.loads((folder / manifest_in(folder)["case_file"]).read_text())


def two_by_two():
    """Neither its inputs nor its outputs are in the order of their names, or of their use."""
    body = "first = Tanh(a) second = Sub(z, first)"
    return model(body, {"z": B, "unused": A, "a": A}, "second first"), B, A, A


def quantized_by_its_author(dtype):
    body = "r = DequantizeLinear(x, s, z) t = Tanh(r) y = QuantizeLinear(t, u, w)"
    x = np.arange(0, 120, 4).reshape(2, 3, 5).astype(dtype)
    return model(body, {"x": x}, s=0.03125, z=dtype(60), u=0.0078125, w=dtype(127 * (dtype is np.uint8))), x


def test_the_ports_have_the_sources_names_order_and_scales(folder):
    net, *inputs = two_by_two()
    path = saved(folder, MODEL, net, *inputs)
    assert path == folder / "graph_vela.tflite"
    ins, outs = ports_by_litert(path)
    assert [port[:2] for port in ins + outs] == [(name, A.shape) for name in ("z", "a", "second", "first")]
    # With nothing but the file's numbers, the vector stands for the source's inputs and outputs.
    stored, real = vector(folder, "inputs") + vector(folder, "outputs"), [B, A, *run(net, inputs)]
    for (*_, scale, zero_point), steps, wanted in zip(ins + outs, stored, real, strict=True):
        assert sqnr_db(wanted, scale * (steps.astype(int) - zero_point)) > 35
    record = manifest_in(folder)
    listed = record["inputs"] + record["outputs"]
    assert [(p["name"], tuple(p["shape"]), p["scale"], p["zero_point"]) for p in listed] == ins + outs
    assert [port["position"] for port in listed] == [0, 2, 0, 1]


@pytest.mark.parametrize(
    ("target", "options"),
    [(MODEL, {"sram_bytes": 600}), (U65, {}), (MODEL, {"compiler_flags": ["--memory-mode", "Sram_Only"]})],
)
def test_the_file_is_what_vela_writes_with_the_manifests_flags(folder, tmp_path, check, target, options):
    with connect(target) as opened:
        net = opened.deploy(conv(), sample(), calibration=[sample(1)], **options)
        (tmp_path / "m.tosa").write_bytes(net.program.segments[0].data)
        path, metrics = net.save(folder), net.metrics
    record = manifest_in(folder)
    compiler = record["compiler"]
    command = ["-m", "ethosu.vela", "m.tosa", "--config=Arm/vela.ini", "--output-dir=.", *compiler["flags"]]
    subprocess.run([sys.executable, *command], cwd=tmp_path, check=True, timeout=120, capture_output=True)

    ours, velas = by_litert(path), by_litert(tmp_path / "m_vela.tflite")
    buffers = [
        [each.data if each.data is None else bytes(each.data) for each in m.buffers] for m in (ours, velas)
    ]
    assert buffers[0] == buffers[1]
    assert [each.name for each in ours.metadata] == [b"OfflineMemoryAllocation"]
    (operator,) = ours.subgraphs[0].operators
    payload, constants, arena, _ = (ours.subgraphs[0].tensors[index] for index in operator.inputs[:4])
    assert ours.operatorCodes[operator.opcodeIndex].customCode == b"ethos-u"
    for key, tensor in (("payload_sha256", payload), ("constants_sha256", constants)):
        data = buffers[1][tensor.buffer]
        assert compiler[key] == hashlib.sha256(data).hexdigest()
        assert path.read_bytes().index(data) % 16 == 0  # as Arm's driver demands
    assert compiler["arena_bytes"] == np.prod(arena.shape)
    assert metrics.items() <= compiler.items()
    hashes = {name: hashlib.sha256(data).hexdigest() for name, data in contents(folder).items()}
    assert record["sha256"] == {name: each for name, each in hashes.items() if name != "manifest.json"}
    assert case_in(folder).get("sram_bytes") == options.get("sram_bytes")
    check(target).assert_outcomes(passed=1)


def test_the_case_places_the_file_in_its_own_memory_mode(folder, check):
    """In the U65's usual mode, its arena would lie in DDR."""
    saved(folder, U65, conv(), sample(), compiler_flags=["--memory-mode=Shared_Sram"])
    case = folder / "small.hilt.toml"
    case.write_text(f"{case.read_text()}sram_bytes = 64\n")
    check(U65).stdout.fnmatch_lines(["*in memory mode Shared_Sram it needs * bytes of SRAM*"])


def test_more_sram_than_the_platforms_is_repeated_only_if_it_is_used(folder):
    saved(folder, MODEL, conv(), sample(), sram_bytes=8 << 20)
    assert case_in(folder)["sram_bytes"] == 2 << 20
    x = normal(1, 1500, 1600)
    saved(folder, MODEL, model("y = Relu(x)", {"x": x}), x, sram_bytes=8 << 20)
    assert case_in(folder)["sram_bytes"] == 8 << 20


def test_a_labs_files_paths_and_secrets_stay_in_the_lab(folder, tmp_path, check, monkeypatch):
    monkeypatch.setenv("PORT", str(tmp_path / "nightjar"))
    ini = "[System_Config.Chip]\ncore_clock=4e8\naxi0_port=Sram\naxi1_port=OffChipFlash\n"
    ini += "Sram_clock_scale=1.0\nOffChipFlash_clock_scale=0.125\n"
    (tmp_path / "chip.ini").write_text(ini)
    flags = ["--config=chip.ini", "--system-config=Chip"]
    board = {"platform": "corstone-300", "engine": "board"}
    devices = {
        "first": {**board, "serial": "${PORT}", "compiler_flags": flags, "memory_mode": "Sram_Only"},
        "second": {**board, "serial": "nor-this"},
    }
    saved(folder, "corstone-300", conv(), sample(), lab=write_lab(tmp_path / "lab.toml", devices))
    compiler, everything = manifest_in(folder)["compiler"], b"".join(contents(folder).values())
    assert (compiler["memory_mode"], "--system-config=Chip" in compiler["flags"]) == ("Sram_Only", True)
    assert compiler["config_sha256"] == [hashlib.sha256(ini.encode()).hexdigest()]
    assert [
        each for each in (b"nightjar", b"core_clock", b"hilt-vela-", bytes(tmp_path)) if each in everything
    ] == []
    check(MODEL).assert_outcomes(passed=1)


def test_a_u85_is_saved_without_its_device(folder):
    mask = A > 0
    net = model("y = Where(m, x, k) n = Not(m)", {"m": mask, "x": A}, "y n", k=0.5)
    with target_on(engine_of("corstone-320:board", serial="no-such-port")) as target:
        path = target.deploy(net, mask, A, calibration=[(mask, A)]).save(folder)
    assert [[port[0] for port in ports] for ports in ports_by_litert(path)] == [["m", "x"], ["y", "n"]]
    np.testing.assert_array_equal(vector(folder, "outputs")[1], ~mask, strict=True)
    with target_on(engine_of("corstone-320:board", serial="no-such-port")) as target:
        again = target.deploy(path, *vector(folder, "inputs"))
        assert again.metrics["flash_bytes"] == manifest_in(folder)["compiler"]["flash_bytes"]
    with target_on(engine_of("corstone-320:model")) as target:
        np.testing.assert_equal(target.run(path, *vector(folder, "inputs")), vector(folder, "outputs"))


def test_the_vector_owes_nothing_to_the_engine(folder, monkeypatch):
    monkeypatch.setattr(ModelEngine, "run", lambda *_: pytest.fail("the device has run"))
    saved(folder, MODEL, conv(), sample())
    assert manifest_in(folder)["reference"] == {"name": "the TOSA reference model", "max_steps": 0}


def test_booleans_wide_integers_and_scalars_are_stored_as_the_device_holds_them(folder, check):
    inputs = {"m": A > 0, "i": np.arange(30).reshape(A.shape), "k": np.array(7)}
    net = model("n = Not(m) j = Add(i, k) same = Identity(i)", inputs, "n j same")
    saved(folder, MODEL, net, *inputs.values(), calibration=None)
    ports = manifest_in(folder)["outputs"]
    assert [(p["source_dtype"], p["dtype"]) for p in ports] == [("bool", "int8"), *[("int64", "int32")] * 2]
    for stored, wanted in zip(vector(folder, "outputs"), run(net, list(inputs.values())), strict=True):
        np.testing.assert_array_equal(stored, wanted)
    check(MODEL).assert_outcomes(passed=1)


def test_any_name_stays_text(folder, check):
    net, names = conv(), ['../in "put"\n\x1b[2J', "выход/\\:0"]
    net.graph.name = "../模型"
    (net.graph.input[0].name, net.graph.output[0].name) = names
    (net.graph.node[0].input[0], net.graph.node[0].output[0]) = names
    path = saved(folder, MODEL, net, sample(), activations="int16")
    assert path == folder / "model_vela.tflite"
    assert [ports[0][0] for ports in ports_by_litert(path)] == names
    assert [manifest_in(folder)[role][0]["name"] for role in ("inputs", "outputs")] == names
    check(MODEL).assert_outcomes(passed=1)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
def test_a_model_that_brings_all_its_scales_needs_no_calibration_and_keeps_them(folder, check, dtype):
    path = saved(folder, MODEL, *quantized_by_its_author(dtype), calibration=None)
    (x,), (y,) = ports_by_litert(path)
    assert (x[2:], y[2:]) == ((0.03125, 60), (0.0078125, 127 * (dtype is np.uint8)))
    check(MODEL).assert_outcomes(passed=1)


def test_a_quantized_tflite_ships_without_its_float_edges(folder, tmp_path, check):
    pytest.importorskip("ai_edge_litert", reason="needs the tflite extra")
    from support.tflite_files import Graph

    g = Graph()
    x = g.op("QUANTIZE", g.input(A.shape, name="sound"), out=g.tensor(A.shape, "int8", 0.25, -3))
    g.input(A.shape, "int8", 0.125, name="unused")
    doubled = g.op("ADD", x, x, out=g.tensor(A.shape, "int8", 0.5, 1), options="Add")
    source = g.returns(g.op("DEQUANTIZE", doubled, out=g.tensor(A.shape, name="louder"))).save(tmp_path)
    path = saved(folder, MODEL, source, B, A, calibration=None)
    inputs = [("sound", A.shape, 0.25, -3), ("unused", A.shape, 0.125, 0)]
    assert ports_by_litert(path) == [inputs, [("louder", A.shape, 0.5, 1)]]
    np.testing.assert_allclose((vector(folder, "outputs")[0] - 1) * 0.5, 2 * B, atol=0.25)
    check(MODEL).assert_outcomes(passed=1)
    with pytest.raises(ConfigError, match=r"already compiled.*save the model that it was compiled from"):
        saved(tmp_path / "again", MODEL, path, *vector(folder, "inputs"))


def test_the_vector_of_a_model_with_state_is_its_first_step(folder, tmp_path, check):
    x = np.random.default_rng(0).integers(-128, 128, (1, 3, 7), np.int8)
    with connect(MODEL) as target:
        net = target.deploy(lstm(tmp_path / "lstm.tflite"), x)
        (first,), (second,) = (net.check(x).outputs for _ in range(2))
        path = net.save(folder)
    assert (first != second).any()
    np.testing.assert_array_equal(vector(folder, "outputs")[0], first)
    assert manifest_in(folder)["has_state"]
    assert len({tensor.name for tensor in by_litert(path).subgraphs[0].tensors if tensor.isVariable}) == 2
    check(MODEL).assert_outcomes(passed=1)


@pytest.mark.parametrize("target", ["tosa-int", "tosa-fp"])
def test_a_tosa_target_writes_the_tosa_that_it_ran(folder, check, target):
    net, *inputs = two_by_two()
    with connect(target) as opened:
        deployment = opened.deploy(net, *inputs, calibration=[inputs])
        path = deployment.save(folder)
    assert (path.name, path.read_bytes()) == ("graph.tosa", deployment.program.segments[0].data)
    assert manifest_in(folder)["compiler"] is None
    check(target).assert_outcomes(passed=1)


def test_a_float_gpu_writes_onnx_that_onnx_runtime_runs(folder, check, pytester):
    net, *inputs = two_by_two()
    device = {"platform": "gpu", "engine": "onnxruntime", "provider": "CPU", "python": sys.executable}
    lab = write_lab(pytester.path / "lab.toml", {"cpu": device})
    path = saved(folder, "cpu", net, *inputs, lab=lab, calibration=None)
    shipped = onnx.load(path)
    assert [value.name for value in (*shipped.graph.input, *shipped.graph.output)] == [
        "z",
        "a",
        "second",
        "first",
    ]
    np.testing.assert_allclose(run(shipped, vector(folder, "inputs")), run(net, inputs), rtol=1e-6)
    check("cpu").assert_outcomes(passed=1)


def test_what_cannot_ship_is_refused_and_nothing_is_written(folder):
    with pytest.raises(ConfigError, match=r"cannot save small: it was quantized with no `calibration`"):
        saved(folder, MODEL, conv(), sample(), calibration=None)
    x = normal(5, 3, 3)
    with pytest.raises(ConfigError, match=r'fallback="host" runs y_node \(Det\) on the host'):
        saved(folder, MODEL, model("a = Tanh(x) y = Det(a)", {"x": x}), x, fallback="host")
    with pytest.raises(ConfigError, match="no output of it depends on an input"):
        saved(folder, "tosa-fp", model("y = Tanh(k)", {"x": x}, k=x), x)
    assert not folder.parent.exists()
    assert saved(folder, MODEL, conv(), sample(), fallback="host").exists()


@pytest.mark.parametrize("name", ["small_vela.tflite", "input_0.bin", "expected_0.bin", "manifest.json"])
def test_a_damaged_file_fails_even_where_the_outputs_would_not_tell(folder, check, name):
    saved(folder, MODEL, conv(), sample())
    (folder / name).write_bytes((folder / name).read_bytes() + b"\0")
    result = check(MODEL)
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines([f"InputError: *{name} is *; copy *"])


def test_wrong_weights_fail_even_with_a_manifest_that_agrees(folder, check):
    path = saved(folder, MODEL, conv(), sample())
    other = conv()
    other.graph.initializer[0].raw_data = sample(5, (8, 3, 3, 3)).tobytes()
    shutil.copy(saved(folder.parent / "other", MODEL, other, sample()), path)
    record = manifest_in(folder)
    record["sha256"][path.name] = hashlib.sha256(path.read_bytes()).hexdigest()
    (folder / "manifest.json").write_text(json.dumps(record))
    check(MODEL).stdout.fnmatch_lines(["Mismatch: output 'y' * differs from the expected outputs"])


def test_another_npu_fails_and_is_not_skipped(folder, check):
    saved(folder, U65, conv(), sample(), compiler_flags=["--memory-mode=Shared_Sram"])
    result = check(MODEL)
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["*compiled for the ethos-u65-256*--target=corstone-300-u65-256*"])


@pytest.mark.skipif(not shutil.which("qemu-system-arm"), reason="needs QEMU")
def test_a_moved_folder_passes_on_qemu_without_the_extras(folder, pytester, monkeypatch):
    saved(folder, MODEL, conv(), sample())
    moved = folder.rename(pytester.path / "as received")
    # Python runs this file first, in the worker process too.
    (pytester.mkdir("site") / "sitecustomize.py").write_text(WITHOUT_EXTRAS)
    monkeypatch.setenv("PYTHONPATH", str(pytester.path / "site"))
    assert pytester.run(sys.executable, "-c", "import ai_edge_litert", timeout=60).ret == 1
    result = pytester.runpytest_subprocess(moved, "--target=corstone-300:qemu", timeout=120)
    result.assert_outcomes(passed=1)
