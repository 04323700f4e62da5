"""Turns a request for "module.function" into its reply."""

from __future__ import annotations

import importlib
import traceback
from typing import Any

from . import wire


def answer(request: dict[str, Any]) -> bytes:
    try:
        module, _, name = request["function"].rpartition(".")
        function = getattr(importlib.import_module(f".{module}", __package__), name)
        return wire.encode({"id": request["id"], "result": function(*request["args"])})
    except BaseException as error:
        number = error.errno if isinstance(error, OSError) else None
        return wire.encode({"id": request["id"], "error": _describe(error), "errno": number})


def _describe(error: BaseException) -> str:
    """Refusals are written for users. Anything else may be a bug, and comes with where it happened."""
    is_refusal = isinstance(error, (RuntimeError, OSError)) or type(error).__module__.startswith(
        str(__package__)
    )
    if is_refusal and str(error):
        return str(error)
    where = "".join(traceback.format_tb(error.__traceback__, limit=-3))
    return f"{type(error).__name__}: {error}\n{where}".rstrip()
