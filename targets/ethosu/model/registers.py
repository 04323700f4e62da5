"""The registers that SET commands fill and operations read."""

from collections.abc import Mapping
from dataclasses import dataclass

from ..npu import Npu


class Fault(Exception):
    """Why a command cannot run. The stream adds the command's name and offset."""


def signed(value: int, bits: int) -> int:
    """The low `bits` of `value`, as two's complement."""
    half = 1 << (bits - 1)
    return (value + half) % (2 * half) - half


@dataclass(frozen=True)
class Registers:
    npu: Npu
    values: Mapping[str, int]
    """By name without "NPU_SET_". A two-word command's parameter lies above its 32-bit payload."""

    def __getitem__(self, name: str) -> int:
        return self.values.get(name, 0)

    def field(self, name: str, low_bit: int, bits: int = 1) -> int:
        return self.values.get(name, 0) >> low_bit & ((1 << bits) - 1)

    def size(self, name: str) -> int:
        """A size that is stored minus one."""
        return self[f"{name}_M1"] + 1

    def address(self, name: str) -> int:
        return self.field(name, 0, self._address_bits)

    def stride(self, name: str) -> int:
        return signed(self[name], self._address_bits)

    @property
    def _address_bits(self) -> int:
        return 32 if self.npu.family == "u55" else 40
