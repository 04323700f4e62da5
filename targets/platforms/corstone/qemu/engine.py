"""The engine `qemu`."""

from functools import cached_property

from hilt.targets.engine import Fidelity
from hilt.targets.monitor.engine import FirmwareEngine

from ..keys import QemuEntry
from .device import QemuDevice, find_qemu


class QemuEngine(FirmwareEngine):
    lab_keys = QemuEntry
    fidelity = Fidelity.QEMU
    runs_npu_model = True

    @cached_property
    def description(self) -> str:  # type: ignore[override]
        return (
            f"hilt's firmware on QEMU, with hilt's functional model of the {self.npu.name}; no FVP or board"
        )

    def require_tools(self) -> None:
        find_qemu(self.spec.keys(QemuEntry))
        super().require_tools()

    def device(self) -> QemuDevice:
        return QemuDevice(self.spec.label, self.npu, self.spec.keys(QemuEntry))
