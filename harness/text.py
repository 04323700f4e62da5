"""Text for messages, file names and terminals. The plugin loads this file: no heavy imports."""

import re
from collections.abc import Iterable, Sequence
from difflib import get_close_matches

from hilt.passes.base.printable import printable as printable

_MAX_NAME = 100


def file_stem(text: str) -> str:
    """Only letters, digits, "_", "." and "-", the last two not at its ends."""
    return re.sub(r"[^A-Za-z0-9_.]+", "-", text)[:_MAX_NAME].strip("-.") or "failure"


def encodable(text: str) -> str:
    """With lone surrogates, which a file name in no encoding leaves, written as escapes."""
    return text.encode(errors="backslashreplace").decode()


def counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count} {noun}s"


def first_few(names: Sequence[str], most: int) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")


def did_you_mean(wrong: str, known: Iterable[str]) -> str:
    """The end of a sentence, or nothing if no name is close."""
    return "".join(f"; did you mean '{each}'?" for each in get_close_matches(wrong, known, n=1))
