"""The engine that runs Vela's command stream on our functional model of the NPU."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from hilt.passes.base.errors import ToolError
from hilt.passes.base.program import Array, Segment
from hilt.passes.base.worker import run_isolated

from ..engine import Execution, require_inputs
from ..formats import format_of
from .compiled import ARENA, CONSTANTS, FAST_ARENA, FILL, Compiled, State
from .engine import EthosUEngine
from .payload import parse_payload


class ModelEngine(EthosUEngine):
    lab_keys = "hilt.targets.ethosu.keys:ModelEntry"
    runs_npu_model = True

    @cached_property
    def description(self) -> str:  # type: ignore[override]
        return f"Vela's command stream on hilt's functional model of the {self.npu.name}; no FVP or board"

    def run(self, segment: Segment, inputs: Sequence[Array]) -> Execution:
        compiled = self.compile(segment)
        state = self._states.setdefault(segment.identity, {}) if compiled.variables else None
        try:
            return run_compiled(compiled, segment, inputs, state)
        except ToolError as error:
            if format_of(segment).is_compiled:
                error.args = (
                    f"{error}\nThe file came compiled, so its weights or its stream may be damaged.",
                )
            raise


def run_compiled(
    compiled: Compiled, segment: Segment, inputs: Sequence[Array], state: State | None = None
) -> Execution:
    """Run `compiled`, whose inputs and outputs are the ports of `segment`. Success updates `state`."""
    require_inputs(segment, inputs)
    data = [array.tobytes() for array in inputs]
    state = {} if state is None else state
    results, left = run_isolated(
        _execute, compiled, data, state, tool="the Ethos-U model, or Vela's weight decoder in it,"
    )
    state.update(left)

    outputs, unwritten = [], {}
    for index, (port, (values, written)) in enumerate(zip(segment.outputs, results, strict=True)):
        outputs.append(values.view(port.device_dtype).reshape(port.shape))
        if index not in compiled.aliased_outputs and not written.all():
            whole = written.reshape(-1, port.device_dtype.itemsize).all(axis=1)
            unwritten[index] = int(np.count_nonzero(~whole))
    return Execution(outputs, compiled.metrics, unwritten)


def _execute(
    compiled: Compiled, inputs: list[bytes], state: State
) -> tuple[list[tuple[Array, Array]], State]:
    """In the worker: each output's bytes and which of them the stream wrote, and the new state."""
    from .model import Memory, run_stream

    arena = np.full(compiled.arena_size, FILL, np.uint8)
    for variable in compiled.variables:
        kept = state.get(variable.slot)
        arena[variable.slot.span] = variable.fill if kept is None else np.frombuffer(kept, np.uint8)
    for slot, data in zip(compiled.inputs, inputs, strict=True):
        if slot:
            arena[slot.span] = np.frombuffer(data, np.uint8)
    memory = Memory(
        {
            CONSTANTS: np.frombuffer(compiled.constants, np.uint8),
            ARENA: arena,
            FAST_ARENA: np.full(compiled.fast_arena_size, FILL, np.uint8),
        }
    )
    run_stream(parse_payload(compiled.payload).stream, compiled.npu, memory)
    outputs = [(arena[slot.span], memory.written[ARENA][slot.span]) for slot in compiled.outputs]
    return outputs, {variable.slot: arena[variable.slot.span].tobytes() for variable in compiled.variables}
