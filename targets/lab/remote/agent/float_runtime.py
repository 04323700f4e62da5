"""Keeps float programs loaded on PyTorch or ONNX Runtime, and runs them."""

from __future__ import annotations

import importlib
import os
import sys
from collections.abc import Mapping, Sequence
from typing import Any

from .runtime_failure import Failure

# Or ONNX Runtime reports on each model to Microsoft. It reads this when it is imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

_KEPT_PROGRAMS = 8

_loaded: dict[str, Any] = {}
"""By digest, the most recently used last. Each set of settings has a process of its own."""


def run(
    settings: Mapping[str, Any], digest: str, path: str | None, inputs: Sequence[Mapping[str, Any]]
) -> dict[str, Any] | None:
    """None asks for the call again with `path`, the program's file."""
    try:
        _require(settings["runtime"])
        numpy = _require("numpy")
        arrays = [numpy.frombuffer(x["data"], x["dtype"]).reshape(x["shape"]) for x in inputs]
        program = _loaded.pop(digest, None)
        if program is None:
            if path is None:
                return None
            while len(_loaded) >= _KEPT_PROGRAMS:
                del _loaded[next(iter(_loaded))]
            program = _load(path, settings)
            program.run(arrays)  # the first run chooses kernels and allocates, so it is not the timed one
        _loaded[digest] = program
        outputs, seconds = program.run(arrays)
    except Failure as failure:
        return {"blame": failure.blame, "message": str(failure)}
    return {
        "outputs": [{"dtype": y.dtype.str, "shape": list(y.shape), "data": y.tobytes()} for y in outputs],
        "device": program.device_name,
        "latency_ms": 1000 * seconds,
    }


def _load(path: str, settings: Mapping[str, Any]) -> Any:
    if settings["runtime"] == "torch":
        from .cuda_interpreter import Interpreter

        return Interpreter(path, settings)
    from .onnx_session import Session

    return Session(path, settings)


def _require(package: str) -> Any:
    try:
        return importlib.import_module(package)
    except (ImportError, OSError) as error:
        raise Failure(
            "device",
            f"{sys.executable} cannot import the package {package} ({error}); install it there, "
            "or point the lab key `python` at an interpreter that has it",
        ) from None
