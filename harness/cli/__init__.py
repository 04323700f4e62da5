"""The `hilt` command. Heavy modules import late, so that `--help` and `doctor` work without them."""

import sys
import traceback
from collections.abc import Sequence

from hilt.passes.base.errors import HiltError

from ..text import printable
from .parser import make_parser
from .status import Exit, complain
from .terminal import printable_output


def main(argv: Sequence[str] | None = None) -> int:
    parser = make_parser()
    arguments, unknown = parser.parse_known_args(argv)
    if unknown:  # which argparse would print as they are
        parser.error(printable(f"unrecognized arguments: {' '.join(unknown)}"))
    with printable_output():
        try:
            return int(arguments.command(arguments))
        except HiltError as error:
            return complain(error)
        except KeyboardInterrupt:
            print("hilt: interrupted", file=sys.stderr)
            return Exit.INTERRUPTED
        except Exception:  # left to Python, a fault in hilt would exit with a mismatch's status
            traceback.print_exc()
            return Exit.BROKEN
