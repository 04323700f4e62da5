"""Values as strict JSON that is safe inside a page."""

import json
import math
import re
from collections.abc import Mapping

_MAX_CHARACTERS = 20_000
_COLOUR_CODE = re.compile(r"\x1b\[[0-9;]*m")


def encode(value: object) -> bytes:
    """One line of ASCII with no "<", so that no text can end the script element that holds it."""
    return json.dumps(_strict(value), separators=(",", ":"), allow_nan=False).replace("<", r"\u003c").encode()


def excerpt(text: str) -> str:
    """Both ends of a long message or log, without a terminal's colours."""
    if (excess := len(text) - _MAX_CHARACTERS) > 0:
        half = _MAX_CHARACTERS // 2
        text = f"{text[:half]}\n[{excess} characters left out]\n{text[-half:]}"
    return _COLOUR_CODE.sub("", text)


def _strict(value: object) -> object:
    if isinstance(value, str):
        return value.encode(errors="backslashreplace").decode()  # many parsers refuse a lone surrogate
    if isinstance(value, float):
        return value if math.isfinite(value) else str(float(value))
    if isinstance(value, Mapping):
        return {_strict(key): _strict(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_strict(each) for each in value]
    return value
