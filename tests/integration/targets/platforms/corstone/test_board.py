"""Models on a board's stand-in, reached by a lab file, directly or through ser2net."""

import socket
from contextlib import ExitStack
from functools import partial
from urllib.parse import urlsplit

import numpy as np
import pytest

from hilt.harness import DeviceError, connect
from hilt.harness.cli import main
from hilt.passes.base.worker import stop_worker
from hilt.passes.frontends.load import load
from hilt.targets.errors import ProgramFault
from hilt.targets.ethosu.npu import Npu
from hilt.targets.monitor.monitor import Monitor
from hilt.targets.platforms.corstone.board.timing import Timing
from stand_ins.board import USERS_IMAGE_LIST, BoardStandIn, write_lab
from stand_ins.ser2net import ser2net
from support.open_files import many_open_files
from support.small_models import conv, sample

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:serial.rfc2217")


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def impatient(monkeypatch):
    """A stand-in boots at once."""
    monkeypatch.setattr(
        "hilt.targets.platforms.corstone.board.device.Timing",
        partial(Timing, prompt_s=0.1, quiet_s=0.5, greet_s=1),
    )


def assert_golden(target, folder):
    (port,) = load(folder / "model.tflite").segment.inputs
    data = np.fromfile(folder / "input.bin", port.device_dtype).reshape(port.shape)
    (output,) = target.run(folder / "model.tflite", data)
    assert output.tobytes() == (folder / "expected.bin").read_bytes()


def served(stack, board, scheme):
    """The lab file's keys for a board behind ser2net."""
    urls = stack.enter_context(ser2net(board.folder, scheme, board.uart.path, board.mcc.path))
    return dict(zip(("serial", "mcc"), urls, strict=True))


@pytest.mark.parametrize("scheme", ["pty", "socket", "rfc2217"])
def test_golden_vectors_on_a_board_that_starts_blank(test_data, tmp_path, stack, impatient, scheme):
    board = stack.enter_context(BoardStandIn(tmp_path, flashed=False))
    lab = board.write_lab(**({} if scheme == "pty" else served(stack, board, scheme)))
    with connect("corstone-300:board", lab=lab) as target:
        for name in ("kws_cnn_small", "kws_dnn_medium", "kws_ds_cnn_large_clustered"):
            assert_golden(target, test_data / "golden" / f"{name}-u55-128")
    assert (board.commands, board.dropped_keys) == (["RESET", "REBOOT"], 0)


@pytest.mark.parametrize(
    "name",
    [
        "kws_cnn_small-u55-32",
        "kws_cnn_small-u55-256",
        "kws_cnn_small-u65-256",
        "kws_cnn_small-u65-512",
        "kws_ds_cnn_large_clustered-u65-512",
        "kws_cnn_small-u85-256-alif",
    ],
)
def test_golden_vectors_of_other_npus(test_data, tmp_path, impatient, name):
    _, family, macs, *_ = name.split("-")
    with BoardStandIn(tmp_path, Npu(family, int(macs))) as board:
        with connect(board.name, lab=board.write_lab()) as target:
            assert_golden(target, test_data / "golden" / name)
        assert board.commands == []


def test_board_is_silent_in_one_test_and_healthy_in_the_next(test_data, tmp_path, monkeypatch, impatient):
    monkeypatch.setattr(Monitor, "patience_s", 1)
    folder = test_data / "golden" / "kws_cnn_small-u55-128"
    keys = {"retries": 0, "timeout": 2}
    with BoardStandIn(tmp_path) as board, connect("mps3-a", lab=board.write_lab(**keys)) as target:
        assert_golden(target, folder)
        board.machine.on_job = board.hang
        with pytest.raises(DeviceError, match="mps3-a did not answer"):
            assert_golden(target, folder)
        assert_golden(target, folder)
        assert board.commands == ["RESET"]


def test_mps4_that_is_reset_between_leases_gives_the_golden_vector(test_data, tmp_path, impatient):
    folder = test_data / "golden" / "kws_cnn_small-u85-256-alif"
    with BoardStandIn(tmp_path, Npu("u85", 256)) as board:
        with connect(board.name, lab=board.write_lab(retries=0)) as target:
            assert_golden(target, folder)
            board.press_reset()
            assert_golden(target, folder)
        assert board.commands == ["REBOOT"]


@pytest.mark.parametrize("retries", [0, 1])
def test_ddr_that_dies_in_an_inference_is_the_boards_fault(tmp_path, impatient, caplog, retries):
    def watchdog():
        machine.npu_behaviour, machine.ddr_works, machine.on_job = "hang", False, recover
        machine.reset()

    def recover():
        machine.npu_behaviour = "work"

    with BoardStandIn(tmp_path) as board, connect("mps3-a", lab=board.write_lab(retries=retries)) as target:
        machine = board.machine
        machine.on_job = watchdog
        if not retries:
            with pytest.raises(DeviceError, match=r"was reset.*DDR does not work") as caught:
                target.check(conv(), sample())
            assert not isinstance(caught.value, ProgramFault)
        assert target.check(conv(), sample()).max_steps == 0
        assert ("DDR does not work" in caplog.text) == bool(retries)
        assert (board.commands, machine.jobs) == (["REBOOT"], 1)


@pytest.mark.parametrize("scheme", ["pty", "socket", "rfc2217"])
def test_board_is_flashed_and_checked_with_many_files_open(tmp_path, stack, impatient, scheme):
    board = stack.enter_context(BoardStandIn(tmp_path, flashed=False))
    lab = board.write_lab(retries=0, **({} if scheme == "pty" else served(stack, board, scheme)))
    with many_open_files(), connect("mps3-a", lab=lab) as target:
        stop_worker()
        assert target.check(conv(), sample()).max_steps == 0


def test_only_the_named_board_is_flashed(tmp_path, stack, impatient):
    a, b = (stack.enter_context(BoardStandIn(tmp_path / name, name=name, flashed=False)) for name in "ab")
    lab = write_lab(tmp_path / "lab.toml", {"a": a.keys(), "b": b.keys()})
    assert main(["flash", "b", "--lab", str(lab)]) == 0
    assert (b.commands, b.machine is not None) == (["REBOOT"], True)
    assert (a.uart.received, a.mcc.received, a.image_list.read_bytes()) == (b"", b"", USERS_IMAGE_LIST)
    assert not any((a.drive / "SOFTWARE").iterdir())


# pyserial's reader thread dies noisily if the server hangs up while they negotiate.
@pytest.mark.filterwarnings("ignore:Exception in thread pySerial")
@pytest.mark.parametrize("scheme", ["socket", "rfc2217"])
def test_board_that_ser2net_serves_to_another_is_not_touched(test_data, tmp_path, stack, scheme):
    board = stack.enter_context(BoardStandIn(tmp_path, flashed=False))
    keys = served(stack, board, scheme)
    stack.enter_context(socket.create_connection(("127.0.0.1", urlsplit(keys["serial"]).port), 5))
    lab = board.write_lab(**keys, retries=0, power_cycle=board.power_cycle)
    with pytest.raises(DeviceError, match="busy") as caught, connect("mps3-a", lab=lab) as target:
        assert_golden(target, test_data / "golden" / "kws_cnn_small-u55-128")
    assert keys["serial"] in str(caught.value)
    assert (board.mcc.received, board.power_cycles) == (b"", 0)
    assert board.image_list.read_bytes() == USERS_IMAGE_LIST
