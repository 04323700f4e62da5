"""What a board's stand-in saw of its users, judged without hilt's locks."""

import os
from contextlib import suppress
from itertools import groupby
from pathlib import Path

from hilt.targets.lab.remote.agent.leases import FOLDER
from hilt.targets.monitor.frames import REQUEST_MARK, Parser


def sessions(board):
    """Each user greets with a random number and puts it in every request. These, in the order heard."""
    frames = Parser(REQUEST_MARK).feed(bytes(board.uart.received))
    return [run for run, _ in groupby(frame.run for frame in frames if frame)]


def had_two_users(board):
    """Whether a session went on after another had spoken."""
    heard = sessions(board)
    return len(heard) != len(set(heard))


def port_users(board, pids):
    """Those of these processes that have its UART open."""
    port, users = board.uart.path.resolve(), set()
    for pid in set(pids) - {os.getpid()}:
        with suppress(OSError):
            if any(file.readlink() == port for file in Path(f"/proc/{pid}/fd").iterdir()):
                users.add(pid)
    return users


def tickets(folder):
    """The lease files, dead or alive, for ports in this folder."""
    found = []
    for file in Path(FOLDER).glob("*"):
        with suppress(OSError):
            if str(folder) in file.read_text():
                found.append(file)
    return found
