"""`hilt firmware`, and a board that runs a port of the monitor."""

import termios
from dataclasses import replace
from functools import partial

import pytest
from onnx import helper

from hilt.harness import ConfigError, DeviceError, Mismatch, UnsupportedModel, connect
from hilt.harness.cli import main
from hilt.targets.platforms.corstone.board.timing import Timing
from stand_ins import runners
from stand_ins.board import U55, BoardStandIn
from stand_ins.corstone_maps import MPS3_AN552
from stand_ins.other_board import SRAM_BYTES, OtherBoard
from stand_ins.unicorn_machine import Machine
from support.ports import cmake, keys_of, ported
from support.runners import connect_to, lab_with
from support.small_models import conv, make_model, sample

SDK = """cmake_minimum_required(VERSION 3.15)
set(CMAKE_SYSTEM_NAME Generic)
set(CMAKE_C_COMPILER arm-none-eabi-gcc)
set(CMAKE_TRY_COMPILE_TARGET_TYPE STATIC_LIBRARY)
project(sdk C)
add_compile_options(-mcpu=cortex-m55 -ffreestanding)
add_subdirectory(monitor)
add_executable(app main.c)
target_link_libraries(app hilt_monitor -nostdlib -Wl,--entry=main)
"""


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    quick = partial(Timing, prompt_s=0.1, quiet_s=0.5, greet_s=1)
    monkeypatch.setattr("hilt.targets.platforms.corstone.board.device.Timing", quick)


@pytest.fixture(scope="module")
def elf(tmp_path_factory):
    return ported(tmp_path_factory.mktemp("port") / "my monitor")


@pytest.fixture
def board(tmp_path):
    with OtherBoard(tmp_path) as board:
        yield board


def test_the_example_builds_as_it_is_and_boots_on_an_mps3(tmp_path):
    assert main(["firmware", str(tmp_path)]) == 0
    cmake(tmp_path)
    banner = Machine((tmp_path / "build/hilt.bin").read_bytes(), MPS3_AN552, U55).feed(b"")
    assert banner.endswith(b" for corstone-300\r\n\0")


def test_the_library_links_beside_an_sdks_own_names(tmp_path):
    assert main(["firmware", str(tmp_path / "monitor")]) == 0
    (tmp_path / "CMakeLists.txt").write_text(SDK)
    own = "int crc32, execute, npu_start, boot, link_open;"
    (tmp_path / "main.c").write_text(f'#include "hilt.h"\n{own}\nint main(void) {{ hilt_serve(); }}\n')
    cmake(tmp_path)
    assert b"hilt firmware " in (tmp_path / "build/app").read_bytes()


def test_writing_it_again_keeps_the_users_files(tmp_path, capsys):
    assert main(["firmware", str(tmp_path)]) == 0
    (tmp_path / "port.c").write_text("mine")
    (tmp_path / "src/npu.c").write_text((tmp_path / "src/crc.c").read_text())
    assert main(["firmware", str(tmp_path)]) == 0
    assert (tmp_path / "port.c").read_text() == "mine"
    assert "REGIONCFG" in (tmp_path / "src/npu.c").read_text()
    (tmp_path / "CMakeLists.txt").write_text("mine")
    assert main(["firmware", str(tmp_path)]) == main(["firmware", str(tmp_path / "port.c")]) == 2
    assert "CMakeLists.txt is not hilt's" in capsys.readouterr().err
    assert (tmp_path / "CMakeLists.txt").read_text() == "mine"


def test_only_the_named_image_is_flashed_and_only_when_it_changes(tmp_path, board, elf):
    newer = ported(tmp_path / "newer", lambda text: text.replace("another board", "revision B"))
    for image in (elf, elf, newer):
        with connect_to(tmp_path, keys_of(board, image)) as target:
            assert target.check(conv(), sample()).metrics["cycles"]
    assert board.loaded == [elf.read_bytes(), newer.read_bytes()]


def test_a_board_that_names_another_image_never_gets_hilts(tmp_path, elf):
    with BoardStandIn(tmp_path / "mps3", flashed=False) as mps3:
        with pytest.raises(ConfigError, match="drive: hilt puts only its own image on a drive"):
            connect("mps3-a", lab=mps3.write_lab(firmware=str(elf)))
        lab = mps3.write_lab(firmware=str(elf), drive=None, mcc=None, retries=0)
        with (
            connect("mps3-a", lab=lab) as target,
            pytest.raises(DeviceError, match="loads no image of its own"),
        ):
            target.run(conv(), sample())
        assert mps3.machine is None


def test_the_firmware_says_how_much_memory_there_is(tmp_path, board, elf):
    shape = (1, 8, 320, 320)
    model = make_model([helper.make_node("Add", ["a", "b"], ["y"])], {"a": shape, "b": shape}, {"y": shape})
    with connect_to(tmp_path, keys_of(board, elf, sram_bytes=None)) as target:
        words = rf"(?s)the system has {SRAM_BYTES:,}.*`sram_bytes = {SRAM_BYTES}`"
        with pytest.raises(UnsupportedModel, match=words):
            target.run(model, sample(0, shape), sample(1, shape))


def test_a_board_without_external_memory_runs_from_sram(tmp_path, board):
    elf = ported(tmp_path / "small", lambda text: text.replace(".size = 16 << 20", ".size = 0"))
    with connect_to(tmp_path, keys_of(board, elf, memory_mode="Sram_Only")) as target:
        assert target.check(conv(), sample()).max_steps == 0


def test_a_port_that_forgets_its_cache_fails(tmp_path, board):
    elf = ported(tmp_path / "stale", lambda text: text.replace("SYSTEM(CACHE_FLUSH) = 1;", ""))
    with (
        connect_to(tmp_path, keys_of(board, elf, retries=0)) as target,
        pytest.raises(Mismatch, match="not written"),
    ):
        target.check(conv(), sample())


def test_the_wrong_speed_is_silent_and_the_error_names_it(tmp_path, board, elf):
    keys = keys_of(board, elf, baud=None, retries=0)
    with connect_to(tmp_path, keys) as target, pytest.raises(DeviceError, match="at 115200 baud"):
        target.run(conv(), sample())


def test_hilts_own_image_is_built_for_the_speed(tmp_path):
    mps3 = BoardStandIn(tmp_path / "mps3", flashed=False)
    mps3.system = replace(mps3.system, baud=460_800)
    with mps3, connect("mps3-a", lab=mps3.write_lab(baud=460_800)) as target:
        assert target.check(conv(), sample()).max_steps == 0
        assert mps3.uart.speed == termios.B460800
        with pytest.raises(ConfigError, match="baud: the board's UART cannot come within 2 % of 3000000"):
            connect("mps3-a", lab=mps3.write_lab(baud=3_000_000))


def test_an_image_without_the_monitor_is_refused(tmp_path, board):
    lab = lab_with(tmp_path, keys_of(board, runners.script(tmp_path, "ethos-u")))
    with pytest.raises(ConfigError, match="does not hold hilt's monitor"):
        connect("device", lab=lab)
