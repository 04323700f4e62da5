"""The memories and the interrupt line of QEMU's mps3-an547, as its NPU would reach them."""

import base64
import mmap
import socket
from collections.abc import Iterator, Mapping

import numpy as np

from hilt.passes.base.program import Array
from hilt.targets.ethosu.footprint import DDR, SRAM
from hilt.targets.monitor.system import Bank

from ..memory import BASE, SIZE

_MIB, _SECURE = 1 << 20, 0x1000_0000
_ON_CHIP = (
    Bank("ITCM", 0x0000_0000, _MIB // 2),
    Bank("BRAM", 0x0100_0000, 2 * _MIB),
    Bank("DTCM", 0x2000_0000, _MIB // 2),
    Bank(SRAM, 0x2100_0000, 4 * _MIB),
    Bank("QSPI", 0x2800_0000, 8 * _MIB),
)
_BANKS = (
    *(Bank(bank.name, bank.base + alias, bank.size) for bank in _ON_CHIP for alias in (0, _SECURE)),
    *(Bank(DDR, base, 256 * _MIB) for base in range(BASE, BASE + SIZE, 256 * _MIB)),
)
_NPU_INTERRUPT = 56 - 32
"""Among the expansion's lines."""

_PAGE = 16 << 10
"""QEMU's time to read a line grows with the square of its length."""

_ANSWER_S = 30


class Bus(Mapping[Bank, Array]):
    """DDR is a file that QEMU maps too. Other banks are copied, on first use, by its qtest protocol."""

    def __init__(self, qtest: socket.socket, ddr: int) -> None:
        qtest.settimeout(_ANSWER_S)
        self._qtest, self._ddr = qtest, np.frombuffer(mmap.mmap(ddr, SIZE), np.uint8)
        self._copies: dict[int, tuple[Array, Array]] = {}
        """By its base, each as it is and as it was."""

    def __iter__(self) -> Iterator[Bank]:
        return iter(_BANKS)

    def __len__(self) -> int:
        return len(_BANKS)

    def __getitem__(self, bank: Bank) -> Array:
        if bank.name == DDR:
            return self._ddr[bank.base - BASE :][: bank.size]
        if (base := bank.base | _SECURE) not in self._copies:
            before = np.frombuffer(base64.b64decode(self._ask(f"b64read {base:#x} {bank.size}")), np.uint8)
            self._copies[base] = before.copy(), before
        return self._copies[base][0]

    def write_back(self) -> None:
        for base, (now, before) in self._copies.items():
            pages = now.reshape(-1, _PAGE)
            for page in np.flatnonzero((pages != before.reshape(pages.shape)).any(axis=1)):
                text = base64.b64encode(pages[page].tobytes()).decode()
                self._ask(f"b64write {base + int(page) * _PAGE:#x} {_PAGE} {text}")
        self._copies.clear()

    def interrupt(self, is_raised: bool) -> None:
        self._ask(f"set_irq_in /machine/iotkit EXP_IRQ {_NPU_INTERRUPT} {is_raised:d}")

    def _ask(self, request: str) -> bytes:
        self._qtest.sendall(f"{request}\n".encode())
        with self._qtest.makefile("rb") as answers:
            status, _, rest = answers.readline().strip().partition(b" ")
        if status != b"OK":
            raise ConnectionError(f"QEMU refused {request[:60]}: {rest[:200].decode(errors='replace')}")
        return rest
