"""The data of an Ethos-U delegate: named blocks with Vela's stream, constants and the places of the ports."""

import math
import re
import struct
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from .tables import Malformed, span

_HEADER, _PORT = struct.Struct("<16sIB11x"), struct.Struct("<9i")
_FIRST, _LAST = b"vela_bin_stream", b"vela_end_stream"
_BLOCKS = (b"cmd_data", b"weight_data", b"scratch_size", b"inputs", b"outputs")
_MODE, _FAST_SIZE = b"hilt_mode", b"hilt_fast_size"
"""Blocks of hilt's own, for what the delegate's compile specs say."""

_ARENA = 1
_FAST_BYTES = 384 << 10
"""What ExecuTorch's runner sets aside for Dedicated_Sram."""


class Place(NamedTuple):
    shape: tuple[int, ...]
    itemsize: int
    offset: int

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.itemsize


@dataclass(frozen=True)
class Stream:
    payload: bytes
    constants: bytes
    arena_size: int
    inputs: list[Place]
    outputs: list[Place]
    memory_mode: str
    """The one that places it as ExecuTorch's runner does. Empty for a mode that is not Arm's."""

    fast_arena_size: int


def self_contained(data: memoryview, named: Mapping[str, memoryview], specs: Mapping[str, str]) -> bytes:
    """The same blocks, with all that they need from the rest of the file."""
    blocks, flags = _blocks(data, named), specs.get("compile_flags", "")
    if unknown := blocks.keys() - {_FIRST, *_BLOCKS, _LAST}:
        raise Malformed(f"an Ethos-U delegate has the unknown block {min(unknown)!r}")
    *_, (mode, kib) = (
        ("", ""),
        *re.findall(r"--memory-mode[= ](Sram_Only|Shared_Sram|Dedicated_Sram)(?:_(\d{1,6})KB)?", flags),
    )
    *_, fast = int(kib or 0) << 10 or _FAST_BYTES, *re.findall(r"--arena-cache-size[= ](\d{1,9})", flags)
    # ExecuTorch's runner has the program in DDR in every mode.
    blocks[_MODE] = memoryview(mode.replace("Sram_Only", "Shared_Sram").encode())
    blocks[_FAST_SIZE] = memoryview(struct.pack("<I", int(fast) if mode in ("Dedicated_Sram", "") else 0))
    return b"".join(
        part
        for name in (_FIRST, *_BLOCKS, _MODE, _FAST_SIZE, _LAST)
        for part in (_HEADER.pack(name, len(blocks[name]), 0), blocks[name], bytes(-len(blocks[name]) % 16))
    )


def read_stream(data: bytes) -> Stream:
    """Of what `self_contained` gives."""
    blocks = _blocks(memoryview(data), {})
    payload, constants, size, inputs, outputs = (blocks[name] for name in _BLOCKS)
    (arena,), (fast,) = struct.unpack("<I", size), struct.unpack("<I", blocks[_FAST_SIZE])
    ports, mode = (_places(inputs, arena), _places(outputs, arena)), bytes(blocks[_MODE]).decode("latin-1")
    return Stream(bytes(payload), bytes(constants), arena, *ports, mode, fast)


def _blocks(data: memoryview, named: Mapping[str, memoryview]) -> dict[bytes, memoryview]:
    blocks, at = dict[bytes, memoryview](), 0
    while _LAST not in blocks:
        name, size, is_named = _HEADER.unpack_from(data, at)
        name, block = name.partition(b"\0")[0], span(data, at + _HEADER.size, size)
        if name in blocks or (name == _FIRST) == bool(blocks):
            raise Malformed("the blocks of an Ethos-U delegate are out of order")
        blocks[name] = named[bytes(block).decode(errors="replace")] if is_named else block
        at += _HEADER.size + size + -size % 16
    return blocks


def _places(block: memoryview, arena_size: int) -> list[Place]:
    rows = span(block, 4, struct.unpack_from("<I", block)[0] * _PORT.size)
    places = []
    for *shape, itemsize, offset, region in _PORT.iter_unpack(rows):
        places.append(Place(tuple(size or 1 for size in shape), itemsize, offset))
        if (
            region != _ARENA
            or min(*shape, itemsize - 1) < 0
            or not 0 <= offset <= arena_size - places[-1].nbytes
        ):
            raise Malformed("a port of an Ethos-U delegate lies outside its scratch memory")
    return places
