"""Flashing and reviving a board, on a stand-in that runs the real firmware."""

import shutil
import subprocess
import sys
from contextlib import ExitStack
from dataclasses import replace

import pytest

from hilt.targets.corstone.board import BoardDevice
from hilt.targets.corstone.board_timing import Timing
from hilt.targets.corstone.drive import Drive
from hilt.targets.corstone.firmware.build import build_firmware
from hilt.targets.corstone.ports import open_port
from hilt.targets.errors import DeviceError
from hilt.targets.ethosu.npu import Npu
from hilt.targets.lab_entries import BoardEntry
from support.board_stand_in import U55, USERS_IMAGE_LIST, BoardStandIn

U85 = Npu("u85", 1024)
QUICK = Timing(key_s=0.02, prompt_s=0.05, quiet_s=0.3, greet_s=0.4, usb_s=3, boot_s=10)


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def start(tmp_path, stack):
    """Whatever a test does, its boards' controllers must come to no harm."""

    def check(board):
        assert (board.destructive, board.dropped_keys, board.keys_while_booting) == ([], 0, b"")
        assert set(board.mcc.received) <= set(b"\rRESET" + b"REBOOT" + b"USB_ON" + b"EXIT")

    def start(npu=U55, key_s=0.01, **options):
        board = stack.enter_context(BoardStandIn(tmp_path / "board", npu, key_s=key_s, **options))
        stack.callback(check, board)
        return board

    return start


@pytest.fixture
def device_for(stack):
    def device_for(board, timing=QUICK, **keys):
        device = BoardDevice(board.name, board.npu, BoardEntry(**board.keys(**keys)), timing=timing)
        stack.callback(device.disconnect)
        return device

    return device_for


def install_other_build(board):
    firmware = build_firmware(replace(board.system, name="another"))
    board.install(firmware.bin.read_bytes())
    return firmware.build


def assert_connects(device):
    assert device.connect().greet(5).build == build_firmware(device.system).build


def files_on(board):
    return {path: path.read_bytes() for path in board.drive.rglob("*") if path.is_file()}


def test_right_build_is_left_alone_though_its_banner_was_missed(start, device_for):
    board = start()
    before = files_on(board)
    assert_connects(device_for(board, Timing()))
    assert (board.mcc.received, files_on(board)) == (b"", before)


@pytest.mark.parametrize("npu", [U55, U85], ids=["MPS3", "MPS4"])
def test_blank_board_is_flashed(start, device_for, npu):
    board = start(npu, flashed=False)
    device = device_for(board)
    assert_connects(device)
    assert board.commands == ["RESET", "REBOOT"]
    assert board.image_list.with_suffix(".001").read_bytes() == USERS_IMAGE_LIST
    assert "\nImage loaded from \\SOFTWARE\\hilt.bin\n" in device.take_log()
    assert device.take_log() == ""


def test_other_build_is_flashed_at_a_real_mccs_pace(start, device_for):
    board = start(key_s=0.05)
    other_build = install_other_build(board)
    device = device_for(board, replace(QUICK, key_s=Timing().key_s, greet_s=3))
    assert_connects(device)
    assert board.commands == ["REBOOT"]
    assert other_build in device.take_log()


def test_other_software_is_flashed_from_the_debug_menu_with_the_drive_off(start, device_for):
    board = start(flashed=False)
    board.console, board.prompt = lambda data: data + b"\r\nuart:~$ ", "Debug> "
    board.unmount()
    assert_connects(device_for(board))
    assert board.commands == ["EXIT", "RESET", "USB_ON", "REBOOT"]


def test_flash_is_unconditional_and_keeps_the_backup(start, device_for):
    board = start()
    users = board.image_list.read_bytes()
    board.ports_vanish = True
    for _ in range(2):
        device_for(board, replace(QUICK, greet_s=3)).flash()
    assert board.commands == ["REBOOT", "REBOOT"]
    assert [path.read_bytes() for path in board.drive.rglob("images.0*")] == [users]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"flash": ["false"]}, "flashing failed\n.*`false` ended with status 1"),
        ({"mcc": None}, "reboot the board by hand.*\nWith `mcc`"),
        ({"images": "images.bin"}, "`images` is 'images.bin'"),
        ({"drive": None}, "set `drive` or `flash`"),
    ],
)
def test_failed_flash_is_an_error_though_the_right_build_runs(start, device_for, keys, message):
    board = start()
    with pytest.raises(DeviceError, match=message):
        device_for(board, replace(QUICK, greet_s=3), **keys).flash()
    assert board.commands == []


@pytest.mark.parametrize(("hung", "commands"), [(False, []), (True, ["RESET", "RESET", "REBOOT"])])
def test_flash_command_replaces_the_drive(start, device_for, hung, commands):
    board = start(flashed=False)
    install_other_build(board)
    if hung:
        board.hang(until="REBOOT")
    before = files_on(board)
    assert_connects(device_for(board, flash=board.flash))
    assert (board.commands, files_on(board)) == (commands, before)


def test_hung_board_without_a_drive_is_rebooted(start, device_for):
    board = start()
    board.hang(until="REBOOT")
    assert_connects(device_for(board, drive=None, power_cycle=board.power_cycle))
    assert (board.commands, board.power_cycles) == (["RESET", "REBOOT"], 0)


def test_mps4_that_hangs_again_after_a_reset_is_rebooted(start, device_for):
    board = start(U85)
    device = device_for(board)
    for _ in range(2):
        board.hang()
        assert_connects(device)
    assert board.commands == ["RESET", "REBOOT"]


@pytest.mark.parametrize("keys", [{}, {"mcc": None}], ids=["with mcc", "without"])
def test_power_cycle_is_the_last_resort(start, device_for, keys):
    board = start()
    board.ports_vanish = True
    board.hang(until="power")
    assert_connects(device_for(board, power_cycle=board.power_cycle, **keys))
    assert board.power_cycles == 1


def test_missing_port_is_power_cycled_only_by_who_held_it(start, device_for):
    board = start()
    holder = device_for(board, power_cycle=board.power_cycle)
    assert_connects(holder)
    board.switch_off()
    with pytest.raises(DeviceError, match="does not exist"):
        device_for(board, power_cycle=board.power_cycle).connect()
    assert board.power_cycles == 0
    assert_connects(holder)


def test_giving_up_says_what_was_tried_and_frees_the_ports(start, device_for):
    board = start()
    board.hang(until="power")
    with pytest.raises(DeviceError) as caught:
        device_for(board, drive=None).connect()
    for words in ("mps3-a", "RESET through the MCC failed", "REBOOT through", "`drive`", "`power_cycle`"):
        assert words in str(caught.value)
    assert_connects(device_for(board, drive=None, power_cycle=board.power_cycle))


def test_interrupt_frees_both_ports(start, device_for, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    board = start(flashed=False)
    device = device_for(board)
    monkeypatch.setattr(Drive, "install", interrupt)
    with pytest.raises(KeyboardInterrupt):
        device.connect()
    assert board.commands == ["RESET"]
    for port in (board.uart, board.mcc):
        open_port(str(port.path)).close()


def test_dead_board_is_not_treated_for_every_test(start, device_for):
    board = start(flashed=False)
    device = device_for(board, mcc=None, flash=["false"])
    for message in ("status 1", "status 1", "(?s)still down.*status 1"):
        with pytest.raises(DeviceError, match=message):
            device.connect()
    assert device.take_log().count("hilt: flash\n") == 2
    board.install(build_firmware(board.system).bin.read_bytes())
    assert_connects(device)


def test_drive_of_another_board_is_found_out(start, device_for, tmp_path):
    board = start()
    other_build = install_other_build(board)
    shutil.copytree(board.drive, tmp_path / "another")
    device = device_for(board, drive=str(tmp_path / "another"), power_cycle=board.power_cycle)
    with pytest.raises(DeviceError, match=f"REBOOT.*\n.*{other_build}.*\n.*name the same MPS3"):
        device.connect()
    assert board.power_cycles == 0


def test_nothing_is_typed_into_a_boot_that_began_before_the_port_was_open(start, device_for):
    board = start(pause_s=1)
    board.press_reboot()
    assert_connects(device_for(board, replace(QUICK, quiet_s=1.2)))
    assert "REBOOT" not in board.commands


def test_board_in_use_is_not_touched(start, device_for):
    board = start(flashed=False)
    before = files_on(board)
    script = (
        "import serial, sys; p = serial.Serial(sys.argv[1], exclusive=True, timeout=20); print(flush=True)"
    )
    command = [sys.executable, "-c", f"{script}; input(); print(p.read(5).decode())", board.uart.path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        board.uart.write(b"yours")
        device = device_for(board, power_cycle=board.power_cycle)
        for action in (device.connect, device.flash):
            with pytest.raises(DeviceError, match=f"{board.uart.path} is busy"):
                action()
        assert holder.communicate(b"\n", 30)[0] == b"yours\n"
    assert (board.uart.received, board.mcc.received, board.power_cycles) == (b"", b"", 0)
    assert files_on(board) == before


@pytest.mark.parametrize("action", ["connect", "flash"])
@pytest.mark.parametrize("mistake", ["swapped", "no mcc", "equal", "equal through a link"])
def test_mcc_given_as_serial_gets_no_protocol_byte(start, device_for, tmp_path, mistake, action):
    board = start()
    (tmp_path / "link").symlink_to(board.mcc.path)
    others = {"swapped": board.uart.path, "equal": board.mcc.path, "equal through a link": tmp_path / "link"}
    mcc = str(others[mistake]) if mistake in others else None
    device = device_for(board, replace(QUICK, prompt_s=0.3), serial=str(board.mcc.path), mcc=mcc)
    with pytest.raises(DeviceError, match="same port" if "equal" in mistake else "controller .*-if01-"):
        getattr(device, action)()
    assert board.mcc.received == (b"" if "equal" in mistake else b"\r")


def test_booting_mcc_given_as_serial_gets_nothing(start, device_for):
    board = start()
    board.press_reboot()
    with pytest.raises(DeviceError, match="controller"):
        device_for(board, Timing(), serial=str(board.mcc.path), mcc=None).connect()
    assert board.mcc.received == b""
