"""A functional model of the Ethos-U55, U65 and U85. It executes command streams and knows nothing of graphs.

This folder has what the families share. `u55/`, which serves the U65 too, and `u85/` have their operations.
Vela's weight decoder ends the process on damaged weights, so run streams in the worker process.
"""

from .memory import Memory
from .registers import Fault
from .stream import CommandStream, read_commands, run_stream

__all__ = ["CommandStream", "Fault", "Memory", "read_commands", "run_stream"]
