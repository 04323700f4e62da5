"""Registers that are stricter than the hardware's, for hilt's own firmware.

They take only the order of writes that Arm's core driver uses, so that what passes has not relied on luck.
"""

from collections.abc import Callable, Mapping

from hilt.passes.base.program import Array

from ..errors import DeviceError
from ..monitor.system import Bank
from .npu import Npu
from .npu_registers import (
    ALLOW_GATING,
    AXI_EXT,
    AXI_LIMIT,
    AXI_SRAM,
    BASEP,
    CLEAR_IRQ,
    CMD,
    IN_RESET,
    POWER_CTRL,
    PROT,
    QBASE,
    QCONFIG,
    QSIZE,
    REGIONCFG,
    RESET,
    SECURE_AND_PRIVILEGED,
    START,
    STATUS,
    NpuRegisters,
)

_REGIONS = 8
_ALIGNMENT = 16


class SequenceError(DeviceError):
    """The firmware did something that Arm's driver does not."""


class StrictRegisters(NpuRegisters):
    def __init__(self, npu: Npu, memory: Mapping[Bank, Array], log: Callable[[str], None]) -> None:
        super().__init__(npu, memory, log)
        limits = [AXI_LIMIT + 4 * index for index in range(4)]
        if npu.family == "u85":
            limits += [AXI_SRAM, AXI_EXT, POWER_CTRL]
        words = (0,) if npu.family == "u55" else (0, 4)
        bases = [BASEP + 8 * region + word for region in range(_REGIONS) for word in words]
        self.steps = {
            "the AXI limits": limits,
            "CMD, to hold clock and power on": [CMD],
            "QBASE, QSIZE and QCONFIG": [*(QBASE + word for word in words), QSIZE, QCONFIG],
            "the base pointers": bases,
            "REGIONCFG": [REGIONCFG],
        }
        """What is written between a reset and the start, in order. Unused base pointers may be left out."""

        self._optional = set(bases)
        self._written: set[int] = set()
        self._ready = False

    def read(self, offset: int) -> int:
        if offset != STATUS:
            self._check_out_of_reset(offset)
        return super().read(offset)

    def write(self, offset: int, value: int) -> None:
        if offset == RESET:
            self._written, self._ready = set(), True
        else:
            self._check_out_of_reset(offset)
            if offset == CMD:
                self._check_command(value)
            else:
                self._take_step(offset)
        super().write(offset, value)

    def _check_out_of_reset(self, offset: int) -> None:
        if self._status & IN_RESET:
            raise SequenceError(
                f"NPU register {offset:#x} was used before STATUS showed the end of the reset"
            )

    def _check_command(self, value: int) -> None:
        if value & START:
            self._check_start()
        elif self._ready and not value & (CLEAR_IRQ | ALLOW_GATING):
            self._take_step(CMD)
        if value & ALLOW_GATING and (self.running or value & START):
            raise SequenceError("CMD let the NPU's clock or power go while a job was running")

    def _take_step(self, offset: int) -> None:
        names = list(self.steps)
        name = next((name for name in names if offset in self.steps[name]), None)
        if name is None:
            raise SequenceError(f"the {self.npu.name} has no register to write at {offset:#x}")
        index = names.index(name)
        self._require(names[:index], f"NPU register {offset:#x} was written")
        for later in names[index + 1 :]:
            if self._written.intersection(self.steps[later]):
                raise SequenceError(f"NPU register {offset:#x} was written after {later}, not before")
        self._written.add(offset)

    def _require(self, steps: list[str], event: str) -> None:
        if not self._ready:
            raise SequenceError(f"{event} without a reset since the last job")
        for name in steps:
            if set(self.steps[name]) - self._written - self._optional:
                raise SequenceError(f"{event} before {name}")

    def _check_start(self) -> None:
        self._require(list(self.steps), "the NPU was started")
        if self._values[PROT] != SECURE_AND_PRIVILEGED:
            raise SequenceError("the NPU was started without being secure and privileged")
        for offset in (QBASE, *range(BASEP, BASEP + 8 * _REGIONS, 8)):
            if (address := self._values[offset]) % _ALIGNMENT:
                raise SequenceError(f"NPU register {offset:#x} holds {address:#x}, not a multiple of 16")
        if self._values[QSIZE] % 4:
            raise SequenceError(f"QSIZE is {self._values[QSIZE]}, which is no whole number of words")
        self._ready = False
