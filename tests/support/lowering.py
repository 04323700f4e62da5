"""A model's segment for some capabilities, without a target."""

from dataclasses import dataclass

from hilt.harness.options import for_passes, with_defaults
from hilt.passes.base.program import Segment
from hilt.passes.frontends.inputs import conform_inputs
from hilt.passes.frontends.load import load
from hilt.passes.frontends.source import GraphSource, ProgramSource
from hilt.passes.lowering import Lowering


@dataclass(frozen=True)
class Lowered:
    segment: Segment
    inputs: list
    lowering: Lowering | None = None

    def device_inputs(self):
        return [port.to_device(self.inputs[port.position]) for port in self.segment.inputs]


def prepare(model, inputs, calibration, capabilities, observe=None, **options):
    source = model if isinstance(model, GraphSource | ProgramSource) else load(model)
    arrays = conform_inputs(source, inputs)
    if isinstance(source, ProgramSource):
        return Lowered(source.segment, arrays)
    lowering = Lowering.of(source, arrays, calibration, capabilities, for_passes(with_defaults(options)))
    segment, lowering = lowering.run(observe)
    return Lowered(segment, arrays, lowering)
