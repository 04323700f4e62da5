"""Puts a saved model's files into their folder, in place of those of the last save and of no others."""

import fcntl
import os
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from hilt.passes.base.atomic import write_atomically
from hilt.passes.base.errors import InputError
from hilt.passes.base.own_files import is_regular, may_write

from . import manifest

_STAGED = ".hilt-save-{}.part"
_LOCK_WAIT_S = 60


def write_folder(folder: Path, files: Mapping[str, bytes], record: Mapping[str, Any]) -> None:
    """`record` is the manifest, which lists `files`. All is on the disk before the first file is replaced."""
    made = [each for each in (folder, *folder.parents) if not os.path.lexists(each)]
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with _locked(folder):
            _replace(folder, files, record)
    except BaseException as error:
        for each in made:
            with suppress(OSError):
                each.rmdir()
        if not isinstance(error, OSError):
            raise
        reason = "it is a file" if folder.is_file() else error.strerror
        raise InputError(f"cannot save to {folder} ({reason}); choose another folder") from None


def _replace(folder: Path, files: Mapping[str, bytes], record: Mapping[str, Any]) -> None:
    path = folder / manifest.NAME
    _require_free(path, may_write(path, manifest.recognise))
    old = manifest.unchanged_files(path) if path.exists() else {}
    for name in files:
        _require_free(folder / name, name in old or not os.path.lexists(folder / name))
    staged = {name: folder / _STAGED.format(number) for number, name in enumerate(files)}
    try:
        for name, part in staged.items():
            write_atomically(part, files[name])
        # If this is killed from here on, the manifest fails a mix of old and new files, and knows them all.
        write_atomically(path, manifest.encoded(record, replaced=old))
        for name, part in staged.items():
            part.replace(folder / name)
        for name in old.keys() - files.keys():
            (folder / name).unlink()
        write_atomically(path, manifest.encoded(record))
    finally:
        for part in filter(is_regular, folder.glob(_STAGED.format("*"))):  # also those of a killed save
            part.unlink()


def _require_free(path: Path, is_free: bool) -> None:
    if not is_free:
        raise InputError(
            f"cannot save to {path.parent}: that would replace {path.name}, which hilt did not write, or "
            "which has changed since; move it away, or choose another folder"
        )


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """Parallel tests may save to one folder."""
    descriptor, deadline = os.open(folder, os.O_RDONLY), time.monotonic() + _LOCK_WAIT_S
    try:
        while not _lock(descriptor):
            if time.monotonic() > deadline:
                raise InputError(
                    f"another save has held {folder} for {_LOCK_WAIT_S} s; end it, or choose another folder"
                )
            time.sleep(0.05)
        yield
    finally:
        os.close(descriptor)


def _lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError:
        pass  # NFS and the like cannot lock a folder
    return True
