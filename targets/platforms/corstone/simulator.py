"""What QEMU and an FVP have in common: hilt starts them, and reaches them by semihosting or UART0."""

import os
import shutil
import tempfile
import time
from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from hilt.passes.base.errors import ConfigError
from hilt.targets.errors import DeviceError
from hilt.targets.lab.process import Log, Process
from hilt.targets.monitor.device import Device
from hilt.targets.monitor.system import System

if TYPE_CHECKING:
    from serial import SerialBase

    from hilt.targets.monitor.monitor import Monitor

    from .keys import SimulatorEntry

_EXIT_WAIT_S = 2.0
_LOG_DELAY_S = 0.05


def named_executable(name: str, what: str) -> Path:
    """The `executable` of a lab file: a path, or a name on PATH."""
    path = os.path.expanduser(name)  # noqa: PTH111  (Path would drop a leading "./")
    if found := shutil.which(path):
        return Path(found).absolute()
    if Path(path).exists():
        problem = "is not an executable file"
    else:
        problem = "does not exist" if os.sep in path else "is not on PATH"
    raise ConfigError(f"the lab file's {what}, {name}, {problem}. Correct `executable`, or leave it out.")


@dataclass(frozen=True)
class Semihosting:
    folder: Path
    stdin: int
    """The simulator's."""

    port: "SerialBase"


class SimulatorDevice(Device):
    start_timeout_s = 60.0
    """For each of the simulator's start and the firmware's first answer."""

    def __init__(self, label: str, entry: "SimulatorEntry") -> None:
        self.label, self.redactor = label, entry.redactor
        self._is_semihosted = entry.link == "semihosting"
        self._log = Log()
        self._held = ExitStack()
        self._processes: dict[str, Process] = {}

    def connect(self) -> "Monitor":
        self.disconnect()
        try:
            with self.explaining():
                return self._start()
        except BaseException as error:
            self.disconnect()
            if isinstance(error, OSError):
                raise DeviceError(f"{self.label} cannot be started: {error}") from error
            raise

    def disconnect(self) -> None:
        self._processes = {}
        with suppress(OSError):
            self._held.close()

    def take_log(self) -> str:
        return self.redactor(self._log.take())

    def check_alive(self, wait_s: float = 0) -> None:
        """A simulator never ends of its own accord while all is well, so status 0 is a failure too."""
        deadline = time.monotonic() + wait_s
        while True:
            for name, process in self._processes.items():
                if ending := process.ending():
                    cause = self._explain_ending(process.last_lines())
                    raise DeviceError(f"{self.label}: {name} {ending}{cause}.")
            if time.monotonic() >= deadline:
                return
            time.sleep(_LOG_DELAY_S)

    @contextmanager
    def explaining(self) -> Iterator[None]:
        """Adds the logs to a DeviceError, and names the process whose end has broken the link."""
        try:
            try:
                yield
            except DeviceError as error:
                # A port closes a moment before the exit status is known.
                self.check_alive(_EXIT_WAIT_S if isinstance(error.__cause__, OSError) else 0)
                raise
        except DeviceError as error:
            time.sleep(_LOG_DELAY_S)
            text = str(error)
            for name, process in self._processes.items():
                heading = f"\n  the log of {name} ends:"
                if heading not in text and (lines := process.last_lines()):
                    text += "\n    ".join([heading, *lines])
            error.args = (text,)
            raise

    @abstractmethod
    def _start(self) -> "Monitor":
        """Whatever this holds is in `_held`."""

    def _explain_ending(self, lines: list[str]) -> str:
        return ""

    def _linked(self, system: System) -> System:
        return replace(system, name=f"{system.name}-semihosted", uart=None) if self._is_semihosted else system

    def _launch(
        self,
        name: str,
        command: Sequence[str],
        *,
        environment: Mapping[str, str] | None = None,
        descriptors: Sequence[int] = (),
        semihosting: Semihosting | None = None,
        cwd: Path | None = None,
    ) -> Process:
        process = Process(
            command,
            self._log,
            environment=environment,
            descriptors=descriptors,
            stdin=semihosting.stdin if semihosting else None,
            own_folder=semihosting.folder if semihosting else None,
            cwd=cwd,
        )
        self._held.callback(process.stop)
        self._processes[name] = process
        return process

    def _open_semihosting(self) -> Semihosting:
        from hilt.targets.monitor.semihosting import SemihostedPort

        folder = Path(self._held.enter_context(tempfile.TemporaryDirectory(prefix="hilt-link-")))
        stdin, console = os.pipe()
        for end in (stdin, console):
            self._held.callback(os.close, end)
        port = SemihostedPort(folder, console)
        self._held.callback(port.close)
        return Semihosting(folder, stdin, port)

    def _open_port(self, number: int) -> "SerialBase":
        from hilt.targets.monitor.ports import open_port

        port = open_port(f"socket://127.0.0.1:{number}")
        self._held.callback(port.close)
        return port

    def _greet(self, monitor: "Monitor", build: str, npu_base: int | None = None) -> "Monitor":
        from hilt.targets.monitor.monitor import Silent

        try:
            found = monitor.greet(self.start_timeout_s, npu_base).build
        except Silent as error:
            other = "uart" if self._is_semihosted else "semihosting"
            cause, newline, logs = str(error).partition("\n")
            error.args = (f'{cause} Try link = "{other}" in the lab file.{newline}{logs}',)
            raise
        if found != build:
            raise DeviceError(
                f"{self.label} answers as firmware build {found}, but was started with {build}."
            )
        return monitor
