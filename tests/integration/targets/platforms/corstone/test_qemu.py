import os
import random
import signal
import time
from pathlib import Path

import pytest

from hilt.passes.base.errors import ConfigError
from hilt.targets.errors import DeviceError
from hilt.targets.ethosu.npu import Npu
from hilt.targets.platforms.corstone.keys import QemuEntry
from hilt.targets.platforms.corstone.qemu.device import QemuDevice, find_qemu
from support.simulator_checks import assert_copies, copy_job, descendants


def entry(**keys):
    return QemuEntry(platform="corstone-300", engine="qemu", **keys)


def own_process(word):
    leaves = (pid for pid in descendants(os.getpid()) if not descendants(pid))
    (pid,) = (pid for pid in leaves if word in Path(f"/proc/{pid}/cmdline").read_bytes())
    return pid


@pytest.fixture(scope="module")
def running():
    device = QemuDevice("sim", Npu("u65", 256), entry(link="uart"))
    yield device, device.connect()
    device.disconnect()


def test_greeting_shows_the_models_npu(running):
    identity = running[1].identity
    assert (identity.npu_id, identity.npu_config) == (0x1006_6001, 0x1000_3008)


def test_qemu_is_paused_between_commands(running):
    status, deadline = Path(f"/proc/{own_process(b'mps3-an547')}/status"), time.monotonic() + 10
    while "(stopped)" not in status.read_text() and time.monotonic() < deadline:
        time.sleep(0.01)
    assert "(stopped)" in status.read_text()


def test_no_job_is_taken_for_the_one_before(running):
    device, monitor = running
    job, rng = copy_job(monitor, device.system), random.Random(4)
    for _ in range(30):
        data = rng.randbytes(8)
        monitor.write(device.system.ddr.base, data)
        monitor.run(job, 30)
        assert monitor.read(device.system.sram.base, 8) == data


def test_hang_is_reported_and_the_next_job_runs(running, monkeypatch):
    device, monitor = running
    job = copy_job(monitor, device.system)
    model = own_process(b"npu_process")
    monitor.prepare_npu()
    os.kill(model, signal.SIGSTOP)
    try:
        with monkeypatch.context() as patch:
            patch.setattr(monitor, "prepare_npu", lambda: None)
            with pytest.raises(DeviceError, match=r"the NPU did not finish in 0\.5 s"):
                monitor.run(job, 0.5)
    finally:
        os.kill(model, signal.SIGCONT)
    assert_copies(monitor, device.system)


def test_qemu_that_refuses_to_start(tmp_path):
    old = tmp_path / "qemu"
    old.write_text("#!/bin/sh\necho 'unsupported machine type' >&2\nexit 1\n")
    old.chmod(0o755)
    others = descendants(os.getpid())
    with pytest.raises(DeviceError, match=r"(?s)QEMU exited with status 1.*unsupported machine type"):
        QemuDevice("sim", Npu("u55", 128), entry(executable=str(old))).connect()
    assert descendants(os.getpid()) <= others


def test_missing_qemu(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(ConfigError, match="apt install qemu-system-arm"):
        find_qemu(entry())
    with pytest.raises(ConfigError, match="does not exist"):
        find_qemu(entry(executable=str(tmp_path / "qemu")))
