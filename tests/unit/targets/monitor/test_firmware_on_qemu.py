"""Unicorn's exception entry is our own imitation. QEMU's is not."""

import shutil
import socket
import subprocess
from contextlib import closing

import pytest

from hilt.targets.errors import DeviceError
from hilt.targets.monitor.firmware.build import build_firmware
from hilt.targets.monitor.monitor import Monitor, NpuJob
from hilt.targets.monitor.ports import open_port
from hilt.targets.platforms.corstone.systems import CORSTONE_300


@pytest.fixture
def monitor():
    if not shutil.which("qemu-system-arm"):
        pytest.skip("qemu-system-arm is not installed")
    with socket.create_server(("127.0.0.1", 0)) as server:
        command = ["qemu-system-arm", "-M", "mps3-an547", "-nic", "none", "-display", "none"]
        command += ["-chardev", f"socket,id=uart,fd={server.fileno()},server=on,wait=off,nodelay=on"]
        command += ["-serial", "chardev:uart", "-monitor", "none"]
        command += ["-kernel", build_firmware(CORSTONE_300).elf]
        qemu = subprocess.Popen(command, pass_fds=[server.fileno()])
        try:
            with closing(Monitor(open_port(f"socket://127.0.0.1:{server.getsockname()[1]}"), "QEMU")) as made:
                yield made
        finally:
            qemu.kill()
            qemu.wait(10)


def test_the_firmware_outlives_cpu_faults_and_a_missing_npu(monitor):
    monitor.greet(30)
    with pytest.raises(DeviceError, match="no Ethos-U55, U65 or U85 is there"):
        monitor.run(NpuJob(CORSTONE_300.ddr.base, 4, 2, 3, ()), 5)
    for address in (0x5F00_0000, 0x5F00_1000):
        with pytest.raises(DeviceError, match=rf"precise bus error at address {address:#x} \(PC 0x1000"):
            monitor.greet(10, npu_base=address)
        monitor.write(CORSTONE_300.sram.base, bytes(range(256)))
        assert monitor.read(CORSTONE_300.sram.base, 256) == bytes(range(256))
