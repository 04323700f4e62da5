"""The programs that the worker keeps on the Ethos-U model, so that a later run sends only its inputs."""

import numpy as np

from hilt.passes.base.lru import Lru
from hilt.passes.base.program import Array

from .compiled import ARENA, CONSTANTS, FAST_ARENA, FILL, Compiled, State
from .model import Memory, run_stream
from .payload import parse_payload

Results = tuple[list[tuple[bytearray, Array | None]], State]
"""Each output's bytes and, unless it is all, which of them the stream wrote. Then the new state."""


class _Loaded:
    def __init__(self, compiled: Compiled) -> None:
        self._compiled, self._stream = compiled, parse_payload(compiled.payload).stream
        arenas = {ARENA: compiled.arena_size, FAST_ARENA: compiled.fast_arena_size}
        regions = {region: np.empty(size, np.uint8) for region, size in arenas.items()}
        self._memory = Memory({CONSTANTS: np.frombuffer(compiled.constants, np.uint8), **regions})
        self.nbytes = len(compiled.constants) + 3 * len(compiled.payload) + 2 * sum(arenas.values())

    def run(self, inputs: list[bytes], state: State) -> Results:
        """Nothing of the last run is left in the arenas."""
        compiled, memory = self._compiled, self._memory
        for region in (ARENA, FAST_ARENA):
            memory.fill(region, FILL)
        arena, written = memory.regions[ARENA], memory.written[ARENA]
        for variable in compiled.variables:
            kept = state.get(variable.slot)
            arena[variable.slot.span] = variable.fill if kept is None else np.frombuffer(kept, np.uint8)
        for slot, data in zip(compiled.inputs, inputs, strict=True):
            if slot:
                arena[slot.span] = np.frombuffer(data, np.uint8)
        run_stream(self._stream, compiled.npu, memory)
        spans = [slot.span for slot in compiled.outputs]
        outputs = [
            (bytearray(arena[span].data), None if written[span].all() else written[span]) for span in spans
        ]
        return outputs, {
            variable.slot: arena[variable.slot.span].tobytes() for variable in compiled.variables
        }


_loaded = Lru[_Loaded](most_values=8, most_bytes=32 << 20)


def run_loaded(token: bytes, compiled: Compiled | None, inputs: list[bytes], state: State) -> Results | None:
    """None if the program of that token is neither here nor given."""
    if loaded := _Loaded(compiled) if compiled else _loaded.get(token):
        _loaded.put(token, loaded, loaded.nbytes)
        return loaded.run(inputs, state)
    return None
