"""JSON that every parser takes. The plugin loads this file: no heavy imports."""

import json
import math
from collections.abc import Mapping
from typing import Any

from .text import encodable


def dumps(value: object, **layout: Any) -> str:
    """ASCII. JSON has no infinity and no NaN, so they become "inf", "-inf" and "nan"."""
    return json.dumps(_strict(value), allow_nan=False, **layout)


def _strict(value: object) -> object:
    if isinstance(value, str):
        return encodable(value)
    if isinstance(value, float):
        return value if math.isfinite(value) else str(float(value))
    if isinstance(value, Mapping):
        return {_strict(key): _strict(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_strict(each) for each in value]
    return _strict(value.item()) if hasattr(value, "item") else value  # one of NumPy's scalars
