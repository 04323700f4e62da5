"""Text that a terminal shows and does not obey. The plugin loads this file: no heavy imports."""

import re
import unicodedata

_NOT_PLAIN = re.compile(r"[^\n\t -~]")


def printable(text: str) -> str:
    """With control and format characters written as escapes, except for new lines and tabs."""
    return _NOT_PLAIN.sub(_escaped, text.replace("\r\n", "\n"))


def _escaped(found: re.Match[str]) -> str:
    return ascii(found[0])[1:-1] if unicodedata.category(found[0]).startswith("C") else found[0]
