"""A process that ends the agent's children if the agent is killed. It reads +GROUP and -GROUP lines."""

import os
import signal
import sys
from contextlib import suppress


def main() -> None:
    groups = set()
    for line in sys.stdin:
        if line.startswith("+"):
            groups.add(int(line[1:]))
        else:
            groups.discard(int(line[1:]))
    for group in groups:
        with suppress(OSError):
            os.killpg(group, signal.SIGKILL)


if __name__ == "__main__":
    main()
