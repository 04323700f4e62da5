"""The user's runner on QEMU, unmodified. Its driver finds hilt's model at the NPU's real address."""

from functools import cached_property
from pathlib import Path

from hilt.passes.base.worker import run_isolated
from hilt.targets.engine import Fidelity
from hilt.targets.ethosu.npu import Npu
from hilt.targets.runner.boot import Boot, Outcome
from hilt.targets.runner.engine import RunnerEngine

from ...keys import QemuEntry
from ..device import find_qemu

_SPARE_S = 30
"""Past the runner's deadline, which is not looked at while the model computes."""


class QemuRunner(RunnerEngine):
    lab_keys = QemuEntry
    fidelity = Fidelity.QEMU
    runs_npu_model = True

    @cached_property
    def description(self) -> str:  # type: ignore[override]
        return (
            f"{self.elf.name} on QEMU, with hilt's functional model of the {self.npu.name}; no FVP or board"
        )

    def require_tools(self) -> None:
        find_qemu(self.spec.keys(QemuEntry))
        super().require_tools()

    def boot(self, boot: Boot, folder: Path) -> Outcome:
        arguments = find_qemu(self.spec.keys(QemuEntry)), self.elf, self.npu, boot, folder, self.timeout_s
        tool = "the Ethos-U model, or Vela's weight decoder in it,"
        return run_isolated(_in_worker, *arguments, tool=tool, timeout_s=self.timeout_s + _SPARE_S)


def _in_worker(qemu: Path, elf: Path, npu: Npu, boot: Boot, folder: Path, timeout_s: float) -> Outcome:
    from .machine import run_machine  # which loads the model, and that can end its process

    return run_machine(qemu, elf, npu, boot, folder, timeout_s)
