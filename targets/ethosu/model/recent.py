"""Keeps the streams that ran last in their decoded form, so that running one again is quick."""

from ..npu import Npu
from .memory import Memory
from .stream import CommandStream

KEPT_STREAMS = 8
KEPT_BYTES = 32 << 20
"""The latest stream stays whatever its size."""

_recent: dict[tuple[bytes, Npu], CommandStream] = {}
"""The oldest comes first."""


def run_stream(stream: bytes, npu: Npu, memory: Memory) -> None:
    decoded = _recent.pop((stream, npu), None) or CommandStream(stream, npu)
    decoded.run(memory)
    room = KEPT_BYTES - decoded.nbytes
    while _recent and (len(_recent) >= KEPT_STREAMS or sum(each.nbytes for each in _recent.values()) > room):
        del _recent[next(iter(_recent))]
    _recent[stream, npu] = decoded
