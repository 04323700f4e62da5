"""Which files of a folder `hilt lower` wrote. A user's model may have any name, so a checksum tells."""

import hashlib
import json
import re
from collections.abc import Mapping
from pathlib import Path

from hilt.passes.base.atomic import write_atomically
from hilt.passes.base.own_files import is_own, is_regular, json_of_format, require_own
from hilt.passes.pipeline import passes

FORMAT = "hilt-lower"
VERSION = 1


def checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


class StageRecord:
    """The hidden file, beside a model's stages, that lists their names and checksums."""

    def __init__(self, folder: Path, stem: str) -> None:
        self._folder, self._stem = folder, stem
        self._path = folder / f".{stem}.{FORMAT}.json"

    def own_files(self) -> dict[str, str]:
        """By name, the checksum of each file that is still as hilt wrote it."""
        require_own(self._path, json_of_format(FORMAT))
        if not self._path.exists():
            return {path.name: checksum(path) for path in self._unrecorded()}
        try:
            listed = {(name, value) for name, value in json.loads(self._path.read_bytes())["files"]}
        except (KeyError, TypeError, ValueError):
            listed = set()
        names = {name for name, _ in listed}
        found = (path for path in self._folder.iterdir() if path.name in names and is_regular(path))
        return dict({(path.name, checksum(path)) for path in found} & listed)

    def write(self, *files: Mapping[str, str]) -> None:
        listed = sorted({pair for each in files for pair in each.items()})
        text = json.dumps({"format": FORMAT, "version": VERSION, "files": listed})
        write_atomically(self._path, f"{text}\n".encode())

    def _unrecorded(self) -> list[Path]:
        """Without a record: stages that count from 0, each with a pass's name and hilt's marks inside."""
        found: list[Path] = []
        for name in (each.name for each in passes()):
            if is_own(path := self._folder / f"{self._stem}.{len(found):02}-{name}.onnx", _is_lowered_graph):
                found.append(path)
        programs = {"program.onnx": _is_lowered_graph, "tosa": _is_emitted_tosa} if found else {}
        for suffix, recognise in programs.items():
            if is_own(path := self._folder / f"{self._stem}.{suffix}", recognise):
                found.append(path)
        return found


def _is_lowered_graph(path: Path) -> bool:
    """By the key under which each node carries its source's name."""
    return b"\x0a\x10hilt.source_name\x12" in path.read_bytes()


def _is_emitted_tosa(path: Path) -> bool:
    """By its first tensor's name, which ends in "#0". Arm's reader would abort on a damaged file."""
    data = path.read_bytes()
    strings = re.finditer(rb"([^\0])\0\0\0([^\0]{0,253}#0)\0", data)  # each after its length
    return data[4:8] == b"TOSA" and any(ord(found[1]) == len(found[2]) for found in strings)
