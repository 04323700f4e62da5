"""QEMU's mps3-an547, a Corstone-300 without an NPU, with the functional model in the NPU's place."""

import shutil
import socket
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

from hilt.passes.base.errors import ConfigError
from hilt.passes.base.python_child import child_environment, command_to_serve
from hilt.targets.ethosu.npu import Npu
from hilt.targets.lab.process import Process
from hilt.targets.monitor.firmware.build import Firmware, build_firmware
from hilt.targets.monitor.system import Banks

from ..simulator import SimulatorDevice, named_executable
from ..systems import CORSTONE_300
from .memory import NPU_PAGE, SIZE, SYSTEM, machine_arguments

if TYPE_CHECKING:
    from serial import SerialBase

    from hilt.targets.monitor.monitor import Identity, Monitor

    from ..keys import QemuEntry


def find_qemu(entry: "QemuEntry") -> Path:
    if entry.executable:
        return named_executable(entry.executable, "QEMU")
    if found := shutil.which("qemu-system-arm"):
        return Path(found).absolute()
    raise ConfigError(
        "qemu-system-arm is not on PATH. Install it (on Debian and Ubuntu: apt install qemu-system-arm), "
        "or set `executable` in the lab file."
    )


class QemuDevice(SimulatorDevice):
    counts_cycles = False

    def __init__(self, label: str, npu: Npu, entry: "QemuEntry") -> None:
        super().__init__(label, entry)
        self._npu, self._entry, self.system = npu, entry, self._linked(SYSTEM)

    def firmware(self) -> Firmware:
        return build_firmware(self._linked(CORSTONE_300))

    def banks(self, identity: "Identity") -> Banks:
        """Its "SRAM" is a part of DDR, which alone the Ethos-U model can map."""
        return self.system.banks

    def _start(self) -> "Monitor":
        from .monitor import QemuMonitor

        executable = find_qemu(self._entry)
        firmware = self.firmware()
        # Sparse, and without a name, so that nothing can leave it behind.
        memory = self._held.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        memory.truncate(SIZE)
        npu = self._start_npu(memory.fileno())
        qemu, port = self._start_qemu(executable, firmware.elf, memory.fileno())
        monitor = QemuMonitor(port, self, qemu, npu)
        monitor.prepare_npu()  # the greeting reads its ID
        return self._greet(monitor, firmware.build, NPU_PAGE)

    def _start_npu(self, memory: int) -> socket.socket:
        ours, theirs = socket.socketpair()
        self._held.enter_context(ours)
        with theirs:
            descriptors = [memory, theirs.fileno()]
            command = command_to_serve(
                f"{__package__}.npu_process", self._npu.family, self._npu.macs, *descriptors
            )
            self._launch(
                "the Ethos-U model", command, environment=child_environment(), descriptors=descriptors
            )
        return ours

    def _start_qemu(self, executable: Path, elf: Path, memory: int) -> tuple[Process, "SerialBase"]:
        command = [str(executable), *machine_arguments(elf, memory)]
        if self._is_semihosted:
            link = self._open_semihosting()
            command += ["-serial", "null", "-semihosting-config", "enable=on,target=native"]
            qemu = self._launch("QEMU", command, descriptors=[memory], semihosting=link, cwd=link.folder)
            return qemu, link.port
        # It gets a socket that listens already, so nothing can take the port first.
        with socket.create_server(("127.0.0.1", 0)) as uart:
            command += ["-chardev", f"socket,id=uart0,fd={uart.fileno()},server=on,wait=off,nodelay=on"]
            command += ["-serial", "chardev:uart0"]
            qemu = self._launch("QEMU", command, descriptors=[memory, uart.fileno()])
            return qemu, self._open_port(uart.getsockname()[1])
