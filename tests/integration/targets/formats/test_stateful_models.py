"""LSTMs keep their state from run to run. One TFLite Micro interpreter, fed the same inputs, is the judge."""

import os

import numpy as np
import pytest

from hilt.harness import Mismatch, UnsupportedModel, connect
from hilt.passes.base.errors import InputError, ToolError
from hilt.passes.base.worker import run_isolated
from hilt.passes.frontends.load import load
from hilt.targets.ethosu import model_engine
from hilt.targets.formats import state as history
from hilt.targets.formats.tflite import format as tflite_format
from hilt.targets.formats.tflite import reference as references
from support.integer_tflite import lstm, running_sum

runtime = pytest.importorskip("tflite_micro.python.tflite_micro.runtime", reason="needs the tflite extra")

pytestmark = pytest.mark.filterwarnings("error::hilt.harness.WeakCheckWarning")


@pytest.fixture
def target():
    with connect("corstone-300:model") as target:
        yield target


@pytest.fixture
def model(tmp_path):
    return lstm(tmp_path / "lstm.tflite")


def frames(model, count):
    return np.random.default_rng(0).integers(-128, 128, (count, *load(model).inputs[0].shape), np.int8)


def micro(model, inputs):
    """The outputs of consecutive runs."""
    interpreter = runtime.Interpreter.from_bytes(model.read_bytes(), arena_size=2**20)
    outputs = []
    for x in inputs:
        interpreter.set_input(x, 0)
        interpreter.invoke()
        outputs.append(np.array(interpreter.get_output(0)))
    return np.stack(outputs)


def checked(target, model, inputs):
    results = [target.check(model, x) for x in inputs]
    assert [result.max_steps for result in results] == [0] * len(inputs)
    return np.stack([result.outputs[0] for result in results])


def test_second_run_goes_on_from_the_first(target, model):
    inputs = frames(model, 1).repeat(2, axis=0)
    outputs = checked(target, model, inputs)
    assert (outputs[0] != outputs[1]).mean() > 0.3
    np.testing.assert_array_equal(outputs, micro(model, inputs))


@pytest.mark.parametrize(
    "name",
    ["corstone-300:model", "corstone-300-u55-32:model", "corstone-300-u65-512:model", "corstone-320:model"],
)
def test_noise_suppressor(test_data, name):
    model = test_data / "models" / "dtln_lstm_int8" / "model.tflite"
    rng = np.random.default_rng(0)
    # Magnitude spectra: a comb of harmonics that moves, over noise.
    bins, pitches = np.arange(257), rng.uniform(4, 9, (10, 1, 1, 1))
    spectra = 90 * np.exp(-bins / 40) * np.cos(np.pi * bins / pitches) ** 8 + rng.exponential(
        1, (10, 1, 1, 257)
    )
    inputs = (spectra - 128).astype(np.int8)
    with connect(name) as target:
        outputs = checked(target, model, inputs)
    np.testing.assert_array_equal(outputs, micro(model, inputs))
    assert (outputs[1] != micro(model, inputs[1:2])[0]).mean() > 0.5
    assert np.isin(outputs, (-128, 127)).mean() < 0.1
    assert len(np.unique(outputs)) > 100


@pytest.mark.parametrize(
    "form",
    [
        {"steps": 1},
        {"batch": 2},
        {"batch": 2, "time_major": True},
        {"cell_scale": 2**-9},
        {"cell_scale": 2**-15},
        {"cell_clip": 0.0},
        {"cell_clip": 1.0},
        {"gain": 6},
    ],
    ids=str,
)
def test_forms_of_lstm(target, tmp_path, form):
    model = lstm(tmp_path / "lstm.tflite", **form)
    inputs = frames(model, 4)
    np.testing.assert_array_equal(checked(target, model, inputs), micro(model, inputs))


def test_vela_drops_the_fraction_of_a_cell_clip(target, tmp_path):
    model, whole = (lstm(tmp_path / f"{clip}.tflite", cell_clip=clip) for clip in (1.5, 1.0))
    inputs = frames(model, 4)
    np.testing.assert_array_equal([target.run(model, x)[0] for x in inputs], micro(whole, inputs))
    with pytest.raises(Mismatch):
        target.check(model, inputs[-1])


def test_each_connection_has_its_own_state(target, model):
    inputs = frames(model, 2)
    expected = micro(model, inputs)
    np.testing.assert_array_equal(checked(target, model, inputs[:1]), expected[:1])
    with connect("corstone-300:model") as other:
        np.testing.assert_array_equal(checked(other, model, inputs), expected)
    np.testing.assert_array_equal(checked(target, model, inputs[1:]), expected[1:])


def test_each_test_starts_afresh(pytester, model):
    inputs = frames(model, 2)
    model.rename(pytester.path / "lstm.tflite")
    np.savez(pytester.path / "runs.npz", inputs=inputs, outputs=micro(pytester.path / "lstm.tflite", inputs))
    pytester.makepyfile(
        """
        import numpy as np

        def test_first(hilt):
            runs = np.load("runs.npz")
            for x, y in zip(runs["inputs"], runs["outputs"]):
                assert (hilt.check("lstm.tflite", x).outputs[0] == y).all()

        test_second = test_first
        """
    )
    pytester.runpytest_subprocess("--target=corstone-300", timeout=120).assert_outcomes(passed=2)


def test_runs_checks_and_many_models_may_be_mixed(target, tmp_path):
    models = [lstm(tmp_path / f"{n}.tflite", n, steps=1) for n in range(history._KEPT_INTERPRETERS + 1)]
    inputs = frames(models[0], 4)
    expected = [micro(model, inputs) for model in models]
    for step, checks in enumerate([False, True, False, True]):
        x = inputs[step]
        for model, outputs in zip(models, expected, strict=True):
            buffer = x.copy()
            (output,) = target.check(model, buffer).outputs if checks else target.run(model, buffer)
            buffer[...] = 0
            np.testing.assert_array_equal(output, outputs[step])


def test_state_outlives_a_crash_and_a_refused_input(target, model):
    inputs = frames(model, 4)
    checked(target, model, inputs[:2])
    with pytest.raises(ToolError):
        run_isolated(os._exit, 1, tool="a tool")
    with pytest.raises(InputError):
        target.check(model, inputs[2][..., 1:])
    np.testing.assert_array_equal(checked(target, model, inputs[2:]), micro(model, inputs)[2:])


def test_reference_runs_each_input_once(target, model, monkeypatch):
    sent = []

    def counting(function, *arguments, tool):
        sent.append(len(arguments[-1]))
        return run_isolated(function, *arguments, tool=tool)

    monkeypatch.setattr(history, "run_isolated", counting)
    checked(target, model, frames(model, 5))
    assert sent == [1] * 5


def test_device_that_forgets_fails_the_check(target, model, monkeypatch):
    run = model_engine.run_compiled
    monkeypatch.setattr(model_engine, "run_compiled", lambda *arguments: run(*arguments[:3]))
    first, second = frames(model, 2)
    target.check(model, first)
    with pytest.raises(Mismatch):
        target.check(model, second)


def test_litert_keeps_step_too(target, model, monkeypatch):
    monkeypatch.setattr(tflite_format, "tflite_reference", lambda: references.LITERT)
    monkeypatch.setattr("hilt.harness.deployment.weaknesses", lambda *arguments: [])
    inputs = frames(model, 3)
    results = [target.check(model, x) for x in inputs]
    assert results[-1].compared_with == (references.LITERT.name,)
    assert max(result.max_steps for result in results) <= 1


def test_resource_variables_are_refused_by_name(target, tmp_path):
    with pytest.raises(UnsupportedModel) as caught:
        target.run(running_sum(tmp_path / "sum.tflite"), np.zeros((1, 6), np.int8))
    assert [each.op for each in caught.value.refusals] == ["VAR_HANDLE", "READ_VARIABLE", "ASSIGN_VARIABLE"]
