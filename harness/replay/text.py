"""Text that is safe as a file name or on a terminal. The plugin loads this file: no heavy imports."""

import re

_MAX_NAME = 100


def file_stem(text: str) -> str:
    """Only letters, digits, "_", "." and "-", the last two not at its ends."""
    return re.sub(r"[^A-Za-z0-9_.]+", "-", text)[:_MAX_NAME].strip("-.") or "failure"


def printable(text: str) -> str:
    """With all that a terminal would obey written as an escape, except for new lines and tabs."""
    return "".join(
        each if each.isprintable() or each in "\n\t" else ascii(each)[1:-1]
        for each in text.replace("\r\n", "\n")
    )
