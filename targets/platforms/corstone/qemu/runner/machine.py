"""One boot of QEMU. Only the worker imports this file."""

import os
import socket
import tempfile
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from hilt.targets.ethosu.npu import Npu
from hilt.targets.lab.process import Process
from hilt.targets.runner.boot import POLL_S, Boot, Console, Outcome

from ..memory import SIZE, machine_arguments, offset_of
from .bus import Bus
from .debugger import Debugger
from .traps import Traps, Untrappable

_EXIT_WAIT_S = 2.0


def run_machine(executable: Path, elf: Path, npu: Npu, boot: Boot, folder: Path, timeout_s: float) -> Outcome:
    console = Console(boot, timeout_s)
    with ExitStack() as held:
        ddr = held.enter_context(tempfile.TemporaryFile())
        ddr.truncate(SIZE)
        for address, data in boot.loads.items():
            ddr.seek(offset_of(address))
            ddr.write(data)
        ddr.flush()
        gdb, their_gdb, qtest, their_qtest = map(
            held.enter_context, (*socket.socketpair(), *socket.socketpair())
        )
        descriptors = [ddr.fileno(), their_gdb.fileno(), their_qtest.fileno()]
        command = [str(executable), *_arguments(elf, boot, *descriptors)]
        qemu = Process(command, console.log, descriptors=descriptors, cwd=folder)
        held.callback(qemu.stop)
        their_gdb.close()
        their_qtest.close()

        machine = _Machine(qemu, gdb, Bus(qtest, ddr.fileno()), npu, console, elf if boot.arguments else None)
        outcome = console.watch(qemu, machine.serve, stops_at_eot=True)
        dump = os.pread(ddr.fileno(), boot.dump[1], offset_of(boot.dump[0])) if boot.dump else b""
        return replace(outcome, ending=machine.trouble or outcome.ending, dump=dump)


class _Machine:
    def __init__(
        self, qemu: Process, gdb: socket.socket, bus: Bus, npu: Npu, console: Console, semihosted: Path | None
    ) -> None:
        self._qemu, self._gdb, self._bus, self._npu = qemu, gdb, bus, npu
        self._log, self._semihosted = console.log, semihosted
        self._traps: Traps | None = None
        self.trouble = ""

    def serve(self) -> None:
        """After any trouble QEMU has ended."""
        try:
            self._traps = self._traps or self._start()
            self._traps.serve(POLL_S)
        except Untrappable as error:
            self._give_up(str(error))
        except OSError as error:
            if not self._qemu.ending(_EXIT_WAIT_S):  # which says more, if it has ended
                self._give_up(f"cannot go on: {error}")

    def _start(self) -> Traps:
        debugger, log = Debugger(self._gdb), self._log
        traps = Traps(debugger, self._bus, self._npu, lambda line: log.add(f"\n{line}\n".encode()))
        if self._semihosted:
            traps.answer_for_the_heap(self._semihosted.read_bytes())
        debugger.resume()
        return traps

    def _give_up(self, trouble: str) -> None:
        self.trouble = trouble
        self._qemu.stop()


def _arguments(elf: Path, boot: Boot, ddr: int, gdb: int, qtest: int) -> list[str]:
    arguments = [*machine_arguments(elf, ddr), "-accel", "tcg", "-S", "-serial", "file:/dev/stdout"]
    arguments += ["-chardev", f"socket,id=debugger,fd={gdb}", "-gdb", "chardev:debugger"]
    arguments += ["-chardev", f"socket,id=bus,fd={qtest}", "-object", "qtest,id=npu,chardev=bus,log=none"]
    if boot.arguments:
        words = "".join(f",arg={word}" for word in boot.arguments)
        arguments += ["-semihosting-config", f"enable=on,target=native{words}"]
    return arguments
