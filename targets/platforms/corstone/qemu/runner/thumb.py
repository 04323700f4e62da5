"""Which registers a Thumb instruction moves to or from memory, by the Armv8-M encodings."""

import struct
from typing import NamedTuple


class Transfer(NamedTuple):
    is_load: bool
    registers: tuple[int, ...]
    """One for each word, from the lowest address up."""


def transfer_of(instruction: bytes) -> Transfer | None:
    """None unless its four bytes begin with LDR, STR, LDRD, STRD, LDM or STM."""
    first, second = struct.unpack("<HH", instruction)
    if first & 0xF000 == 0x6000 or first & 0xF600 == 0x5000:
        return Transfer(bool(first & 0x0800), (first & 7,))
    if first & 0xF000 == 0xC000:
        return Transfer(bool(first & 0x0800), _listed(first & 0xFF))
    is_load = bool(first & 0x0010)
    if first & 0xFF60 == 0xF840:
        return Transfer(is_load, (second >> 12,))
    if first & 0xFE40 == 0xE840 and first & 0x0120:
        return Transfer(is_load, (second >> 12, second >> 8 & 15))
    if first & 0xFE40 == 0xE800:
        return Transfer(is_load, _listed(second))
    return None


def _listed(mask: int) -> tuple[int, ...]:
    return tuple(number for number in range(16) if mask >> number & 1)
