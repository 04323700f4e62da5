"""The engine that runs Vela's command stream on our functional model of the NPU."""

from collections.abc import Sequence
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np

from hilt.passes.program import Array, Program

from ..engine import Engine, Execution
from ..worker import run_isolated
from .capabilities import capabilities_of
from .compiled import ARENA, CONSTANTS, FAST_ARENA, Compiled
from .compiler import KEPT_PROGRAMS, compile_program
from .npu import Npu
from .payload import parse_payload

if TYPE_CHECKING:
    from .model import CommandStream

_FILL = 0xA5
"""What the arenas hold before a run. Zeros would hide reads of memory that nothing wrote."""


class ModelEngine(Engine):
    def __init__(self, name: str, npu: Npu) -> None:
        self.name = name
        self.npu = npu
        self.description = f"Vela's command stream on hilt's functional model of the {npu.name}"
        self.capabilities = capabilities_of(npu, name)

    def run(self, program: Program, inputs: Sequence[Array]) -> Execution:
        return run_compiled(compile_program(program, self.npu, self.name), program, inputs)


def run_compiled(compiled: Compiled, program: Program, inputs: Sequence[Array]) -> Execution:
    """Run `compiled`, whose inputs and outputs are the ports of `program`."""
    for port, array in zip(program.inputs, inputs, strict=True):
        if (array.dtype, array.shape) != (port.device_dtype, port.shape):
            raise ValueError(
                f"input '{port.name}' is {array.dtype}{list(array.shape)}, "
                f"but the program takes {port.device_dtype}{list(port.shape)}"
            )
    data = [array.tobytes() for array in inputs]
    results = run_isolated(
        _execute, compiled, data, tool="the Ethos-U model, or Vela's weight decoder in it,"
    )

    outputs, unwritten = [], {}
    for index, (port, (values, written)) in enumerate(zip(program.outputs, results, strict=True)):
        outputs.append(values.view(port.device_dtype).reshape(port.shape))
        if index not in compiled.aliased_outputs and not written.all():
            whole = written.reshape(-1, port.device_dtype.itemsize).all(axis=1)
            unwritten[index] = int(np.count_nonzero(~whole))
    return Execution(outputs, compiled.metrics, unwritten)


def _execute(compiled: Compiled, inputs: list[bytes]) -> list[tuple[Array, Array]]:
    """In the worker: each output's bytes, and which of them the stream wrote."""
    from .model import Memory

    arena = np.full(compiled.arena_size, _FILL, np.uint8)
    for slot, data in zip(compiled.inputs, inputs, strict=True):
        if slot:
            arena[slot.span] = np.frombuffer(data, np.uint8)
    memory = Memory(
        {
            CONSTANTS: np.frombuffer(compiled.constants, np.uint8),
            ARENA: arena,
            FAST_ARENA: np.full(compiled.fast_arena_size, _FILL, np.uint8),
        }
    )
    _decode(compiled.payload, compiled.npu).run(memory)
    return [(arena[slot.span], memory.written[ARENA][slot.span]) for slot in compiled.outputs]


@lru_cache(KEPT_PROGRAMS)
def _decode(payload: bytes, npu: Npu) -> "CommandStream":
    from .model import CommandStream

    return CommandStream(parse_payload(payload).stream, npu)
