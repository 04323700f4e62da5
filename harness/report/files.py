"""report.json and index.html, which are whole documents at every moment of a run."""

import base64
import hashlib
import os
import tempfile
import weakref
from collections.abc import Iterator, Sequence
from contextlib import suppress
from importlib import resources
from itertools import chain
from pathlib import Path
from string import Template
from typing import IO

from hilt.passes.base.atomic import write_parts_atomically
from hilt.passes.base.own_files import Recogniser, begins_with, json_of_format, require_own

VERSION = 1
FORMAT, JSON_NAME, PAGE_NAME = "hilt-report", "report.json", "index.html"
_IN_MEMORY = 1 << 18
_JSON_HEAD = b'{"format":"hilt-report","version":%d,"results":[' % VERSION
_PAGE_END = b"</script>\n</body>\n</html>\n"
_IS_PAGE = begins_with(
    rb"<!doctype html>\n.{0,999}<title>hilt report</title>\n<style>"
    rb'.*\n<script id="data" type="application/x-ndjson">\n\{"run":'
)


class ReportFiles:
    """Runs and results come already encoded. A settled result is written once, and once more at the end."""

    def __init__(self, folder: Path, run: bytes) -> None:
        """Replaces an earlier run's files with an empty report. Any other file there is an OSError."""
        self._json = _GrowingFile(folder / JSON_NAME, _JSON_HEAD, json_of_format(FORMAT))
        # The page takes the last run that it can read, so it opens even if its end is cut off.
        self._page = _GrowingFile(folder / PAGE_NAME, _page_head() + _page_line(b"run", run), _IS_PAGE)
        self._count = 0
        self.rewrite([], run)

    def settle(self, result: bytes) -> None:
        """Add a result that will not change. It reaches the disk with the next `update` or `rewrite`."""
        self._json.add(_json_lines([result], self._count))
        self._page.add(_page_line(b"result", result))
        self._count += 1

    def update(self, unsettled: Sequence[bytes], run: bytes) -> None:
        for file, tail in self._tails(unsettled, run):
            file.update(tail)

    def rewrite(self, unsettled: Sequence[bytes], run: bytes) -> None:
        for file, tail in self._tails(unsettled, run):
            file.rewrite(tail)

    def _tails(self, unsettled: Sequence[bytes], run: bytes) -> list[tuple["_GrowingFile", bytes]]:
        lines = b"".join(_page_line(b"result", result) for result in unsettled)
        return [
            (self._json, _json_lines(unsettled, self._count) + b'\n],"run":%s}\n' % run),
            (self._page, lines + _page_line(b"run", run) + _PAGE_END),
        ]


class _Body:
    """Bytes that only grow. All but the newest wait in a temporary file, so that memory stays flat."""

    def __init__(self, head: bytes) -> None:
        self._newest, self._spilled = bytearray(head), 0
        self._file: IO[bytes] | None = None

    def __len__(self) -> int:
        return self._spilled + len(self._newest)

    def add(self, data: bytes) -> None:
        self._newest += data
        if len(self._newest) > _IN_MEMORY:
            with suppress(OSError):  # without room there, they stay here
                if self._file is None:
                    self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
                    weakref.finalize(self, self._file.close)
                self._file.seek(self._spilled)
                count = self._file.write(self._newest)
                self._spilled += count
                del self._newest[:count]

    def parts(self, start: int) -> Iterator[bytes]:
        if self._file:
            for place in range(start, self._spilled, _IN_MEMORY):
                self._file.seek(place)
                yield self._file.read(min(_IN_MEMORY, self._spilled - place))
        yield bytes(self._newest[max(0, start - self._spilled) :])


class _GrowingFile:
    """A body that only grows, then a short tail that closes the document.

    Replacing the file after each test would cost quadratic time, and doing it less often would lose results
    to a kill. So one write puts the new part of the body, and a new tail, over the old tail.
    """

    def __init__(self, path: Path, head: bytes, recognise: Recogniser) -> None:
        require_own(path, recognise)  # so that neither file is written if one cannot be
        self._path, self._recognise = path, recognise
        self._body = _Body(head)
        self._written = 0
        self._tail = b""
        self._identity: os.stat_result | None = None

    def add(self, data: bytes) -> None:
        self._body.add(data)

    def rewrite(self, tail: bytes) -> None:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        require_own(self._path, self._recognise)
        write_parts_atomically(self._path, chain(self._body.parts(0), [tail]))
        self._written, self._tail, self._identity = len(self._body), tail, self._path.stat()

    def update(self, tail: bytes) -> None:
        if not self._is_as_left():
            self.rewrite(tail)
            return
        fresh = b"".join(self._body.parts(self._written))
        tail = tail.ljust(len(self._tail) - len(fresh))  # covers the old one, so nothing need be truncated
        with self._path.open("r+b", buffering=0) as file:
            file.seek(self._written)
            if file.write(fresh + tail) < len(fresh) + len(tail):
                file.seek(self._written)
                file.write(self._tail)
                file.truncate()
                raise OSError(f"no room for {self._path}")
        self._written, self._tail = len(self._body), tail

    def _is_as_left(self) -> bool:
        """A test may have emptied the folder, or another run taken it."""
        try:
            now = self._path.stat()
        except FileNotFoundError:
            return False
        is_same = self._identity is not None and os.path.samestat(now, self._identity)
        return is_same and now.st_size == self._written + len(self._tail)


def _json_lines(results: Sequence[bytes], before: int) -> bytes:
    return b"".join((b",\n" if index else b"\n") + each for index, each in enumerate(results, before))


def _page_line(kind: bytes, value: bytes) -> bytes:
    return b'{"%s":%s}\n' % (kind, value)


def _page_head() -> bytes:
    """The page up to its data. The policy allows its own style and script, and nothing else."""
    style, script = (
        _asset("page.css"),
        "".join(map(_asset, ("elements.js", "plots.js", "trends.js", "detail.js", "address.js", "page.js"))),
    )
    page = Template(_asset("page.html"))
    return page.substitute(
        style=style, script=script, style_hash=_hash(style), script_hash=_hash(script)
    ).encode()


def _asset(name: str) -> str:
    return resources.files(__package__).joinpath(name).read_text(encoding="utf-8")


def _hash(text: str) -> str:
    return "sha256-" + base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()
