"""What holds on both simulators. The FVP is the stand-in."""

import os
import random
import signal
import subprocess
import sys
import time
import zlib
from contextlib import ExitStack
from dataclasses import replace

import numpy as np
import pytest

from hilt.harness.target import connect
from hilt.passes.frontends.load import load
from hilt.targets.errors import DeviceError
from hilt.targets.ethosu.npu import Npu
from hilt.targets.monitor.monitor import NpuJob
from hilt.targets.platforms.corstone.fvp.device import FvpDevice
from hilt.targets.platforms.corstone.keys import FvpEntry, QemuEntry
from hilt.targets.platforms.corstone.qemu.device import QemuDevice
from stand_ins import fvp as fvp_stand_in
from support.open_files import many_open_files
from support.simulator_checks import assert_copies, copy_job, descendants, survivors

U55 = Npu("u55", 128)
VECTORS = [
    "kws_cnn_small-u55-32",
    "kws_cnn_small-u55-128",
    "kws_cnn_small-u55-256",
    "kws_cnn_small-u65-256",
    "kws_cnn_small-u65-512",
    "kws_dnn_medium-u55-128",
    "kws_ds_cnn_large_clustered-u55-128",
    "kws_ds_cnn_large_clustered-u65-512",
]


@pytest.fixture(scope="module", autouse=True)
def fvps_on_path(tmp_path_factory):
    folder = fvp_stand_in.install(tmp_path_factory.mktemp("fvp")).folder
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", str(folder), prepend=os.pathsep)
        yield


@pytest.fixture(scope="module", params=["qemu", "fvp"])
def engine(request):
    return request.param


def make_device(engine, link="semihosting"):
    if engine == "qemu":
        return QemuDevice("sim", U55, QemuEntry(platform="corstone-300", engine="qemu", link=link))
    return FvpDevice("sim", U55, FvpEntry(platform="corstone-300", engine="fvp", link=link))


@pytest.fixture(scope="module", params=["semihosting", "uart"])
def running(engine, request):
    """One simulator for several tests, so each also shows that the one before has left it usable."""
    device = make_device(engine, request.param)
    yield device, device.connect()
    device.disconnect()


def run_vector(target, folder):
    (port,) = load(folder / "model.tflite").segment.inputs
    data = np.fromfile(folder / "input.bin", port.device_dtype).reshape(port.shape)
    with connect(target) as device:
        (output,) = device.run(folder / "model.tflite", data)
    assert output.tobytes() == (folder / "expected.bin").read_bytes()


@pytest.mark.parametrize("name", VECTORS)
def test_golden_vector(test_data, engine, name):
    run_vector(f"corstone-300-{name.partition('-')[2]}:{engine}", test_data / "golden" / name)


def test_u85_golden_vector(test_data):
    run_vector("corstone-320:fvp", test_data / "golden" / "kws_cnn_small-u85-256-alif")


def test_raw_stream(test_data, running):
    device, monitor = running
    folder, ddr, sram = test_data / "golden" / "raw_conv-u55-128", device.system.ddr, device.system.sram
    stream = (folder / "stream.bin").read_bytes()
    monitor.write(ddr.base, stream)
    monitor.write(ddr.base + 1024, (folder / "region0.bin").read_bytes())
    monitor.write(sram.base, (folder / "region1.bin").read_bytes())
    monitor.run(NpuJob(ddr.base, len(stream), 2, 0b0011, (ddr.base + 1024, sram.base)), 30)
    assert monitor.read(sram.base + 1024, 128) == (folder / "expected.bin").read_bytes()


def test_all_byte_values_arrive_whole(running):
    device, monitor = running
    assert_copies(monitor, device.system)


def test_long_transfers_take_few_requests_and_stay_in_the_banks(engine):
    device, data = make_device(engine), random.Random(5).randbytes(2_500_001)
    try:
        monitor, start = device.connect(), device.system.ddr.base + 3
        monitor.write(start, data)
        monitor.fill(start + 7, 1_100_000, 0x04)
        expected = data[:7] + b"\x04" * 1_100_000 + data[1_100_007:]
        assert monitor.read(start, len(data)) == expected
        assert monitor.bytes_sent + monitor.bytes_received < 1000
        assert monitor.checksum(start, len(data)) == zlib.crc32(expected)
        for call, argument in ((monitor.write, b"abcd"), (monitor.read, 4)):
            with pytest.raises(DeviceError, match="outside SRAM"):
                call(0x1000_0000, argument)  # where the firmware keeps the names of its files
    finally:
        device.disconnect()


def test_with_many_open_files(engine):
    device = make_device(engine)
    with many_open_files(), ExitStack() as stack:
        stack.callback(device.disconnect)
        assert_copies(device.connect(), device.system)


def test_cpu_fault_is_decoded(running):
    device, monitor = running
    with pytest.raises(DeviceError, match=r"CPU fault: precise bus error at address 0x3f000000 \(PC 0x1000"):
        monitor.greet(10, npu_base=0x3F00_0000)
    monitor.greet(10, npu_base=device.system.npu)
    assert_copies(monitor, device.system)


def test_npu_fault_is_decoded_with_the_models_reason(running):
    device, monitor = running
    job = copy_job(monitor, device.system)
    with pytest.raises(
        DeviceError, match=r"(?s)NPU fault: bus fault on port AXI1.*at byte 32 .*can only read"
    ):
        monitor.run(replace(job, regioncfg=0b1111), 30)
    monitor.write(job.stream_address + 32, b"\xff\x03")
    with pytest.raises(
        DeviceError, match=r"(?s)NPU fault: command stream parse error.*unknown command 0x03ff"
    ):
        monitor.run(job, 30)
    assert "unknown command 0x03ff" in device.take_log()
    assert_copies(monitor, device.system)
    assert device.take_log() == ""


def test_misaligned_base_is_refused(engine):
    device = make_device(engine)
    try:
        monitor = device.connect()
        job = replace(copy_job(monitor, device.system), bases=(device.system.ddr.base + 4,))
        with pytest.raises(DeviceError, match="holds 0x70000004, not a multiple of 16"):
            monitor.run(job, 30)
    finally:
        device.disconnect()


def test_restart_after_each_of_its_processes_is_killed(engine):
    device, others = make_device(engine), descendants(os.getpid())
    for victim in range({"qemu": 2, "fvp": 1}[engine]):
        monitor = device.connect()
        assert_copies(monitor, device.system)
        own = descendants(os.getpid()) - others
        os.kill(sorted(pid for pid in own if not descendants(pid))[victim], signal.SIGKILL)
        with pytest.raises(DeviceError, match=r"sim: (QEMU|the FVP|the Ethos-U model) crashed \(Killed"):
            assert_copies(monitor, device.system)
        device.disconnect()
        assert not survivors(own)
    assert_copies(device.connect(), device.system)
    device.disconnect()


@pytest.mark.parametrize("kill", [os.kill, os.killpg], ids=["process", "group"])
def test_nothing_is_left_when_pytest_is_killed(engine, kill, tmp_path):
    ready, temporary = tmp_path / "ready", tmp_path / "temporary"
    temporary.mkdir()
    (tmp_path / "test_waits.py").write_text(
        "import pathlib, time\n"
        "from hilt.targets.registry import resolve\n"
        "def test_waits():\n"
        f"    device = resolve('corstone-300:{engine}').create().device()\n"
        "    device.connect()\n"
        "    pathlib.Path('ready').touch()\n"
        "    time.sleep(120)\n"
    )
    environment = os.environ | {"TMPDIR": str(temporary)}
    command = [sys.executable, "-m", "pytest", "-q"]
    with subprocess.Popen(command, cwd=tmp_path, env=environment, start_new_session=True) as run:
        deadline = time.monotonic() + 90
        while not ready.exists() and run.poll() is None and time.monotonic() < deadline:
            time.sleep(0.05)
        started = descendants(run.pid)
        kill(run.pid, signal.SIGKILL)
    assert ready.exists()
    assert len(started) >= 2
    assert not survivors(started, wait_s=10)
    assert not list(temporary.iterdir())
