"""The baseline file: TOML, with a table for each engine and a line for each check."""

import json
import math
import os
import re
import time
import tomllib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from hilt.passes.base.atomic import write_atomically
from hilt.passes.base.errors import ConfigError

from .comments import Comments, comments_in
from .figures import NAMES, REAL, SCORES, Figures

VERSION = 1
MAX_BYTES = 64 << 20
LOCK_SECONDS = 60.0

Baseline = dict[str, dict[str, list[Figures]]]
"""By engine and then by test, the figures of each of the test's checks."""

_MARK = "# Figures that hilt holds tests to."
_HEADER = f"{_MARK} --hilt-update-baseline rewrites them."
_CONFLICT = re.compile(r"^(<{7}|>{7})", re.MULTILINE)
_REPAIR = "check the path, correct the file, or restore it from version control"


def read(path: Path, *, may_be_missing: bool = False) -> Baseline:
    text = _read_text(path, may_be_missing)
    return {} if text is None else _parsed(text, path)


def _read_text(path: Path, may_be_missing: bool) -> str | None:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise ConfigError(f"the baseline {path} is larger than {MAX_BYTES:,} bytes; split the suite")
        return path.read_text(encoding="utf-8-sig")
    except FileNotFoundError:
        if may_be_missing:
            return None
        raise ConfigError(
            f"the baseline {path} does not exist; check the path, or make it with --hilt-update-baseline"
        ) from None
    except OSError as error:
        raise ConfigError(f"cannot read the baseline {path}: {error.strerror}; check the path") from None
    except UnicodeDecodeError:
        raise ConfigError(f"the baseline {path} is not UTF-8 text; save it as UTF-8") from None


def _parsed(text: str, path: Path) -> Baseline:
    if conflict := _CONFLICT.search(text):
        line = text.count("\n", 0, conflict.start()) + 1
        raise ConfigError(
            f"the baseline {path} has a merge conflict at line {line}; "
            "keep either side, then run with --hilt-update-baseline"
        )
    try:
        return _validated(tomllib.loads(text), path)
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"{path} is not a valid baseline: {error}; {_REPAIR}") from None


def render(baseline: Baseline, comments: Comments | None = None) -> str:
    """A comment goes above what it is about, or at the end if that is gone."""
    left = {
        place: [each for each in lines if not each.startswith(_MARK)]
        for place, lines in (comments or {}).items()
    }
    lines = [_HEADER, *left.pop(("version",), []), f"version = {VERSION}"]
    for engine, tests in sorted(baseline.items()):
        lines += ["", *left.pop((engine,), []), f"[{_quoted(engine)}]"] if tests else []
        for test, checks in sorted(tests.items()):
            lines += [*left.pop((engine, test), []), f"{_quoted(test)} = {_array(checks)}"]
    rest = [line for each in left.values() for line in each]
    return "\n".join([*lines, *([""] if rest else []), *rest, ""])


def update(path: Path, change: Callable[[Baseline], Baseline]) -> tuple[Baseline, Baseline]:
    """Apply `change` to the file as it is now, which another run may have updated. Gives before and after."""
    path = path.resolve()  # a link stays a link
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with _locked(path.parent):
            before, comments = _read_for_update(path)
            if (after := change(before)) != before:
                write_atomically(path, render(after, comments).encode())
    except OSError as error:
        raise ConfigError(f"cannot write the baseline {path}: {error.strerror}") from None
    return before, after


def _read_for_update(path: Path) -> tuple[Baseline, Comments]:
    """Another tool's TOML may also have `version = 1`, and beside it nothing that a baseline forbids."""
    if (text := _read_text(path, may_be_missing=True)) is None:
        return {}, {}
    baseline = _parsed(text, path)
    has_figures = any(any(checks) for tests in baseline.values() for checks in tests.values())
    if not (has_figures or text.startswith(_MARK) or "".join(text.split()) == f"version={VERSION}"):
        raise ConfigError(f"{path} holds no figures and hilt did not write it; name another file")
    return baseline, comments_in(text)


def require_writable(path: Path) -> None:
    _read_for_update(path)
    folder = next(parent for parent in path.resolve().parents if parent.exists())
    if not os.access(folder, os.W_OK):
        raise ConfigError(f"cannot update the baseline {path}: {folder} is read-only; name another file")


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """The file itself is replaced, and a lock file would litter the checkout, so the folder has the lock."""
    import fcntl  # which Windows lacks, where the plugin must still load

    descriptor, deadline = os.open(folder, os.O_RDONLY), time.monotonic() + LOCK_SECONDS
    try:
        while True:
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                if time.monotonic() > deadline:
                    raise ConfigError(
                        f"another process has kept {folder} locked for {LOCK_SECONDS:g} s; "
                        "update the baseline when it has ended"
                    ) from None
                time.sleep(0.02)
        yield
    finally:
        os.close(descriptor)


def _validated(table: dict[str, Any], path: Path) -> Baseline:
    version = table.pop("version", None)
    if type(version) is int and version > VERSION:
        raise ConfigError(
            f"the baseline {path} has version {version}, and this hilt reads version {VERSION}; upgrade hilt"
        )
    if type(version) is not int or version != VERSION:
        raise ValueError(f"it must begin with `version = {VERSION}`")
    for engine, tests in table.items():
        if not isinstance(tests, dict):
            raise ValueError(f'{engine} must be a table such as ["corstone-300:model"]')
        for test, checks in tests.items():
            if not isinstance(checks, list) or not all(isinstance(check, dict) for check in checks):
                raise ValueError(f"{test} under {engine} must be a list such as [{{ sqnr_db = 40.0 }}]")
            for name, value in (figure for check in checks for figure in check.items()):
                if problem := _problem(name, value):
                    raise ValueError(f"{name} of {test} under {engine} {problem}")
    return table


def _problem(name: str, value: Any) -> str | None:
    if name not in NAMES:
        return f"is none of {', '.join(NAMES)}"
    is_count = type(value) is int and 0 <= value < 1 << 64
    if name not in REAL:
        return None if is_count else f"must be a whole number, 0 or more, not {value!r}"
    if name in SCORES:
        is_finite = is_count or (type(value) is float and math.isfinite(value))
        return None if is_finite else f"must be a number such as 0.73, not {value!r}"
    is_number = is_count or (type(value) is float and not math.isnan(value))
    return None if is_number else f"must be a number such as 40.0, not {value!r}"


def _array(checks: Sequence[Figures]) -> str:
    pairs = [", ".join(f"{name} = {check[name]}" for name in NAMES if name in check) for check in checks]
    tables = [f"{{ {each} }}" if each else "{}" for each in pairs]
    return f"[{tables[0]}]" if len(tables) == 1 else "".join(["[\n", *(f"  {t},\n" for t in tables), "]"])


def _quoted(text: str) -> str:
    """TOML's escapes are JSON's, but it also forbids a raw DEL."""
    return json.dumps(text, ensure_ascii=False).replace("\x7f", "\\u007f")
