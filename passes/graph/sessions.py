"""Runs a graph that the passes have left, at the least cost for its size."""

from collections.abc import Callable, Sequence

from ..base.cache.results import Step, cached
from ..base.lru import Lru
from ..base.program import Array
from .host import open_graph

GRAPH_TOOLS = ("numpy", "onnx", "onnx-ir", "onnxruntime", "onnxruntime-gpu", "tosa-tools")

_RUNNING = Step("run a graph", GRAPH_TOOLS)
_WORTH_CACHING = 1 << 16
"""Bytes of a graph. A smaller one mostly runs in less time than its entry takes to write."""

_WORTH_KEEPING = 1 << 20
"""A larger one takes longer to run than to open, and its session holds its weights twice more."""

_sessions = Lru[Callable[[Sequence[Array]], list[Array]]](most_values=4, most_bytes=16 << 20)


def open_early(graph: bytes) -> None:
    """One whose outputs are never cached, and so will need its session."""
    if len(graph) < _WORTH_CACHING:
        _session(graph)


def _session(graph: bytes) -> Callable[[Sequence[Array]], list[Array]]:
    session = _sessions.get(graph) or open_graph(graph, may_loop=False)  # loops have been written out
    if len(graph) < _WORTH_KEEPING:  # for a deployment's next check
        _sessions.put(graph, session, 3 * len(graph))
    return session


def run_lowered(graph: bytes, inputs: Sequence[Array]) -> Sequence[Array]:
    def run() -> list[Array]:
        return _session(graph)(inputs)

    return run() if len(graph) < _WORTH_CACHING else cached(_RUNNING, lambda: (graph, inputs), run)
