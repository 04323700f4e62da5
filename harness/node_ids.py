"""A test's id without its target's part. The plugin loads this file: no heavy imports."""

import re
from collections.abc import Iterator


def without_target(test: str, target: str) -> Iterator[str]:
    """Gives test_op[relu] for test_op[tosa-int-relu].

    Another parameter may look like the target, so there is one reading for each place, from the left.
    """
    escaped = target.encode("unicode_escape").decode()  # as pytest writes an id, unless it is told not to
    spelt = f"(?:{re.escape(escaped)}|{re.escape(target)})"
    pattern = re.compile(rf"\[{spelt}\]$|(?<=\[){spelt}-|-{spelt}(?=-.*\]$|\]$)|::{spelt}$")
    for found in pattern.finditer(test, max(test.find("::"), 0)):
        yield test[: found.start()] + test[found.end() :]
