"""The monitor of a board, whose DDR may not outlive a reset."""

from serial import SerialBase

from hilt.targets.errors import DeviceError
from hilt.targets.monitor.monitor import Identity, Monitor, Restarted
from hilt.targets.monitor.system import Bank

_PROBE_SIZE = 16


class DeadDdr(DeviceError):
    """Only a boot sets DDR up. An MPS4's is reported to read as zeros after a reset."""

    def __init__(self, message: str, symptom: str = "") -> None:
        super().__init__(message)
        self.symptom = symptom


class BoardMonitor(Monitor):
    """Each greeting tests DDR. That covers every reset, since after one the firmware takes nothing else."""

    def __init__(self, port: SerialBase, label: str, build: str) -> None:
        super().__init__(port, label)
        self._build = build
        self._was_greeted = False

    def greet(self, timeout_s: float, npu_base: int | None = None) -> Identity:
        identity = super().greet(timeout_s, npu_base)
        if identity.build == self._build and (problem := self._test_ddr(identity.banks.ddr)):
            symptom = f"DDR does not work: {problem}"
            was_reset = " was reset, and its" if self._was_greeted else ":"
            raise DeadDdr(f"{self.label}{was_reset} {symptom}. The board needs a reboot.", symptom)
        self._was_greeted = True
        return identity

    def _test_ddr(self, ddr: Bank) -> str | None:
        """What is wrong with it, if anything."""
        if ddr.size < _PROBE_SIZE:
            return None
        # Programs lie at the other end, so not even a test that is cut short harms their weights.
        address = ddr.base + ddr.size - _PROBE_SIZE
        try:
            before = self.read(address, _PROBE_SIZE)
            # Every byte changes, and unlike its neighbours.
            probe = bytes(byte ^ (0xFF - index) for index, byte in enumerate(before))
            self.write(address, probe)
            if (found := self.read(address, _PROBE_SIZE)) != probe:
                return f"{address:#010x} reads {found.hex()} after {probe.hex()} was written"
            self.write(address, before)
        except DeviceError as error:
            if isinstance(error, Restarted) or isinstance(error.__cause__, OSError):
                raise
            return str(error).rstrip(".")  # a bus fault, or a bus that never answers
        return None
