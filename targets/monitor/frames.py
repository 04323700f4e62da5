"""Frames on the wire: a zero, a mark, COBS(header, payload, CRC-32), a zero. See docs/protocol.md."""

import struct
import zlib
from dataclasses import dataclass
from enum import IntEnum

PROTOCOL_VERSION = 3
MAX_DATA = 4096
REQUEST_MARK, REPLY_MARK = b"\xa5", b"\x5a"

_HEADER = struct.Struct("<BBHI")
_CRC_SIZE = 4
_MAX_BLOCK = 254
_MAX_BODY = _HEADER.size + 4 + MAX_DATA + _CRC_SIZE
_MAX_STUFFED = _MAX_BODY + _MAX_BODY // _MAX_BLOCK + 2


class Command(IntEnum):
    HELLO = 1
    WRITE = 2
    READ = 3
    FILL = 4
    CHECKSUM = 5
    START_JOB = 6
    POLL_JOB = 7
    ABORT_JOB = 8
    LOAD = 9
    STORE = 10


class Status(IntEnum):
    OK = 0
    DAMAGED = 1
    UNKNOWN_RUN = 2
    OTHER_VERSION = 3
    BAD_REQUEST = 4
    OUT_OF_RANGE = 5
    NO_NPU = 6
    CPU_FAULT = 7
    NO_FILE = 8


@dataclass(frozen=True)
class Frame:
    code: int
    """A request's command, or a reply's status."""

    sequence: int
    run: int
    payload: bytes = b""
    version: int = PROTOCOL_VERSION


def encode(frame: Frame, mark: bytes) -> bytes:
    body = _HEADER.pack(frame.version, frame.code, frame.sequence, frame.run) + frame.payload
    return b"\0" + mark + _stuff(body + zlib.crc32(body).to_bytes(_CRC_SIZE, "little")) + b"\0"


class Parser:
    """Finds the frames with one mark in a stream that comes in pieces."""

    def __init__(self, mark: bytes) -> None:
        self._mark = mark
        self._unfinished = b""

    def feed(self, data: bytes) -> list[Frame | None]:
        """What `data` completes. None stands for bytes between two zeros that are no valid frame."""
        *pieces, rest = (self._unfinished + data).split(b"\0")
        self._unfinished = rest[: _MAX_STUFFED + 1]
        return [self._decode(piece) for piece in pieces if piece]

    def _decode(self, piece: bytes) -> Frame | None:
        if not piece.startswith(self._mark) or len(piece) > _MAX_STUFFED:
            return None
        body = _unstuff(piece[1:])
        if body is None or not _HEADER.size + _CRC_SIZE <= len(body) <= _MAX_BODY:
            return None
        if zlib.crc32(body[:-_CRC_SIZE]) != int.from_bytes(body[-_CRC_SIZE:], "little"):
            return None
        version, code, sequence, run = _HEADER.unpack_from(body)
        return Frame(code, sequence, run, body[_HEADER.size : -_CRC_SIZE], version)


def _stuff(body: bytes) -> bytes:
    stuffed = bytearray()
    for stretch in body.split(b"\0"):
        for start in range(0, len(stretch) + 1, _MAX_BLOCK):
            block = stretch[start : start + _MAX_BLOCK]
            stuffed.append(len(block) + 1)
            stuffed += block
    return bytes(stuffed)


def _unstuff(stuffed: bytes) -> bytes | None:
    body = bytearray()
    start = 0
    while start < len(stuffed):
        end = start + stuffed[start]
        body += stuffed[start + 1 : end]
        if end < len(stuffed) and end - start <= _MAX_BLOCK:
            body.append(0)
        start = end
    return bytes(body) if start == len(stuffed) else None
