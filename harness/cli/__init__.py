"""The `hilt` command. Heavy modules import late, so that `--help` and `doctor` work without them."""

import sys
import traceback
from collections.abc import Sequence

from hilt.passes.errors import HiltError

from ..text import printable
from .parser import make_parser
from .status import Exit, complain


def main(argv: Sequence[str] | None = None) -> int:
    arguments = make_parser().parse_args(argv)
    try:
        return int(arguments.command(arguments))
    except HiltError as error:
        return complain(error)
    except KeyboardInterrupt:
        print("hilt: interrupted", file=sys.stderr)
        return Exit.INTERRUPTED
    except Exception:  # left to Python, a fault in hilt would exit with a mismatch's status
        print(printable(traceback.format_exc()), end="", file=sys.stderr)
        return Exit.BROKEN
