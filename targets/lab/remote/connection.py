"""One life of an agent: its start, the calls to it, and the heartbeats both ways."""

import hashlib
import itertools
import json
import queue
import secrets
import threading
import time
from concurrent.futures import Future, wait
from contextlib import suppress
from pathlib import Path
from typing import Any

from hilt.passes.base.lanes import wait_until
from hilt.targets.errors import DeviceError

from .agent import wire
from .agent.processes import TAIL
from .transport import Transport

# The filter keeps the working folder's modules from shadowing the standard library. With no
# quote or backslash, every login shell reads it alike.
PYTHON_ARGUMENTS = [
    "-c",
    "import sys; sys.path[:] = filter(None, sys.path); "
    "import json; exec(json.loads(sys.stdin.buffer.readline()))",
]
SOURCES = Path(wire.__file__).parent
_MOST_NOISE = 1 << 20
_BEATS_PER_SILENCE = 10
_CLOSE_S = 3.0
_NOT_RUNNABLE = (126, 127)


class Lost(Exception):
    """The connection is over."""


class Connection:
    def __init__(self, transport: Transport, python: str, silence_s: float, *, is_local: bool) -> None:
        """On this machine neither end minds silence."""
        self._transport = transport
        self._python = python
        self._silence_s = silence_s
        self._is_local = is_local
        self._heard = time.monotonic()
        self._ids = itertools.count(1)
        self._greeted: Future[Any] = Future()
        self._waiting: dict[int, Future[Any]] = {0: self._greeted}
        self._outbox: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._ending = threading.Lock()
        self._ended = threading.Event()
        self._noise = b""
        self.problem: str | None = None
        greeting = f"hilt-agent {secrets.token_hex(16)}\n"
        setup = {
            "greeting": greeting,
            "silence_s": silence_s,
            "beat_s": silence_s / _BEATS_PER_SILENCE,
            "is_local": is_local,
        }
        self._outbox.put(_upload(setup))
        for job, args in ((self._write, ()), (self._read, (greeting.encode(),)), (self._watch, ())):
            threading.Thread(target=job, args=args, name="hilt-agent", daemon=True).start()

    def await_greeting(self, timeout_s: float) -> None:
        problem = (
            f"`{self._python}` did not start within {timeout_s:g} s. Do the shell's start-up files wait?"
        )
        version = self._await(self._greeted, timeout_s, problem)["version"]
        if version != wire.VERSION:
            self.close(f"the agent speaks version {version}, not {wire.VERSION}. Reinstall hilt.")
            raise Lost(self.problem)

    def ask(self, function: str, args: tuple[Any, ...], timeout_s: float) -> dict[str, Any]:
        number = next(self._ids)
        try:
            request = wire.encode({"id": number, "function": function, "args": args})
        except (TypeError, ValueError) as error:
            raise DeviceError(f"cannot call {function}: {error}") from error
        reply = self._waiting[number] = Future[Any]()
        if self._ended.is_set():
            raise Lost(self.problem)
        self._outbox.put(request)
        problem = f"no answer to {function} within {timeout_s:g} s. Check the host and the network."
        return self._await(reply, timeout_s, problem)

    def close(self, problem: str = "the connection was closed", *, is_answering: bool = True) -> None:
        with self._ending:
            if self._ended.is_set():
                return
            self.problem = problem
            try:
                self._outbox.put(b"")
                status, errors = self._transport.close(_CLOSE_S if is_answering or self._is_local else 0)
                self.problem = self._explain(problem, status, errors)
            finally:
                self._ended.set()
                for number in list(self._waiting):
                    if reply := self._waiting.pop(number, None):
                        reply.set_exception(Lost(self.problem))

    def _explain(self, problem: str, status: int | None, errors: str) -> str:
        if not self._greeted.done():
            errors = f"{self._noise[-TAIL:].decode(errors='replace')}\n{errors}".strip()
            if status in _NOT_RUNNABLE:
                problem = (
                    f"cannot run `{self._python}`. The PATH of a command sent over SSH can be shorter than a "
                    "login shell's: set `python` in the lab file to the interpreter's full path."
                )
            elif status is not None and status >= 0:
                problem = (
                    f"the agent did not start: `{self._python}` ended with status {status}. "
                    "The lab file's `python` must name Python 3.8 or newer."
                )
        return problem + (f"\nThe host said:\n{errors}" if errors else "")

    def _await(self, reply: Future[Any], timeout_s: float, problem: str) -> dict[str, Any]:
        """A call that is given up may still act on a device, so its agent is ended."""
        try:
            wait_until(lambda seconds: wait([reply], seconds).done, timeout_s)
            return dict(reply.result(0))
        except TimeoutError:
            self.close(problem, is_answering=False)
            raise Lost(self.problem) from None
        except BaseException:
            self.close()
            raise

    def _write(self) -> None:
        with suppress(OSError, EOFError):  # The reader reports it.
            while data := self._outbox.get():
                self._transport.sendall(data)

    def _watch(self) -> None:
        while not self._ended.wait(self._silence_s / _BEATS_PER_SILENCE):
            if self._is_local or not self._greeted.done():
                continue
            if time.monotonic() - self._heard > self._silence_s:
                problem = f"the connection has been silent for {self._silence_s:g} s. Check the network."
                self.close(problem, is_answering=False)
            self._outbox.put(wire.BEAT)

    def _read(self, greeting: bytes) -> None:
        try:
            self._skip_noise(greeting)
            while True:
                message = wire.receive(self._receive)
                if reply := self._waiting.pop(message.get("id", 0), None):
                    reply.set_result(message)
        except (OSError, EOFError):
            self.close("the connection was lost, or the agent was killed.")
        except Exception as error:
            self.close(f"cannot understand the agent: {error}")

    def _skip_noise(self, greeting: bytes) -> None:
        """Banners, and whatever the shell's start-up files print. It reads nothing past the greeting."""
        seen = bytearray()
        try:
            while not seen.endswith(greeting):
                begun = max(size for size in range(len(greeting)) if seen.endswith(greeting[:size]))
                if not (data := self._receive(len(greeting) - begun)):
                    raise EOFError
                seen += data
                if len(seen) > _MOST_NOISE:
                    raise ValueError("the shell's start-up files print more than 1 MiB")
        finally:
            self._noise = bytes(seen[-TAIL:])

    def _receive(self, size: int) -> bytes:
        data = self._transport.recv(size)
        self._heard = time.monotonic()
        return data


def _upload(setup: dict[str, Any]) -> bytes:
    """Two lines: the code that installs the agent, and what that code reads."""
    sources = sorted(SOURCES.glob("*.py"))
    files = {path.name: path.read_text(encoding="utf-8") for path in sources}
    digest = hashlib.sha256(json.dumps(files).encode()).hexdigest()[:32]
    lines = (files["start.py"], setup | {"files": files, "digest": digest})
    return "".join(f"{json.dumps(line)}\n" for line in lines).encode()
