"""As much of GDB's remote protocol as it takes to trap a Cortex-M on QEMU."""

import re
import selectors
import socket
from collections.abc import Iterable

PC = 15

_PACKET = re.compile(rb"\$([^#]*)#..", re.DOTALL)
_ANSWER_S = 30
_MOST_STEPS = 100


class Debugger:
    """QEMU takes the start of each packet for the acknowledgement of its last, so none is sent."""

    def __init__(self, end: socket.socket) -> None:
        self._end, self._received = end, b""
        end.settimeout(_ANSWER_S)
        self._ask("qXfer:features:read:target.xml:0,ffb")  # Until then it knows no single registers.

    def watch(self, words: Iterable[int], *, on: bool = True) -> None:
        """A stop names the watchpoint and not the address, so each word has its own."""
        self._set(f"{'Z' if on else 'z'}4,{address:x},4" for address in words)

    def break_at(self, addresses: Iterable[int], *, on: bool = True) -> None:
        self._set(f"{'Z' if on else 'z'}1,{address:x},2" for address in addresses)

    def resume(self) -> None:
        self._send("c")

    def next_stop(self, wait_s: float) -> str | None:
        if not _PACKET.search(self._received):
            with selectors.DefaultSelector() as selector:
                selector.register(self._end, selectors.EVENT_READ)
                if selector.select(wait_s):
                    self._fetch()
        return self._receive() if _PACKET.search(self._received) else None

    def step(self) -> None:
        """Now and then a step returns before the instruction."""
        before = self.register(PC)
        for _ in range(_MOST_STEPS):
            self._ask("s")
            if self.register(PC) != before:
                return
        raise ConnectionError(f"QEMU does not get past the instruction at {before:#x}")

    def register(self, number: int) -> int:
        return int.from_bytes(bytes.fromhex(self._ask(f"p{number:x}")), "little")

    def set_register(self, number: int, value: int) -> None:
        self._set([f"P{number:x}={value.to_bytes(4, 'little').hex()}"])

    def read(self, address: int, size: int) -> bytes:
        return bytes.fromhex(self._ask(f"m{address:x},{size:x}"))

    def write(self, address: int, data: bytes) -> None:
        self._set([f"M{address:x},{len(data):x}:{data.hex()}"])

    def _set(self, requests: Iterable[str]) -> None:
        for request in requests:
            self._ask(request)

    def _ask(self, request: str) -> str:
        self._send(request)
        answer = self._receive()
        if not answer or re.fullmatch(r"E\w\w", answer):
            raise ConnectionError(f"QEMU's debugger refused {request[:40]}")
        return answer

    def _send(self, request: str) -> None:
        data = request.encode()
        self._end.sendall(b"$%s#%02x" % (data, sum(data) & 0xFF))

    def _receive(self) -> str:
        while not (packet := _PACKET.search(self._received)):
            self._fetch()
        self._received = self._received[packet.end() :]
        return packet[1].decode("latin-1")

    def _fetch(self) -> None:
        if not (data := self._end.recv(1 << 16)):
            raise ConnectionResetError("QEMU has hung up")
        self._received += data
