"""Values and text in the form that the page holds."""

import re

from .. import strict_json

_MAX_CHARACTERS = 20_000
_COLOUR_CODE = re.compile(r"\x1b\[[0-9;]*m")


def encode(value: object) -> bytes:
    """One line of ASCII with no "<", so that no text can end the script element that holds it."""
    return strict_json.dumps(value, separators=(",", ":")).replace("<", r"\u003c").encode()


def excerpt(text: str) -> str:
    """Both ends of a long message or log, without a terminal's colours."""
    if (excess := len(text) - _MAX_CHARACTERS) > 0:
        half = _MAX_CHARACTERS // 2
        text = f"{text[:half]}\n[{excess} characters left out]\n{text[-half:]}"
    return _COLOUR_CODE.sub("", text)
