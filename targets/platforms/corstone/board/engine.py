"""The engine `board`."""

from functools import cached_property
from pathlib import Path

from hilt.targets.engine import Fidelity
from hilt.targets.monitor.engine import FirmwareEngine

from ..keys import BoardEntry
from .device import BoardDevice


class BoardEngine(FirmwareEngine):
    lab_keys = BoardEntry
    fidelity = Fidelity.HARDWARE

    @cached_property
    def description(self) -> str:  # type: ignore[override]
        entry = self.spec.keys(BoardEntry)
        firmware = f"hilt's monitor in {Path(entry.firmware).name}" if entry.firmware else "hilt's firmware"
        return f"{firmware} on a board with an {self.npu.name}, at {entry.serial}"

    def device(self) -> BoardDevice:
        return BoardDevice(self.spec.label, self.npu, self.spec.keys(BoardEntry))
