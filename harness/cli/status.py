"""The command's exit status, and the one that each error gives."""

import sys
from enum import IntEnum

from hilt.passes.base.errors import ConfigError, HiltError, InputError, UnsupportedModel

from ..errors import Mismatch


class Exit(IntEnum):
    OK = 0
    MISMATCH = 1
    BAD_INPUT = 2
    UNSUPPORTED = 3
    BROKEN = 4
    INTERRUPTED = 130


EXIT_HELP = (
    "exit status: 0 passed, 1 mismatch, 2 bad input or set-up, 3 unsupported model, "
    "4 a device, a tool or hilt broke"
)


def complain(error: HiltError) -> Exit:
    print(f"{type(error).__name__}: {error}", file=sys.stderr)
    if isinstance(error, Mismatch):
        return Exit.MISMATCH
    if isinstance(error, UnsupportedModel):
        return Exit.UNSUPPORTED
    return Exit.BAD_INPUT if isinstance(error, ConfigError | InputError) else Exit.BROKEN
