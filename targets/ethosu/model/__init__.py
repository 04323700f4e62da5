"""A functional model of the Ethos-U55 and U65. It executes command streams and knows nothing of graphs.

Vela's weight decoder ends the process on damaged weights, so run streams in the worker process.
"""

from .memory import Memory
from .registers import Fault
from .stream import CommandStream, run_stream

__all__ = ["CommandStream", "Fault", "Memory", "run_stream"]
