"""How much of a check is spent in each of Arm's tools."""

import time
from collections import Counter
from contextlib import contextmanager
from unittest import mock

from tosa_tools.tosa_serializer import TosaSerializerBasicBlock

from hilt.passes.base.worker import _Worker


@contextmanager
def clocking_tools():
    """Yields the seconds by tool. Those in the worker go by the names that errors give them."""
    seconds = Counter()

    def clocked(owner, method, tool_of):
        real = getattr(owner, method)

        def call(*arguments):
            start = time.perf_counter()
            result = real(*arguments)
            seconds[tool_of(*arguments)] += time.perf_counter() - start
            return result

        return mock.patch.object(owner, method, call)

    with (
        clocked(_Worker, "call", lambda worker, call, tool, timeout_s: tool.partition(",")[0]),
        clocked(TosaSerializerBasicBlock, "addTensor", lambda *_: "the TOSA serializer's `addTensor`"),
    ):
        yield seconds
