"""Whom an evaluation blames, and what it does with files that are deployed as they are."""

from dataclasses import replace

import numpy as np
import pytest

from hilt.harness import ConfigError, Mismatch, connect
from hilt.harness.cli import main
from hilt.harness.errors import failure_of
from hilt.harness.triage.known_failure import stage_of
from hilt.targets import run_tosa
from support.classifiers import CALIBRATION, classifier, deployed, labelled, top_k
from support.graphs import model
from support.integer_tflite import lstm
from support.planted_faults import Tampering, plant_in_pass, plant_wrong_rescale
from support.small_models import conv, sample
from support.targets import engine_of, target_on

X, Y = labelled(20)
DATA, NPU = [(X, Y)], "corstone-300:model"


def faulty(name, change, runs):
    """An engine whose output is changed in those of its runs, counted from 0."""

    def tamper(program, execution):
        return change(execution) if engine.runs - 1 in runs else execution

    engine = Tampering(engine_of(name), execution=tamper)
    return engine


def lowest_lowered(execution):
    """Which changes no top answer."""
    y = execution.outputs[0].copy()
    y.flat[y.argmin()] = -128 if y.dtype == np.int8 else -50
    return replace(execution, outputs=[y])


def failure(net, *arguments, **keywords):
    with pytest.raises(Mismatch) as caught:
        net.evaluate(*arguments, **keywords)
    assert "Tolerance(" not in str(caught.value)
    return caught.value


@pytest.mark.parametrize("name", [NPU, "tosa-fp"])
def test_one_wrong_run_fails_though_the_metric_holds_and_the_device_is_right_afterwards(name, recorded):
    error = failure(deployed(target_on(faulty(name, lowest_lowered, [13]))), DATA, max_drop=None)
    assert str(error).startswith("sample 13 of the evaluation is computed wrongly")
    assert (stage_of(error), failure_of(error).diagnosis.flaky) == ("device", True)
    (record,) = recorded
    healthy = deployed(target_on(engine_of(name))).evaluate(DATA, max_drop=None)
    assert (record.outcome, record.score["device"]) == ("mismatched", healthy.device)


def test_faint_samples_do_not_crowd_out_a_wrong_run(recorded):
    """Their SQNR is lower than the wrong run's."""
    x = np.concatenate([X[:14], X / 300])
    error = failure(deployed(target_on(faulty(NPU, lowest_lowered, [13]), 0)), [(x, None)], "cosine", None)
    assert str(error).startswith("sample 13 ")
    assert 13 not in recorded[-1].score["worst"]


def test_a_compiled_file_is_scored_on_its_labels(test_data):
    folder = test_data / "golden/kws_cnn_small-u55-128"
    x, y = (np.fromfile(folder / name, np.int8) for name in ("input.bin", "expected.bin"))
    with connect(NPU) as target:
        net = target.deploy(folder / "model.tflite", x[None])
        score = net.evaluate([(x, y.argmax()), (x, y.argmin())], max_drop=None)
    assert (score.device, score.source, score.worst) == (0.5, None, (1, 0))


def test_a_device_that_is_always_wrong_fails_at_the_first_sample():
    engine = faulty(NPU, lowest_lowered, range(99))
    error = failure(deployed(target_on(engine, triage_seconds=0)), DATA)
    assert (str(error)[:9], stage_of(error), engine.runs) == ("sample 0 ", "compiler-or-device", 1)


def test_a_drop_that_the_device_causes_is_not_blamed_on_quantization(tmp_path):
    engine = faulty(NPU, lambda each: replace(each, outputs=[~each.outputs[0]]), range(5, 15))
    error = failure(deployed(target_on(engine)), [(X, None)])
    assert stage_of(error) == "device"
    error.save_bundle(tmp_path / "bundle.zip")
    assert main(["replay", str(tmp_path / "bundle.zip"), "--target", NPU]) == 0


def test_a_healthy_device_runs_each_sample_once():
    engine = Tampering(engine_of(NPU))
    assert deployed(target_on(engine)).evaluate(DATA, max_drop=None).samples == engine.runs == 20


@pytest.mark.parametrize(
    ("name", "change", "words"),
    [
        (NPU, lambda each: replace(each, unwritten={0: 2}), "not written"),
        ("tosa-fp", lambda each: replace(each, outputs=[each.outputs[0] * np.nan]), "NaN or infinite"),
    ],
)
def test_outputs_that_are_no_numbers_never_reach_the_metric(name, change, words):
    net = deployed(target_on(faulty(name, change, [7]), triage_seconds=0))
    message = str(failure(net, DATA, lambda outputs, _: outputs[0].sum(), None))
    assert message.startswith("sample 7 ")
    assert words in message


def test_a_wrong_segment_of_a_split_model():
    x = sample(shape=(10, 1, 6, 2, 2))
    proto = model("t = Tanh(x) d = Det(t) y = Sigmoid(d)", {"x": x[0]})
    engine = faulty(NPU, lambda each: replace(each, outputs=[~each.outputs[0]]), [2 * 6 + 1])
    net = target_on(engine, triage_seconds=0).deploy(proto, x[0], calibration=x, fallback="host")
    message = str(failure(net, [(x, None)], "cosine", None))
    assert message.startswith("sample 6 ")
    assert "in a segment of a model that is split" in message


@pytest.mark.parametrize(
    ("name", "stage"), [("tosa-int", "decompose"), ("tosa-fp", "decompose"), ("tosa-int", "emission")]
)
def test_a_fault_of_hilts_own(name, stage, monkeypatch):
    if stage == "emission":
        plant_wrong_rescale(monkeypatch, "stem")
    else:
        plant_in_pass(monkeypatch, stage, "stem")
    with connect(name) as target:
        net = target.deploy(conv(), sample(), calibration=[sample(), sample(1)])
        assert stage_of(failure(net, [(sample(1), None)], "cosine", None)) == stage


def test_a_drop_from_quantization_gets_triage_and_a_bundle(tmp_path):
    with connect(NPU) as target:
        error = failure(deployed(target, calibration=CALIBRATION / 9), [(X, None)])
    assert stage_of(error) == "quantization"
    assert "the device agrees with the TOSA reference model" in str(error)
    assert "next: " in str(error)
    error.save_bundle(tmp_path / "bundle.zip")
    assert main(["replay", str(tmp_path / "bundle.zip")]) == 1


def test_so_does_one_whose_worst_sample_passes_a_check():
    with connect("tosa-int") as target:
        net = deployed(target)
        assert min(net.check(x[None]).sqnr_db for x in X[:3]) > 25
        error = failure(net, [(X[:3], None)], "cosine", 0)
    assert (stage_of(error), bool(failure_of(error).diagnosis.layers)) == ("quantization", True)


def test_a_drop_from_float_rounding():
    def is_exact(outputs, source):
        return np.array_equal(outputs[0], source[0])

    with connect("tosa-fp") as target:
        net = target.deploy(classifier(body="m = MatMul(x, w) y = Softmax(m)"), X[:1])
        assert stage_of(failure(net, [(X, None)], is_exact)) == "rounding"


def test_a_tosa_file_is_scored_against_its_reference_or_alone(tmp_path, recorded):
    with connect("tosa-int") as reference, connect(NPU) as npu:
        (segment,) = deployed(reference).program.segments
        (path := tmp_path / "model.tosa").write_bytes(segment.data)
        x = segment.inputs[0].to_device(X)
        right = np.concatenate([run_tosa(segment, [each[None]])[0] for each in x]).astype(int)
        score = npu.deploy(path, x[:1]).evaluate([(x, Y)])
        assert (score.device, score.source) == (top_k(right, Y),) * 2
        assert (score.agreement, score.sqnr_db) == (1, np.inf)

        net = reference.deploy(path, x[:1])
        alone = net.evaluate([(x, Y)], max_drop=None)
        assert (alone.device, alone.source, alone.agreement, alone.sqnr_db) == (
            score.device,
            None,
            None,
            None,
        )
        assert recorded[-1].compared_with == ("the labels",)
        for labels, metric, max_drop, words in [
            (Y, "top1", 0.01, "no drop to measure.* max_drop=None"),
            (None, "top1", None, "a label of None needs the source's outputs"),
            (Y, "cosine", None, "cosine needs the source's outputs"),
        ]:
            with pytest.raises(ConfigError, match=words):
                net.evaluate([(x, labels)], metric, max_drop)


def test_a_model_with_state_takes_the_samples_as_one_stream(tmp_path):
    micro = pytest.importorskip("tflite_micro.python.tflite_micro.runtime", reason="needs the tflite extra")
    path, x = lstm(tmp_path / "lstm.tflite"), np.random.default_rng(0).integers(-99, 99, (6, 3, 7), np.int8)
    interpreter, right = micro.Interpreter.from_bytes(path.read_bytes(), arena_size=2**20), []
    for each in x:
        interpreter.set_input(each[None], 0)
        interpreter.invoke()
        right.append((interpreter.get_output(0).astype(float) + 9) * 0.0071)
    with connect(NPU) as target:
        net = target.deploy(path, x[:1])
        score = net.evaluate([(x[:5], right[:5])], lambda outputs, y: np.allclose(outputs[0], y, atol=1e-6))
        assert (score.device, score.source) == (1, 1)
        net.check(x[5:])

    def four_steps_off(execution):
        return replace(execution, outputs=[execution.outputs[0] ^ np.int8(4)])

    net = target_on(faulty(NPU, four_steps_off, [3])).deploy(path, x[:1])
    assert str(failure(net, [(x, None)], "cosine")).startswith("sample 3 ")
