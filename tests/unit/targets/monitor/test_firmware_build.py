"""Building and caching the firmware."""

import shutil
import struct
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from hilt.passes.base.errors import ConfigError, ToolError
from hilt.targets.ethosu.npu import Npu
from hilt.targets.monitor.firmware import build
from hilt.targets.monitor.firmware.build import build_firmware
from hilt.targets.monitor.system import Bank
from hilt.targets.platforms.corstone.systems import CORSTONE_300, CORSTONE_320_FVP, CORSTONE_320_MPS4
from stand_ins.corstone_maps import FVP_320_11_32, MPS3_AN552, MPS4_FI101
from stand_ins.unicorn_machine import Machine
from stand_ins.wire import wired_device


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("HILT_CACHE_DIR", str(tmp_path / "a cache"))
    return tmp_path / "a cache"


@pytest.mark.parametrize(
    ("system", "hardware"),
    [(CORSTONE_300, MPS3_AN552), (CORSTONE_320_FVP, FVP_320_11_32), (CORSTONE_320_MPS4, MPS4_FI101)],
)
def test_the_flat_image_boots_and_the_elf_enters_at_its_reset_vector(system, hardware):
    firmware = build_firmware(system)
    image = firmware.bin.read_bytes()
    assert struct.unpack_from("<I", firmware.elf.read_bytes(), 24) == struct.unpack_from("<I", image, 4)
    banner = Machine(image, hardware, Npu("u55", 128)).feed(b"")
    assert f"hilt firmware {firmware.build} for {system.name}".encode() in banner


def test_builds_may_race_and_then_need_no_compiler(cache, monkeypatch):
    with ThreadPoolExecutor() as pool:
        (firmware,) = set(pool.map(build_firmware, [CORSTONE_300] * 3))
    assert {path for path in cache.rglob("*") if path.is_file()} == {firmware.elf, firmware.bin}

    monkeypatch.setattr(build, "find_spec", lambda name: None)
    monkeypatch.setenv("PATH", "")
    assert build_firmware(CORSTONE_300) == firmware
    with pytest.raises(ConfigError, match=r"pytest-hilt\[firmware\].*arm-none-eabi-gcc"):
        build_firmware(replace(CORSTONE_300, uart=None))


def test_a_failed_build_has_the_compilers_words_and_leaves_nothing(cache):
    with pytest.raises(ToolError, match="CODE"):
        build_firmware(replace(CORSTONE_300, code=Bank("ITCM", 0x1000_0000, 256)))
    assert not [path for path in cache.rglob("*") if path.is_file()]


def test_an_unusable_cache_names_the_cure(cache):
    cache.touch()
    with pytest.raises(ConfigError, match="HILT_CACHE_DIR"):
        build_firmware(CORSTONE_300)


@pytest.mark.skipif(not shutil.which("arm-none-eabi-gcc"), reason="arm-none-eabi-gcc is not installed")
def test_gcc_makes_the_same_build(tmp_path, monkeypatch):
    from_zig = build_firmware(CORSTONE_300)
    monkeypatch.setenv("HILT_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(build, "find_spec", lambda name: None)
    assert build_firmware(CORSTONE_300).bin.read_bytes() != from_zig.bin.read_bytes()
    with wired_device(CORSTONE_300, Npu("u55", 128)) as device:
        assert device.connect().identity.build == from_zig.build
        device.monitor.write(CORSTONE_300.ddr.base, bytes(range(256)))
        assert device.monitor.read(CORSTONE_300.ddr.base, 256) == bytes(range(256))
