"""A whole file on hilt's Ethos-U model, with its other operators on the host: a runner's second opinion."""

from collections.abc import Sequence

from hilt.passes.base.program import Array, Segment

from ..engine import Execution
from ..ethosu.model_engine import ModelEngine
from ..files import parts_of
from ..formats import format_of


class FileOnModel(ModelEngine):
    """As on a runner, the host's share of the state starts anew in each run."""

    def run(self, segment: Segment, inputs: Sequence[Array]) -> Execution:
        if (program := parts_of(segment, self)) is None:
            return super().run(segment, inputs)
        tensors = dict(enumerate([*inputs, *program.first_state]))
        for part in program.segments:
            arrays: Sequence[Array] = [tensors[number] for number in part.reads]
            if part.on_device:
                stored = [port.to_device(arrays[port.position]).reshape(port.shape) for port in part.inputs]
                pairs = zip(part.outputs, super().run(part, stored).outputs, strict=True)
                arrays = [port.from_device(array) for port, array in pairs]
            else:
                arrays = format_of(part).run_on_host(part, arrays)
            tensors.update(zip(part.writes, arrays, strict=True))
        ends = zip(segment.outputs, program.output_tensors, strict=True)
        return Execution([tensors[number].reshape(port.shape) for port, number in ends])
