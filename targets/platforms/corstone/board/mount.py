"""Mounts a board's drive for a write, and lets go of it before a reboot takes it off the USB."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from hilt.targets.errors import DeviceError

from ..keys import BoardEntry
from .drive import Drive
from .host import Host, run_redacted
from .images import Board
from .timing import Timing


class Mount:
    def __init__(
        self, entry: BoardEntry, board: Board, host: Host, timing: Timing, log: Callable[[str], None]
    ) -> None:
        assert entry.drive
        self._entry = entry
        self._host = host
        self._timing = timing
        self._log = log
        self._files = host.files(entry.drive)
        self._drive = Drive(self._files, board, entry.images)
        self._is_ours = False
        """hilt has mounted it."""

    @contextmanager
    def for_writing(self, switch_usb_on: Callable[[], bool]) -> Iterator[Drive]:
        try:
            self._attach(switch_usb_on)
            yield self._drive
        except BaseException:
            try:
                self._end_writing()
            except DeviceError as error:  # which must not hide the first
                self._log(f"hilt: {error}\n")
            raise
        self._end_writing()

    def release(self) -> None:
        """Raises if the lab file's `unmount` fails. Without that key, it does what it can."""
        is_there = self._is_ours or self._drive.is_mounted()
        card = self._files.fat_mount()
        if card and is_there:
            self._attempt(["sync", "-f", card], "")
        if self._entry.unmount and (is_there or card):
            self._run("unmount", self._entry.unmount)
        elif card and is_there:
            # Only the card itself, whose mount a reboot ends anyway. A network share would stay away.
            self._attempt(["umount", card], "The drive stays mounted; set `unmount` in the lab file.\n")
        self._is_ours = False

    def _end_writing(self) -> None:
        # Without the keys it stays until a reboot is certain, since only that has it mounted again.
        if self._entry.mount or self._entry.unmount:
            self.release()

    def _attach(self, switch_usb_on: Callable[[], bool]) -> None:
        if self._drive.is_mounted():
            return
        if self._entry.mount:
            self.release()  # a mount that an earlier reboot left without its device
        problem = self._try_mounting()
        if problem and not self._is_ours and switch_usb_on():
            deadline = time.monotonic() + self._timing.usb_s
            while problem and not self._is_ours and time.monotonic() < deadline:
                time.sleep(self._timing.prompt_s)
                problem = self._try_mounting()
        if problem:
            raise DeviceError(problem)

    def _try_mounting(self) -> str | None:
        """Why the drive is not there, if it is not."""
        if self._entry.mount and not self._drive.is_mounted():
            try:
                self._run("mount", self._entry.mount)
            except DeviceError as error:
                return str(error)
            self._is_ours = True
        if self._drive.is_mounted():
            return None
        if self._is_ours:
            return "it has no MB folder after `mount`. Correct `mount` or `drive` in the lab file."
        return (
            "it has no MB folder. Have the board's USB drive mounted there whenever it appears, "
            "or set `mount` or correct `drive` in the lab file."
        )

    def _run(self, key: str, command: list[str]) -> None:
        try:
            output = run_redacted(self._host, command, {}, self._timing.command_s, self._entry.redactor)
        except DeviceError as error:
            raise DeviceError(f"the lab file's `{key}` failed: {error}") from None
        self._log(f"hilt: {key}: done\n{output}\n")

    def _attempt(self, command: list[str], cure: str) -> None:
        try:
            self._host.run(command, {}, self._timing.command_s)
        except DeviceError as error:
            self._log(f"hilt: {error}\n{cure}")
        else:
            self._log(f"hilt: {command[0]}: done\n")
