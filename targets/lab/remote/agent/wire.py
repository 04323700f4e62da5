"""Messages between hilt and its agent: JSON with the bytes in it moved behind it. Both ends use this file."""

from __future__ import annotations

import json
import struct
from typing import Any, Callable

VERSION = 1
MAX_BYTES = 1 << 31
BEAT = bytes(8)
"""An empty message, which says that the sender is still there."""

_SIZES = struct.Struct(">II")
_BYTES_KEY = "\0bytes"
_CHUNK = 1 << 20


def encode(message: Any) -> bytes:
    blobs = bytearray()

    def move(value: Any) -> dict[str, list[int]]:
        if not isinstance(value, (bytes, bytearray, memoryview)):
            raise TypeError(f"a {type(value).__name__} is neither JSON nor bytes")
        start = len(blobs)
        blobs.extend(value)
        return {_BYTES_KEY: [start, len(blobs)]}

    text = json.dumps(message, default=move).encode()
    _check_size(len(text) + len(blobs))
    return b"".join((_SIZES.pack(len(text), len(blobs)), text, blobs))


def receive(read: Callable[[int], bytes]) -> Any:
    """The next message that is no beat. `read` returns at most that many bytes, and none at the end."""
    text_size = 0
    while not text_size:
        text_size, blobs_size = _SIZES.unpack(_exactly(read, _SIZES.size))
    _check_size(text_size + blobs_size)
    text, blobs = _exactly(read, text_size), _exactly(read, blobs_size)
    return json.loads(
        text, object_hook=lambda table: blobs[slice(*table[_BYTES_KEY])] if _BYTES_KEY in table else table
    )


def _check_size(size: int) -> None:
    if size > MAX_BYTES:
        raise ValueError(f"a message of {size:,} bytes is over the limit of 2 GiB")


def _exactly(read: Callable[[int], bytes], size: int) -> bytes:
    parts = []
    while size:
        parts.append(read(min(size, _CHUNK)))
        if not parts[-1]:
            raise EOFError
        size -= len(parts[-1])
    return b"".join(parts)
