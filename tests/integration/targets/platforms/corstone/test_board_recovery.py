"""Flashing and reviving a board, on a stand-in that runs the real firmware."""

import os
import shutil
import subprocess
import sys
from contextlib import ExitStack
from dataclasses import replace

import numpy as np
import pytest

from hilt.targets.errors import DeviceError
from hilt.targets.ethosu.npu import Npu
from hilt.targets.lab.remote.agent import drives
from hilt.targets.monitor.firmware.build import build_firmware
from hilt.targets.monitor.ports import open_port
from hilt.targets.platforms.corstone.board.device import BoardDevice
from hilt.targets.platforms.corstone.board.drive import Drive
from hilt.targets.platforms.corstone.board.images import MPS3, MPS4
from hilt.targets.platforms.corstone.board.timing import Timing
from hilt.targets.platforms.corstone.keys import BoardEntry
from stand_ins.board import U55, USERS_IMAGE_LIST, BoardStandIn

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
    firmware = build_firmware(replace((MPS4 if board.is_mps4 else MPS3).system, name="another"))
    board.install(firmware.bin.read_bytes())
    return firmware.build


def assert_connects(device):
    assert device.connect().greet(5).build == build_firmware(device.system).build


def assert_ddr_works(device):
    monitor = device.connect()
    monitor.write(0x7000_0000, b"weights")
    assert monitor.read(0x7000_0000, 7) == b"weights"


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


@pytest.mark.parametrize(("kills_ddr", "commands"), [(True, ["RESET", "REBOOT"]), (False, ["RESET"])])
def test_hung_mps4_is_rebooted_if_the_reset_kills_its_ddr(start, device_for, kills_ddr, commands):
    board = start(U85)
    board.reset_kills_ddr = kills_ddr
    before = files_on(board)
    board.hang()
    assert_ddr_works(device_for(board))
    assert (board.commands, files_on(board)) == (commands, before)


@pytest.mark.parametrize("remedy", ["drive", "flash", "power_cycle"])
def test_ddr_that_another_reset_killed_is_revived(start, device_for, remedy):
    board = start(U85, flashed=remedy != "flash")
    keys = {"flash": {"flash": board.flash}, "power_cycle": {"mcc": None, "power_cycle": board.power_cycle}}
    device = device_for(board, **keys.get(remedy, {}))
    assert_ddr_works(device)
    board.commands.clear()
    board.press_reset()
    assert_ddr_works(device)
    assert (board.commands, board.power_cycles) == (([], 1) if remedy == "power_cycle" else (["REBOOT"], 0))


def test_ddr_that_no_reboot_revives_is_named(start, device_for):
    board = start(U85)
    board.ddr_is_seated = False
    board.press_reset()
    with pytest.raises(DeviceError, match=r"(?s)DDR does not work.*REBOOT.*DDR does not work.*module"):
        device_for(board).connect()
    assert board.commands == ["REBOOT"]


def test_ddr_is_as_it_was_after_its_test(start, device_for):
    board = start(U85)
    ddr = board.machine.memory["ddr"]
    ddr[:4096] = ddr[-4096:] = 0x5A
    assert_connects(device_for(board))
    assert (set(ddr[:4096]), set(ddr[-4096:]), np.count_nonzero(ddr)) == ({0x5A}, {0x5A}, 8192)


def test_no_key_is_pressed_however_long_an_mps4_is_silent_after_reboot(start, device_for):
    board = start(U85)
    board.silence_s = 3 * QUICK.quiet_s
    device_for(board).flash()
    assert board.commands == ["REBOOT"]


def test_no_key_is_pressed_in_the_silence_of_a_reboot_that_began_unheard(start, device_for):
    board = start(U85)
    board.silence_s, board.reset_kills_ddr = 5, False
    board.press_reboot()
    assert_connects(device_for(board, replace(QUICK, quiet_s=Timing().quiet_s)))
    assert "REBOOT" not in board.commands


def test_board_in_standby_is_powered_up(start, device_for):
    board = start(U85, autorun=False)
    board.hang(until="power")
    device = device_for(board, drive=None, power_cycle=board.power_cycle)
    assert_connects(device)
    assert (board.commands, board.power_cycles) == (["REBOOT"], 1)
    assert "stays in standby, as it does with `AUTORUN: FALSE`" in device.take_log()


@pytest.mark.parametrize("needs_autorun", [False, True])
def test_board_without_autorun_is_flashed(start, device_for, needs_autorun):
    board = start(autorun=False)
    board.reboot_needs_autorun = needs_autorun
    device_for(board).flash()
    assert board.commands == ["REBOOT"] * (1 + needs_autorun)


@pytest.mark.parametrize(
    ("keys", "message"),
    [({}, "config.txt has `AUTORUN: FALSE`.*standby"), ({"drive": None}, "standby unless.*`AUTORUN: TRUE`")],
)
def test_autorun_is_named_where_no_mcc_can_power_up(start, device_for, keys, message):
    board = start(U85, autorun=False)
    board.hang(until="power")
    device = device_for(board, replace(QUICK, boot_s=0.5), mcc=None, power_cycle=board.power_cycle, **keys)
    with pytest.raises(DeviceError, match=message):
        device.connect()


@pytest.mark.parametrize(
    ("software", "quoted"),
    [
        ((b"*** Booting Zephyr OS ***\r\n\x1b[1;32m", None), r"*** Booting Zephyr OS ***\r\n\x1b[1;32m"),
        ((b"", lambda data: b"selftest\x07> " * data.count(b"\r")), r"selftest\x07>"),
        ((b"", lambda data: b"bad packet\x1b" * (len(data) > 1)), r"bad packet\x1b"),
    ],
    ids=["at its start", "after Enter", "after a frame"],
)
def test_other_software_is_quoted(start, device_for, software, quoted):
    board = start(flashed=False)
    board.other_software = software
    with pytest.raises(DeviceError) as caught:
        device_for(board, drive=None).connect()
    assert quoted in str(caught.value)
    assert str(caught.value).replace("\n", "").isprintable()


def test_other_software_on_the_mccs_port_is_quoted(start, device_for):
    board = start(flashed=False)
    board.prompt = "\x1b[0mlogin: "
    with pytest.raises(DeviceError, match=r"no `Cmd>` prompt.*\\x1b\[0mlogin:"):
        device_for(board, drive=None).connect()


def mounting(board):
    return {"mount": board.card.mount_command, "unmount": board.card.unmount_command}


@pytest.mark.parametrize("state", ["unmounted", "mounted", "off the USB"])
def test_drive_is_mounted_only_for_the_write(start, device_for, state):
    board = start(automount=state == "mounted")
    install_other_build(board)
    if state == "off the USB":
        board.unmount()
    assert_connects(device_for(board, **mounting(board)))
    assert board.commands == ["USB_ON"] * (state == "off the USB") + ["REBOOT"]
    assert board.reboots_while_mounted == 0


@pytest.mark.parametrize("until", ["REBOOT", "power"])
def test_drive_is_unmounted_for_a_reboot_that_follows_no_write(start, device_for, until):
    board = start()
    board.hang(until)
    assert_connects(device_for(board, flash=["false"], power_cycle=board.power_cycle, **mounting(board)))
    assert (board.power_cycles, board.reboots_while_mounted) == (until == "power", 0)


@pytest.mark.parametrize("error", [DeviceError("full"), KeyboardInterrupt()], ids=["failure", "ctrl-c"])
def test_drive_is_unmounted_after_a_write_that_broke_off(start, device_for, monkeypatch, error):
    def install(*_):
        seen.append(board.card.is_mounted)
        raise error

    board, seen = start(automount=False), []
    monkeypatch.setattr(Drive, "install", install)
    with pytest.raises(type(error)):
        device_for(board, **mounting(board)).flash()
    assert (seen, board.card.is_mounted, board.commands) == ([True], False, [])


def test_drive_that_will_not_unmount_keeps_the_board_from_rebooting(start, device_for):
    board = start(flashed=False)
    board.card.keep_busy()
    with pytest.raises(DeviceError, match=r"(?s)`unmount`.*status 32.*target is busy"):
        device_for(board, power_cycle=board.power_cycle, **mounting(board)).connect()
    assert (board.commands, board.power_cycles) == (["RESET"], 0)


def test_board_that_hangs_with_its_drive_is_power_cycled_all_the_same(start, device_for):
    board = start()
    board.card.keep_busy()
    board.hang(until="power")
    assert_connects(device_for(board, power_cycle=board.power_cycle, **mounting(board)))
    assert board.power_cycles == 1


@pytest.mark.parametrize("key", ["mount", "unmount"])
def test_mounting_commands_keep_their_secrets(start, device_for, key):
    board = start(automount=False)
    keys = mounting(board) | {key: ["sh", "-c", 'echo "refused: $0"; exit 3', "hunter2"]}
    device = device_for(board, replace(QUICK, usb_s=0.2), **keys)
    with pytest.raises(DeviceError, match=f"`{key}`.*`sh` ended with status 3") as caught:
        device.flash()
    assert "hunter2" not in str(caught.value) + device.take_log()


@pytest.mark.parametrize(
    ("state", "while_mounted"), [("free", 0), ("busy", 1), ("shared over the network", 1)]
)
def test_without_the_keys_a_card_is_unmounted_where_that_can_be_done(
    start, device_for, monkeypatch, state, while_mounted
):
    board = start()
    table = board.card.mount_table
    monkeypatch.setattr(drives, "MOUNT_TABLE", table)
    monkeypatch.setenv("PATH", f"{board.card.tools}:{os.environ['PATH']}")
    if state == "busy":
        board.card.keep_busy()
    elif state != "free":
        table.write_text(table.read_text().replace("vfat", "nfs4"))
    device = device_for(board)
    device.flash()
    assert (board.commands, board.reboots_while_mounted) == (["REBOOT"], while_mounted)
    assert ("set `unmount`" in device.take_log()) == (state == "busy")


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
    board.install(build_firmware(device.system).bin.read_bytes())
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
