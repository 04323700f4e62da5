"""Checks with the cache on. Each is held against the same check with the cache off."""

import os
import sys
import time
import warnings
from dataclasses import replace
from itertools import cycle
from pathlib import Path
from types import ModuleType

import numpy as np
import pytest

from hilt.harness import Mismatch, UnsupportedModel, cli, connect
from hilt.harness.compare import second_opinions
from hilt.passes import pipeline
from hilt.passes.base.cache import environment
from hilt.passes.base.cache.results import caching
from hilt.passes.base.cache.settings import turned_off
from hilt.passes.base.cache.store import Store
from hilt.passes.base.capabilities import Capabilities
from hilt.passes.base.errors import ConfigError
from hilt.passes.base.lru import Lru
from hilt.passes.base.worker import files_loaded, run_isolated, stop_worker
from hilt.passes.frontends.load import load
from hilt.targets.ethosu import model_engine
from hilt.targets.ethosu.npu import Npu
from hilt.targets.ethosu.vela import compiler
from hilt.targets.ethosu.vela.capabilities import capabilities_of
from hilt.targets.ethosu.vela.settings import VelaSettings
from hilt.targets.formats.tflite import format as tflite_format
from hilt.targets.formats.tflite import reference as references
from hilt.targets.formats.tosa import reference as tosa_reference
from support.checkout import ROOT
from support.integer_tflite import activation, lstm
from support.lowering import prepare
from support.onnx_files import parse
from support.small_models import conv, determinant, sample

LOWER, COMPILE, REFERENCE = "lower", "compile", "reference"
ALL = [LOWER, COMPILE, REFERENCE]
SAMPLES = [sample(0), sample(1), sample(2)]
INT = Capabilities("test", "int")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.delenv("HILT_NO_CACHE")
    monkeypatch.setenv("HILT_CACHE_DIR", str(tmp_path / "the cache"))
    monkeypatch.setattr(
        environment, "code_has_changed", lambda files: False
    )  # as when a developer saves a file
    return tmp_path / "the cache" / "results"


@pytest.fixture
def work(monkeypatch):
    """The steps that have really run. Clearing them forgets the streams in memory, as a new process does."""

    class Steps(list):
        def clear(self):
            monkeypatch.setattr(compiler, "_compiled", Lru(8, 1 << 26))
            super().clear()

    done = Steps()

    def watch(owner, name, step):
        function = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *args, **kw: done.append(step) or function(*args, **kw))

    done.clear()
    watch(pipeline, "lower", LOWER)
    watch(compiler, "run_isolated", COMPILE)
    watch(tosa_reference, "run_isolated", REFERENCE)
    watch(references, "run_isolated", REFERENCE)
    return done


@pytest.fixture
def steps_of(work):
    """Checks a model, and returns the steps that this took."""

    def steps_of(model, *inputs, target="corstone-300:model", **options):
        def check():
            with connect(target) as device:
                result = device.check(model, *inputs, **options)
            arrays = [(x.dtype, x.shape, x.tobytes()) for x in (*result.outputs, *result.reference)]
            return arrays, replace(result, outputs=[], reference=[])

        with turned_off():
            expected = check()
        work.clear()
        assert check() == expected
        return list(work)

    return steps_of


def entries(folder):
    return sorted(folder.glob("*.hilt"))


def edited_conv(edit):
    model = conv()
    edit(model.graph)
    return model


def test_each_change_repeats_the_steps_that_it_bears_on(steps_of):
    def steps(model=None, x=SAMPLES[0], calibration=SAMPLES, **options):
        return steps_of(model or conv(), x, calibration=calibration, **options)

    other_weights = sample(7, (8, 3, 3, 3)).tobytes()
    assert steps() == ALL
    assert steps() == []
    assert steps(x=SAMPLES[1]) == [REFERENCE]
    assert steps(calibration=[2 * x for x in SAMPLES]) == ALL
    assert steps(calibration=None) == ALL
    assert steps(calibration=None, x=SAMPLES[1]) == ALL
    assert steps(activations="int16") == ALL
    assert steps(edited_conv(lambda graph: setattr(graph.initializer[0], "raw_data", other_weights))) == ALL
    assert LOWER in steps(edited_conv(lambda graph: setattr(graph.node[0], "name", "renamed")))
    assert steps(target="corstone-300-u55-256:model") == [COMPILE]
    assert steps(target="corstone-300-u55-256:model") == []


@pytest.mark.parametrize("target", ["tosa-int", "tosa-fp"])
def test_the_reference_model_always_runs_where_it_is_the_device(steps_of, target):
    assert steps_of(conv(), sample(), target=target) == [LOWER, REFERENCE]
    assert steps_of(conv(), sample(), target=target) == [REFERENCE]


def test_a_warm_check_fails_when_the_device_does_and_its_triage_stores_nothing(steps_of, folder, monkeypatch):
    def broken(*arguments):
        execution = run(*arguments)
        return replace(execution, outputs=[~output for output in execution.outputs])

    model = parse("g (float[2,3] x) => (float[2,3] y) { a = Tanh(x) b = Add(a, x) y = Sigmoid(b) }")
    steps_of(model, x := sample(0, (2, 3)))
    before, run = entries(folder), model_engine.run_compiled
    monkeypatch.setattr(model_engine, "run_compiled", broken)
    with connect("corstone-300:model") as target, pytest.raises(Mismatch, match="first differing layer"):
        target.check(model, x)
    assert entries(folder) == before


def test_a_warm_check_runs_the_source_model(steps_of, monkeypatch):
    steps_of(conv(), sample())
    source = load(conv())
    monkeypatch.setattr(source, "run", lambda inputs, run=source.run: [-y for y in run(inputs)])
    monkeypatch.setattr(second_opinions, "run_in_float64", lambda *_: None)  # it would side with the device
    with connect("corstone-300:model") as target, pytest.raises(Mismatch):
        target.check(source, sample())


def test_inputs_count_by_shape_and_by_the_values_that_the_passes_read(steps_of):
    def steps(model, *inputs):
        return steps_of(model, *inputs, target="tosa-fp")

    reshape = parse("g (float[A,B] x, int64[2] shape) => (float[C,D] y) { y = Reshape(x, shape) }")
    assert LOWER in steps(reshape, sample(0, (2, 6)), np.array([3, 4]))
    assert LOWER not in steps(reshape, sample(1, (2, 6)), np.array([3, 4]))
    assert LOWER in steps(reshape, sample(1, (2, 6)), np.array([4, 3]))
    assert LOWER in steps(reshape, sample(1, (6, 2)), np.array([4, 3]))

    double = parse("g (double[2,3] x) => (double[2,3] y) { y = Neg(x) }")
    steps(double, sample(0, (2, 3)).astype(np.float64))
    with pytest.raises(UnsupportedModel, match="float32 cannot hold"), connect("tosa-fp") as target:
        target.check(double, np.full((2, 3), 1e300))


def test_no_input_of_two_axes_is_folded_into_a_program():
    """The key leaves out the values of such inputs, on the strength of this."""
    model = parse(
        "g (float[2,6] x, int64[1,2] s) => (float[C,D] y) { shape = Squeeze(s) y = Reshape(x, shape) }"
    )
    with pytest.raises(UnsupportedModel):
        prepare(model, [sample(0, (2, 6)), np.array([[3, 4]])], None, INT)


def test_capabilities_count_but_the_targets_name_does_not(work):
    def lowerings(capabilities):
        expected = prepare(conv(), [sample()], None, capabilities).segment
        work.clear()
        with caching():
            assert prepare(conv(), [sample()], None, capabilities).segment == expected
        return len(work)

    changes = [
        {},
        {"profile": "fp"},
        {"profile": "fp", "format": "onnx"},
        {"ops": capabilities_of(Npu("u55", 128), "").ops},
    ]
    changes += [{"missing_ops": frozenset({"GATHER"})}, {"windows": replace(INT.windows, stride=3)}]
    for change in changes:
        assert lowerings(replace(INT, **change)) == 1
        assert lowerings(replace(INT, target="another", **change)) == 0


def test_the_package_of_a_platforms_emitter_counts(work, tmp_path, monkeypatch):
    package = tmp_path / "partner_npu"
    package.mkdir()
    monkeypatch.syspath_prepend(tmp_path)

    def lowerings(name, text, modified=1):
        (package / name).write_text(text)
        os.utime(package / name, (modified, modified))
        work.clear()
        with caching():
            prepare(conv(), [sample()], None, replace(INT, ops="partner_npu.ops:Ops"))
        return len(work)

    (package / "__init__.py").touch()
    os.utime(package / "__init__.py", (1, 1))
    assert lowerings("ops.py", "from hilt.passes.emit.tosa.ops import Ops") == 1
    assert lowerings("limits.py", "MOST = 3") == 1
    assert lowerings("limits.py", "MOST = 3") == 0
    assert lowerings("limits.py", "MOST = 4") == 1
    # What is loaded may be older than a file that was edited since.
    assert lowerings("limits.py", "MOST = 4", modified=time.time()) == 1
    with caching(), pytest.raises(ConfigError, match="no_such_npu:Ops, cannot be imported"):
        prepare(conv(), [sample()], None, replace(INT, ops="no_such_npu:Ops"))


def test_velas_settings_count(work, monkeypatch):
    program, npu = prepare(conv(), [sample()], None, INT).segment, Npu("u55", 128)

    def compilations(*settings):
        expected = compiler.compile_segment(program, npu, "test", VelaSettings(*settings))
        work.clear()
        with caching():
            assert compiler.compile_segment(program, npu, "test", VelaSettings(*settings)) == expected
        return len(work)

    assert compilations("Ethos_U55_High_End_Embedded", "Shared_Sram") == 1
    assert compilations("Ethos_U55_High_End_Embedded", "Sram_Only") == 1
    assert compilations("Ethos_U55_Deep_Embedded", "Sram_Only") == 1
    assert compilations("Ethos_U55_Deep_Embedded", "Sram_Only") == 0
    assert compilations("Ethos_U55_Deep_Embedded", "Sram_Only", 1 << 20) == 1
    monkeypatch.setattr(compiler, "vela_ini", lambda: "edited")
    assert compilations("Ethos_U55_Deep_Embedded", "Sram_Only") == 1


def test_code_machine_and_tools_count(steps_of, monkeypatch):
    steps_of(conv(), sample())
    for part in ("code", "machine"):
        monkeypatch.setattr(environment, part, lambda: "another")
        assert steps_of(conv(), sample()) == ALL
    for package, steps in {"onnxruntime": [LOWER], "ethos-u-vela": [COMPILE], "tosa-tools": ALL}.items():
        monkeypatch.setattr(
            environment, "tool", lambda name, new=package, old=environment.tool: name == new or old(name)
        )
        assert steps_of(conv(), sample()) == steps


def test_nothing_is_stored_once_changed_code_may_have_been_imported(steps_of, folder, monkeypatch):
    steps_of(conv(), sample(1))
    before = entries(folder)
    monkeypatch.setattr(environment, "code_has_changed", lambda files: True)
    late = ModuleType("hilt.imported_late")
    late.__file__ = str(folder / "imported_late.py")
    monkeypatch.setitem(sys.modules, late.__name__, late)
    assert steps_of(conv(), sample()) == ALL
    assert entries(folder) == before


def test_an_import_in_the_worker_counts_too():
    stop_worker()
    run_isolated(len, "", tool="a test")
    before = files_loaded()
    run_isolated(len, "", tool="a test")
    assert files_loaded() == before
    run_isolated(exec, "import hilt.passes.base.lru", tool="a test")
    assert [Path(file).name for _, file in files_loaded() - before] == ["lru.py"]


def test_each_tflite_reference_has_its_own_outputs(steps_of, tmp_path, monkeypatch):
    pytest.importorskip("tflite_micro", reason="needs the tflite extra")
    model = activation(tmp_path / "tanh.tflite", "TANH", 2**-12, (2, 5))
    x = np.random.default_rng(0).integers(-9000, 9000, (2, 5), np.int16)
    assert steps_of(model, x) == [COMPILE, REFERENCE]
    assert steps_of(model, x) == []
    monkeypatch.setattr(tflite_format, "tflite_reference", lambda: references.LITERT)
    assert steps_of(model, x) == [REFERENCE]
    assert steps_of(model, x) == []


def test_a_reference_with_state_is_not_cached(tmp_path, folder, work):
    pytest.importorskip("tflite_micro", reason="needs the tflite extra")
    model = lstm(tmp_path / "lstm.tflite", steps=1)
    (spec,) = load(model).inputs
    x = np.random.default_rng(0).integers(-128, 128, spec.shape).astype(spec.dtype)
    for _ in range(2):
        with connect("corstone-300:model") as target:
            first, second = (target.check(model, x).reference[0] for _ in range(2))
        assert not np.array_equal(first, second)
    assert (work, len(entries(folder))) == ([COMPILE], 1)


def test_segments_are_cached(steps_of):
    model = parse("g (float[5,3,3] x) => (float[5] y) { a = Tanh(x) b = Det(a) y = Sigmoid(b) }")
    options = {"fallback": "host", "target": "tosa-fp"}
    cold, warm = (steps_of(model, sample(0, (5, 3, 3)), **options).count(LOWER) for _ in range(2))
    assert cold - warm == 2  # what is refused is tried again


def test_damaged_entries_are_rebuilt(steps_of, folder):
    steps_of(conv(), sample())
    paths = entries(folder)
    whole = [path.read_bytes() for path in paths]
    for damaged in ([data[:-1] for data in whole], whole[1:] + whole[:1]):
        for path, data in zip(paths, damaged, strict=True):
            path.write_bytes(data)
        assert steps_of(conv(), sample()) == ALL
        assert [path.read_bytes() for path in paths] == whole
    for path, content in zip(paths, cycle((b"no line", b'{"eval":["1"]}\n', b'{"Program":[]}\n'))):
        Store(folder, 2**20).put(path.stem, [content])
    assert steps_of(conv(), sample()) == ALL


def test_refusals_are_not_cached(folder):
    with connect("tosa-int") as target, pytest.raises(UnsupportedModel):
        target.check(determinant(), sample(0, (2, 3, 3)))
    assert not entries(folder)


def test_an_observer_sees_the_passes_though_the_program_is_cached(work):
    seen = []
    with caching():
        first = prepare(conv(), [sample()], None, INT)
        second = prepare(conv(), [sample()], None, INT, lambda step, graph: seen.append(step))
    assert "quantize" in seen
    assert first.segment == second.segment


def test_a_lowering_warns_every_time_even_if_it_was_first_ignored(monkeypatch):
    monkeypatch.setattr(pipeline, "fold_padding", lambda graph: warnings.warn("odd padding", stacklevel=1))
    with connect("tosa-int") as target:
        with warnings.catch_warnings(action="ignore"):
            target.check(conv(), sample())
        with pytest.warns(UserWarning, match="odd padding"):
            target.check(conv(), sample())


def test_turned_off_it_neither_reads_nor_writes(steps_of, folder, monkeypatch):
    steps_of(conv(), sample())
    before = entries(folder)
    monkeypatch.setenv("HILT_NO_CACHE", "1")
    assert steps_of(conv(), sample()) == steps_of(conv(), sample(1)) == ALL
    assert entries(folder) == before


def test_doctor_shows_the_cache_and_tries_targets_without_it(steps_of, folder, capsys):
    steps_of(conv(), sample())
    count = len(entries(folder))
    assert cli.main(["doctor", "--target", "tosa-int"]) == 0
    assert count >= len(ALL)
    assert f"{folder}: {count} results, 0.0 of 2,048 MiB\n" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("options", "is_off"),
    [([], False), (["--hilt-no-cache"], True), (["-o", "hilt_no_cache=true", "-n1"], True)],
)
def test_the_option_and_the_ini_key_turn_it_off_for_one_run(pytester, options, is_off):
    pytester.makepyfile(
        f"from hilt.passes.base.cache.settings import is_off\ndef test(): assert is_off() == {is_off}"
    )
    pytester.runpytest_inprocess(*options).assert_outcomes(passed=1)
    assert "HILT_NO_CACHE" not in os.environ


def test_another_process_finds_the_same_keys(steps_of, folder, pytester, monkeypatch):
    steps_of(conv(), sample())
    before = entries(folder)
    monkeypatch.setenv("PYTHONHASHSEED", "random")
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "tests"))
    script = """
import sys
from hilt.harness import connect
from support.small_models import conv, sample

with connect("corstone-300:model") as target:
    target.check(conv(), sample())
assert "hilt.passes.pipeline" not in sys.modules
"""
    assert pytester.run(sys.executable, "-c", script, timeout=120).ret == 0
    assert entries(folder) == before
