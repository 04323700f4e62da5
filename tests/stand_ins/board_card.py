"""A board's configuration card, as the lab host sees it. Run as a script, it is `mount` and `umount`.

The card is a folder, which mounting moves to the mount point. All state is in files, since the commands run
in other processes.
"""

import shlex
import sys
from pathlib import Path


class Card:
    def __init__(self, folder):
        self.folder = Path(folder)
        self.mount_point = self.folder / "the drive"
        self.mount_table = self.folder / "mounts"
        """In the form of /proc/self/mounts."""

        self.tools = self.folder / "tools"
        """For PATH: it has an `umount`."""

        self._unmounted, self._usb, self._busy = (self.folder / name for name in ("card", "usb", "busy"))
        self.mount_command, self.unmount_command = (
            [sys.executable, "-I", "-S", __file__, verb, str(self.folder)] for verb in ("mount", "umount")
        )

    @property
    def is_mounted(self):
        return not self._unmounted.exists()

    @property
    def top(self):
        """Where the board finds its files."""
        return self.mount_point if self.is_mounted else self._unmounted

    def insert(self):
        for folder in (self._unmounted, self.mount_point, self.tools):
            folder.mkdir(parents=True)
        self.mount_table.touch()
        (self.tools / "umount").write_text(f'#!/bin/sh\nexec {shlex.join(self.unmount_command)} "$@"\n')
        (self.tools / "umount").chmod(0o755)

    def keep_busy(self):
        """As a shell does whose working folder is on it."""
        self._busy.touch()

    def plug(self, *, automount):
        is_new = not self._usb.exists()
        self._usb.touch()
        if automount and is_new:
            self.mount()

    def unplug(self):
        """Whether it was pulled from under a mount."""
        self._usb.unlink(missing_ok=True)
        self._busy.unlink(missing_ok=True)
        if was_mounted := self.is_mounted:
            self.unmount()
        return was_mounted

    def mount(self):
        if not self._usb.exists():
            raise OSError("special device /dev/sdb1 does not exist")
        if self.is_mounted:
            raise OSError("already mounted")
        self._unmounted.replace(self.mount_point)
        point = str(self.mount_point).replace("\\", r"\134").replace(" ", r"\040")
        self.mount_table.write_text(f"/dev/sdb1 {point} vfat rw,relatime 0 0\n")

    def unmount(self, point=None):
        if not self.is_mounted or point not in (None, str(self.mount_point)):
            raise OSError("not mounted")
        if self._busy.exists():
            raise OSError("target is busy")
        self.mount_point.rename(self._unmounted)
        self.mount_point.mkdir()
        self.mount_table.write_text("")


if __name__ == "__main__":
    _, verb, folder, *point = sys.argv
    try:
        Card(folder).mount() if verb == "mount" else Card(folder).unmount(*point)
    except OSError as error:
        print(f"{verb}: {error}.", file=sys.stderr)
        sys.exit(32)
