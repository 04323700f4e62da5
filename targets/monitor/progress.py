"""A progress bar for work that takes long enough to look like a hang."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TextIO

from tqdm import tqdm

_DELAY_S = 2


@contextmanager
def progress_bar(description: str, total: int | None, unit: str = "B") -> Iterator[Callable[[int], object]]:
    """Gives the function that takes each step's size."""
    with ExitStack() as stack:
        terminal = _terminal(stack)
        if terminal is None:
            yield lambda _: None
            return
        bar = tqdm(
            desc=description,
            total=total,
            unit=unit,
            unit_scale=unit == "B",
            file=terminal,
            delay=_DELAY_S,
            leave=False,
            dynamic_ncols=True,
        )
        yield stack.enter_context(bar).update


def _terminal(stack: ExitStack) -> TextIO | None:
    if "PYTEST_XDIST_WORKER" in os.environ:  # The workers' bars would overwrite each other.
        return None
    if sys.stderr.isatty():
        return sys.stderr
    if "PYTEST_CURRENT_TEST" in os.environ and os.name == "posix":
        # pytest captures stderr, but the process still has its terminal.
        with suppress(OSError):
            terminal = stack.enter_context(Path("/dev/tty").open("w"))  # noqa: SIM115
            if os.tcgetpgrp(terminal.fileno()) == os.getpgrp():
                return terminal
    return None
