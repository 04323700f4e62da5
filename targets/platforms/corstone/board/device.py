"""An MPS3 or MPS4 FPGA board, or any other with a port of the monitor."""

import time
from collections import deque
from dataclasses import replace
from pathlib import Path

from hilt.targets.errors import DeviceError
from hilt.targets.ethosu.npu import Npu
from hilt.targets.lab.remote.agent.processes import whole_words
from hilt.targets.monitor.device import Device
from hilt.targets.monitor.firmware.build import Firmware
from hilt.targets.monitor.firmware.own import ported_firmware
from hilt.targets.monitor.monitor import Monitor

from ..keys import BoardEntry
from ..systems import subsystem_with
from .host import Host
from .images import MPS3, MPS4
from .recovery import GaveUp, Recovery
from .remote_host import host_of
from .timing import Timing
from .uart import Uart

_LOG_CHARACTERS = 1 << 16
_ATTEMPTS = 2


class BoardDevice(Device):
    counts_cycles = True

    def __init__(
        self, label: str, npu: Npu, entry: BoardEntry, host: Host | None = None, timing: Timing | None = None
    ) -> None:
        self.label = label
        self._board = MPS4 if subsystem_with(npu).board == "mps4" else MPS3
        assert self._board.system.uart is not None
        self.system = replace(self._board.system, uart=replace(self._board.system.uart, baud=entry.baud))
        self._entry, self.redactor = entry, entry.redactor
        self._host = host or host_of(entry)
        self._timing = timing or Timing()
        self._uart = Uart(self._host, entry, label, self._timing)
        self._log: deque[str] = deque(maxlen=_LOG_CHARACTERS)
        self._defeats: deque[str] = deque(maxlen=_ATTEMPTS)
        self._rest_ends = 0.0

    def firmware(self) -> Firmware:
        with self.redactor:
            return ported_firmware(Path(self._entry.firmware)) if self._entry.firmware else super().firmware()

    def connect(self) -> Monitor:
        self._recover(must_flash=False)
        assert self._uart.monitor is not None
        return self._uart.monitor

    def flash(self) -> None:
        """Flash it whatever it runs, check that the firmware answers, and let go of it."""
        if not (self._entry.drive or self._entry.flash):
            keys = "`flash`" if self._entry.firmware else "`drive` or `flash`"
            raise DeviceError(f"{self.label} cannot be flashed: set {keys} in the lab file.")
        with self.redactor:
            self._recover(must_flash=True)
        self.disconnect()

    def disconnect(self) -> None:
        self._uart.close()

    def take_log(self) -> str:
        text = self.redactor(whole_words("".join(self._log), len(self._log) == _LOG_CHARACTERS))
        self._log.clear()
        # The MCC overwrites its progress line by returning the carriage.
        lines = (line.rstrip("\r").rpartition("\r")[2] for line in text.split("\n"))
        return "".join(f"{line}\n" for line in lines if line.strip())

    def _recover(self, *, must_flash: bool) -> None:
        self.disconnect()
        entry = self._entry
        if entry.mcc and self._host.resolve(entry.mcc) == self._host.resolve(entry.port):
            raise DeviceError(
                f"{self.label}: `serial` ({entry.serial}) and `mcc` ({entry.mcc}) are the same port. In the "
                "lab file, set `mcc` to the first of the board's four ports and `serial` to the second."
            )
        recovery = Recovery(
            entry=entry,
            board=self._board,
            firmware=self.firmware(),
            host=self._host,
            uart=self._uart,
            timing=self._timing,
            log=self._log.extend,
        )
        try:
            if must_flash or len(self._defeats) < _ATTEMPTS or time.monotonic() >= self._rest_ends:
                recovery.run(must_flash=must_flash)
            elif not recovery.is_needless():
                raise DeviceError(f"still down, and left alone for now. Last time: {self._defeats[-1]}")
        except BaseException as error:
            self.disconnect()
            if isinstance(error, GaveUp):
                self._defeats.append(str(error))
                self._rest_ends = time.monotonic() + self._timing.rest_s
            if isinstance(error, DeviceError):
                raise DeviceError(f"{self.label}: {error}") from error
            raise
        self._defeats.clear()
