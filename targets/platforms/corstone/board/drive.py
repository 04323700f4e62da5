"""Puts the firmware on a board's configuration drive, keeping what the user had there."""

from collections.abc import Iterator
from pathlib import PurePosixPath, PureWindowsPath

from hilt.targets.errors import DeviceError

from .host import Files
from .images import BINARY, Board, image_list, settings

_IMAGE_LIST = "images.txt"
_MOST_BACKUPS = 999


class Drive:
    """The card is FAT, so every name is matched in any letter case."""

    def __init__(self, files: Files, board: Board, images: str | None = None) -> None:
        self._files = files
        self._board = board
        self._images = images

    def is_mounted(self) -> bool:
        """A mount point with nothing mounted on it is there too, but empty."""
        try:
            return self._exists(self._locate("MB"))
        except OSError:
            return False

    def has_autorun_off(self) -> bool:
        """If so, the board waits in standby when its power comes. REBOOT starts it all the same."""
        try:
            return ("AUTORUN", "FALSE") in settings(self._files.read(self._locate("config.txt")))
        except (OSError, DeviceError):
            return False

    def install(self, binary: bytes) -> PurePosixPath:
        """Make the board load `binary` when it next boots. Returns the image list that says so."""
        try:
            path = self._find_image_list()
            content = image_list(self._board)
            self._back_up(path, content)
            # In this order, so that the list never names a file that is not there.
            self._files.write(self._locate("SOFTWARE", BINARY), binary)
            self._files.write(path, content)
        except OSError as error:
            raise DeviceError(
                f"cannot write to {self._files}: {error}. Mount it writable for this user, with some room."
            ) from error
        return path

    def _find_image_list(self) -> PurePosixPath:
        if self._images is not None:
            return self._named_image_list(self._images)
        boards = self._locate("MB")
        present = self._files.names(boards)
        revisions = [boards / name for name in present if name.upper().startswith(self._board.part)]
        if not revisions:
            raise DeviceError(
                f"{self._files} is not an {self._board.name}'s drive: its MB folder has "
                f"{', '.join(present) or 'nothing'}, but no {self._board.part}. "
                "Correct `drive` or `platform` in the lab file."
            )
        found = [path for revision in revisions for path in self._selected(revision)]
        found = found or [path for revision in revisions for path in self._all_in(revision)]
        if not found:
            raise DeviceError(
                f"{self._files} has no {_IMAGE_LIST}, and no board.txt that selects an FPGA image. "
                "Copy Arm's Corstone FPGA bundle to it."
            )
        if len(found) > 1:
            raise DeviceError(
                f"{self._files} has several image lists: {', '.join(map(str, found))}. Set `images` in the "
                "lab file to the one that the board's boot log names after 'Reading images file'."
            )
        return found[0]

    def _named_image_list(self, text: str) -> PurePosixPath:
        parts = _parts(text)
        path = self._locate(*parts)
        if ".." in parts or path.name.lower() != _IMAGE_LIST or not self._files.names(path.parent):
            raise DeviceError(
                f"`images` is '{text}', which is not an {_IMAGE_LIST} in a folder of {self._files}. "
                f"Give its path from the top of the drive, like MB/{self._board.part}C/AN552/{_IMAGE_LIST}."
            )
        return path

    def _selected(self, revision: PurePosixPath) -> Iterator[PurePosixPath]:
        """The board reads the list beside the application note that its board.txt names."""
        board_file = self._locate(*revision.parts, "board.txt")
        if not self._exists(board_file):
            return
        for key, value in settings(self._files.read(board_file)):
            if key == "APPFILE" and self._exists(note := self._locate(*revision.parts, *_parts(value))):
                yield self._locate(*note.parent.parts, _IMAGE_LIST)

    def _all_in(self, revision: PurePosixPath) -> Iterator[PurePosixPath]:
        paths = (self._locate(*revision.parts, name, _IMAGE_LIST) for name in self._files.names(revision))
        return filter(self._exists, paths)

    def _back_up(self, path: PurePosixPath, replacement: bytes) -> None:
        """Each list of the user's is kept once, under the first free number."""
        if not self._exists(path):
            return
        content = self._files.read(path)
        if content == replacement:
            return
        for number in range(1, _MOST_BACKUPS + 1):
            backup = self._locate(*path.parent.parts, f"images.{number:03}")
            if not self._exists(backup):
                self._files.write(backup, content)
                return
            if self._files.read(backup) == content:
                return
        raise DeviceError(f"{self._files} holds {_MOST_BACKUPS} backups of {path}. Delete some.")

    def _locate(self, *parts: str) -> PurePosixPath:
        """The path as the drive spells it, as far as it exists."""
        path = PurePosixPath()
        for part in parts:
            path /= next((name for name in self._files.names(path) if name.upper() == part.upper()), part)
        return path

    def _exists(self, path: PurePosixPath) -> bool:
        return path.name in self._files.names(path.parent)


def _parts(text: str) -> tuple[str, ...]:
    """The board writes paths with backslashes, and users with either kind."""
    return PureWindowsPath(text.lstrip("\\/")).parts
