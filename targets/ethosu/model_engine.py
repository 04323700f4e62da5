"""The engine that runs Vela's command stream on our functional model of the NPU."""

from collections.abc import Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING

import numpy as np

from hilt.passes.base.errors import ToolError
from hilt.passes.base.program import Array, Segment
from hilt.passes.base.worker import run_isolated

from ..engine import Execution, require_inputs
from ..formats import format_of
from .compiled import Compiled, State
from .engine import EthosUEngine

if TYPE_CHECKING:
    from .loaded import Results


class ModelEngine(EthosUEngine):
    lab_keys = "hilt.targets.ethosu.keys:ModelEntry"
    runs_npu_model = runs_in_worker = True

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
    run = partial(
        run_isolated, _execute, compiled.token, tool="the Ethos-U model, or Vela's weight decoder in it,"
    )
    answer = run(None, data, state) or run(compiled, data, state)
    assert answer is not None
    results, left = answer
    state.update(left)

    outputs, unwritten = [], {}
    for index, (port, (values, written)) in enumerate(zip(segment.outputs, results, strict=True)):
        outputs.append(np.frombuffer(values, port.device_dtype).reshape(port.shape))
        if index not in compiled.aliased_outputs and written is not None:
            whole = written.reshape(-1, port.device_dtype.itemsize).all(axis=1)
            unwritten[index] = int(np.count_nonzero(~whole))
    return Execution(outputs, compiled.metrics, unwritten)


def _execute(token: bytes, compiled: Compiled | None, inputs: list[bytes], state: State) -> "Results | None":
    from .loaded import run_loaded  # which only the worker needs

    return run_loaded(token, compiled, inputs, state)
