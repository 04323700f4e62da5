"""A deadline for a run in ONNX Runtime, in which a loop that the data ends may never end."""

import threading
from collections.abc import Mapping, Sequence
from typing import Any

from ..base.lanes import giving_way
from ..base.program import Array

SECONDS = 600
"""As for the tools in the worker process."""


def run_session(session: Any, outputs: Sequence[str | None] | None, feeds: Mapping[Any, Array]) -> list[Any]:
    """`session.run`, which is stopped between two nodes once the time is up."""
    import onnxruntime

    options = onnxruntime.RunOptions()
    timer = threading.Timer(SECONDS, setattr, (options, "terminate", True))
    timer.daemon = True
    try:
        timer.start()
        with giving_way():
            return list(session.run(outputs, feeds, options))
    except Exception:
        if options.terminate:
            raise TimeoutError(f"it did not finish in {SECONDS:g} s") from None
        raise
    finally:
        timer.cancel()
