"""A board's stand-in at the far end of a real OpenSSH server."""

import os
import sys
import termios
from contextlib import ExitStack, closing
from functools import partial
from pathlib import PurePosixPath

import numpy as np
import pytest
import serial

from hilt.harness import DeviceError, connect
from hilt.harness.cli import main
from hilt.passes.frontends.load import load
from hilt.targets.lab.file import read_lab
from hilt.targets.lab.remote.session import agent_for
from hilt.targets.platforms.corstone.board.device import BoardDevice
from hilt.targets.platforms.corstone.board.drive import Drive
from hilt.targets.platforms.corstone.board.remote_host import host_of
from hilt.targets.platforms.corstone.board.timing import Timing
from hilt.targets.platforms.corstone.keys import BoardEntry
from stand_ins.board import BoardStandIn
from stand_ins.ser2net import ser2net
from stand_ins.sshd import sshd
from support.open_files import many_open_files

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:serial.rfc2217")
AWKWARD = "a b 'c' \"d\" $(touch made)"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with sshd(tmp_path_factory.mktemp("sshd")) as server, pytest.MonkeyPatch.context() as patch:
        patch.setenv("HILT_SSH_CONFIG", str(server.config))
        patch.setattr(
            "hilt.targets.platforms.corstone.board.device.Timing",
            partial(Timing, prompt_s=0.1, quiet_s=0.5, greet_s=1),
        )
        yield server


@pytest.fixture
def pty():
    """The board's end, and the port's path."""
    far, near = os.openpty()
    yield far, os.ttyname(near)
    os.close(far)
    os.close(near)


def remote(server, **keys):
    return host_of(BoardEntry(platform="corstone-300", engine="board", serial="x", ssh=server.alias, **keys))


def test_the_speed_reaches_the_hosts_port(server, pty):
    with closing(remote(server).open_port(pty[1], 460_800)):
        assert termios.tcgetattr(pty[0])[5] == termios.B460800
    with pytest.raises(DeviceError, match="no standard speed of 123456 baud"):
        remote(server).open_port(pty[1], 123_456)


def read(port, size):
    data = b""
    for _ in range(2000):
        if len(data := data + port.read(size - len(data))) == size:
            break
    return data


def test_blank_board_is_flashed_by_its_drive_and_gives_the_golden_vector(server, test_data):
    folder = test_data / "golden" / "kws_cnn_small-u55-128"
    (port,) = load(folder / "model.tflite").segment.inputs
    data = np.fromfile(folder / "input.bin", port.device_dtype).reshape(port.shape)
    with BoardStandIn(server.home / AWKWARD, flashed=False) as board:
        lab = board.write_lab(
            ssh=server.alias, drive=f"~/{AWKWARD}/the drive"
        )  # Only the host's home has it.
        assert read_lab(lab).devices[board.name].drive.startswith("~/")
        with connect(board.name, lab=lab) as target:
            (output,) = target.run(folder / "model.tflite", data)
        assert board.commands == ["RESET", "REBOOT"]
    assert output.tobytes() == (folder / "expected.bin").read_bytes()


def test_drive_is_mounted_on_the_host_with_many_files_open_here(server, tmp_path):
    with BoardStandIn(tmp_path, flashed=False, automount=False) as board, many_open_files():
        agent_for(server.alias).close()
        card = board.card
        lab = board.write_lab(ssh=server.alias, mount=card.mount_command, unmount=card.unmount_command)
        assert main(["flash", board.name, "--lab", str(lab)]) == 0
        assert (board.machine is not None, board.reboots_while_mounted, card.is_mounted) == (True, 0, False)


def test_drive_is_unmounted_though_ctrl_c_has_ended_the_connection(server, tmp_path, monkeypatch):
    def install(*_):
        seen.append(card.is_mounted)
        agent_for(server.alias).close()
        raise KeyboardInterrupt

    monkeypatch.setattr(Drive, "install", install)
    with BoardStandIn(tmp_path, automount=False) as board:
        card, seen = board.card, []
        keys = board.keys(ssh=server.alias, mount=card.mount_command, unmount=card.unmount_command)
        with pytest.raises(KeyboardInterrupt):
            BoardDevice(board.name, board.npu, BoardEntry(**keys)).flash()
        assert (seen, card.is_mounted) == ([True], False)


def test_flash_command_gets_the_uploaded_firmware(server, tmp_path):
    with BoardStandIn(tmp_path, flashed=False) as board:
        lab = board.write_lab(ssh=server.alias, drive=None, mcc=None, flash=board.flash)
        assert main(["flash", board.name, "--lab", str(lab)]) == 0
        assert board.machine is not None
    assert list(server.home.glob(".cache/hilt-agent/files/*.bin"))


@pytest.mark.parametrize("key", ["flash", "power_cycle", "mount", "unmount"])
def test_program_that_the_remote_path_lacks(server, tmp_path, monkeypatch, key):
    (tmp_path / "my-tool").symlink_to("/bin/true")
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    with pytest.raises(DeviceError, match=rf"`my-tool` is not on the PATH .*lab file's `{key}`"):
        remote(server, **{key: ["my-tool"]}).run(["my-tool"], {}, 20)


def test_command_arguments_stay_text(server):
    assert remote(server).run(["echo", AWKWARD, "{other}"], {}, 20) == f"{AWKWARD} {{other}}"
    with pytest.raises(DeviceError, match="ended with status 4:\nno probe"):
        remote(server).run(["sh", "-c", "echo no probe >&2; exit 4"], {}, 20)


def test_drive_failures_are_os_errors(server, tmp_path):
    with pytest.raises(FileNotFoundError, match=server.alias):
        remote(server).files(str(tmp_path)).read(PurePosixPath("config.txt"))


def test_all_byte_values_pass_both_ways(server, pty):
    far, path = pty
    with closing(remote(server).open_port(path)) as port:
        os.write(far, bytes(range(256)))
        assert read(port, 256) == bytes(range(256))
        port.write(bytes(range(256)))
        assert os.read(far, 4096) == bytes(range(256))


def test_busy_port_loses_no_bytes(server, pty):
    far, path = pty
    with serial.Serial(path, timeout=5, exclusive=True) as holder:
        os.write(far, b"mine")
        with pytest.raises(DeviceError, match=f"{path} is busy"):
            remote(server).open_port(path)
        assert holder.read(4) == b"mine"


def test_port_ends_with_its_connection_and_is_free_again(server, pty):
    far, path = pty
    stale = remote(server).open_port(path)
    with pytest.raises(serial.SerialException, match="exclusively lock"):
        serial.Serial(path, exclusive=True)
    agent_for(server.alias).close()
    with closing(remote(server).open_port(path)) as port:
        with pytest.raises(OSError, match="was lost"):
            stale.read()
        stale.close()
        os.write(far, b"new")
        assert read(port, 3) == b"new"


@pytest.mark.parametrize("scheme", ["socket", "rfc2217"])
def test_urls_are_opened_on_the_host(server, tmp_path, scheme):
    with ExitStack() as stack:
        board = stack.enter_context(BoardStandIn(tmp_path, flashed=False))
        uart, mcc = stack.enter_context(ser2net(tmp_path, scheme, board.uart.path, board.mcc.path))
        python = sys.executable if scheme == "rfc2217" else None
        lab = board.write_lab(ssh=server.alias, python=python, serial=uart, mcc=mcc)
        assert main(["flash", board.name, "--lab", str(lab)]) == 0
        assert board.machine is not None
