"""An evaluation on several cores or devices: the same score, the right blame, and nothing left behind."""

import os
import signal
import threading
from contextlib import ExitStack
from functools import partial

import numpy as np
import pytest

from campaigns.soak_witness import tickets
from hilt.harness import ConfigError, InputError, Mismatch, connect
from hilt.harness.errors import failure_of
from hilt.passes.base.lanes import usable_cores
from hilt.passes.frontends.load import load
from hilt.targets.errors import lab_fault_behind
from hilt.targets.ethosu import model_engine
from hilt.targets.platforms.corstone.board.timing import Timing
from stand_ins.board import BoardStandIn, write_lab
from support.classifiers import deployed, labelled
from support.graphs import model
from support.integer_tflite import lstm
from support.simulator_checks import descendants
from support.small_models import sample

X, Y = labelled(24)
DATA, NPU = [(X, Y)], "corstone-300:model"


@pytest.fixture(autouse=True)
def lanes_at_once(monkeypatch):
    monkeypatch.setattr("hilt.harness.evaluate.spread.ALONE_S", 0)
    monkeypatch.setenv("HILT_CORES", "3")


@pytest.fixture
def threads(monkeypatch):
    """Of each run on the Ethos-U model."""
    seen, run = [], model_engine.run_compiled
    monkeypatch.setattr(
        model_engine, "run_compiled", lambda *x: seen.append(threading.get_ident()) or run(*x)
    )
    return seen


@pytest.fixture
def boards(tmp_path, monkeypatch):
    quick = partial(Timing, prompt_s=0.1, quiet_s=0.5, greet_s=1, usb_s=0.2, boot_s=0.2)
    monkeypatch.setattr("hilt.targets.platforms.corstone.board.device.Timing", quick)
    with ExitStack() as stack:
        a, b = (stack.enter_context(BoardStandIn(tmp_path / name, name=name)) for name in "ab")
        lab = write_lab(tmp_path / "lab.toml", {"a": a.keys(), "b": b.keys()})
        target = stack.enter_context(connect("corstone-300", lab=lab))
        yield deployed(target), a, b
        assert not tickets(tmp_path)


def healthy_score():
    with connect(NPU) as target:
        return deployed(target).evaluate(DATA, max_drop=None)


def meet(a, b):
    """Each board's second job waits for a job of the other, which only runs at the same time can pass."""
    barrier = threading.Barrier(2, timeout=60)
    a.machine.on_job = lambda: a.machine.jobs == 2 and barrier.wait()
    b.machine.on_job = lambda: b.machine.jobs == 1 and barrier.wait()
    return barrier


@pytest.mark.parametrize("is_split", [False, True])
def test_cores_give_the_score_of_one_and_their_workers_end(is_split, threads, monkeypatch):
    x = sample(shape=(24, 1, 6, 2, 2))
    proto = model("t = Tanh(x) d = Det(t) y = Sigmoid(d)" if is_split else "y = Tanh(x)", {"x": x[0]})
    with connect(NPU) as target:
        net = target.deploy(proto, x[0], calibration=x, fallback="host")
        net.run(x[0])
        before = descendants(os.getpid())
        spread = net.evaluate([(x, None)], "cosine")
        assert len(set(threads)) > 2
        assert descendants(os.getpid()) == before
        monkeypatch.setenv("HILT_CORES", "1")
        assert net.evaluate([(x, None)], "cosine") == spread


def test_a_file_is_held_to_its_reference_in_every_lane(test_data, monkeypatch):
    x, run = (
        np.random.default_rng(0).integers(-40, 40, (12, 1, 49, 10, 1), np.int8),
        model_engine.run_compiled,
    )

    def wrong_for_two(compiled, segment, inputs, state):
        execution = run(compiled, segment, inputs, state)
        execution.outputs[0][0, 3] ^= 8 * any((inputs[0] == each).all() for each in x[7:9])
        return execution

    with connect(NPU) as target:
        net = target.deploy(test_data / "models/mlperf_kws_int8/model.tflite", x[0])
        assert net.evaluate([(x, None)]).agreement == 1
        monkeypatch.setattr(model_engine, "run_compiled", wrong_for_two)
        target.triage_seconds = 0
        with pytest.raises(Mismatch, match=r"^sample 7 "):
            net.evaluate([(x, None)])


def test_a_model_with_state_keeps_its_order(tmp_path, threads):
    path = lstm(tmp_path / "lstm.tflite")
    with connect(NPU) as target:
        x = np.random.default_rng(0).integers(-99, 99, (6, *load(path).inputs[0].shape), np.int8)
        assert target.deploy(path, x[0]).evaluate([(each, None) for each in x], "cosine").samples == 6
    assert set(threads) == {threading.get_ident()}


def test_the_earliest_error_is_the_one_that_is_raised():
    pairs = [*zip(X[:9], [*Y[:8], 99], strict=True), "no pair"]
    with connect(NPU) as target:
        with pytest.raises(InputError, match=r"^sample 8: .*99"):
            deployed(target).evaluate(pairs)
        with pytest.raises(InputError, match=r"^sample 8 .*pairs"):
            deployed(target).evaluate([*pairs[:8], pairs[9]])


@pytest.mark.parametrize("text", ["0", "two", "-1", "1.5"])
def test_a_wrong_number_of_cores(text, monkeypatch):
    monkeypatch.setenv("HILT_CORES", text)
    with connect(NPU) as target, pytest.raises(ConfigError, match="HILT_CORES is"):
        deployed(target).evaluate(DATA)


@pytest.mark.parametrize(("cores", "workers", "share"), [(2, 1, 2), (2, 3, 1), (12, 4, 3), (64, 1, 8)])
def test_workers_of_xdist_share_the_cores(cores, workers, share, monkeypatch):
    monkeypatch.delenv("HILT_CORES")
    monkeypatch.setenv("PYTEST_XDIST_WORKER_COUNT", str(workers))
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(cores))
    assert usable_cores() == share


def test_two_boards_work_at_once(boards):
    net, a, b = boards
    barrier = meet(a, b)
    assert net.evaluate(DATA, max_drop=None) == healthy_score()
    assert (barrier.broken, a.machine.jobs + b.machine.jobs) == (False, len(X))


def test_the_board_that_was_wrong_is_blamed_and_examined(boards):
    net, a, b = boards
    right = b.machine.npu.runner

    def one_step_off(stream, memory):
        right(stream, memory)
        memory.regions[1][: memory.written[1][:4096].nonzero()[0].max() + 1] ^= 1

    b.machine.npu.runner = one_step_off
    meet(a, b)
    with pytest.raises(Mismatch, match=r"^sample [12] of the evaluation is computed wrongly") as caught:
        net.evaluate(DATA, max_drop=None)
    failure = failure_of(caught.value)
    assert (failure.device, failure.diagnosis.stage, failure.diagnosis.flaky) == ("b", "device", False)


def test_the_other_board_takes_over(boards):
    net, a, b = boards
    b.switch_off()
    assert net.evaluate(DATA, max_drop=None) == healthy_score()
    assert a.machine.jobs >= len(X)


class TimeLimit(BaseException):
    pass


@pytest.mark.parametrize("kind", [KeyboardInterrupt, TimeLimit])
def test_an_interruption_reaches_a_lane_whose_board_hangs(boards, kind, tmp_path):
    net, _, b = boards
    alarm = threading.Timer(2, signal.pthread_kill, (threading.get_ident(), signal.SIGUSR1))

    def hang():
        b.machine.npu_behaviour = "hang"
        alarm.start()

    def interrupt(*_):
        raise kind

    b.machine.on_job, before = hang, signal.signal(signal.SIGUSR1, interrupt)
    try:
        with pytest.raises(kind) as caught:
            net.evaluate(DATA, max_drop=None)
    finally:
        signal.signal(signal.SIGUSR1, before)
    assert not tickets(tmp_path)
    assert ("b had not finished a program" in str(lab_fault_behind(caught.value))) == (kind is TimeLimit)
