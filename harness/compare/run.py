"""What a check has run, and how close its outputs are."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from hilt.passes.base.capabilities import Precision
from hilt.passes.base.program import Array, Port
from hilt.targets.engine import Execution

from . import differences

EXPECTED, NPU_MODEL = "the expected outputs", "hilt's Ethos-U model"


@dataclass(frozen=True)
class Expected:
    """One array per output port, and who computed them."""

    name: str
    outputs: Sequence[Array]
    caveat: str | None = None


@dataclass(frozen=True)
class Sizes:
    """What says how large an error in one output is. Each array has an entry for each of its values."""

    parts: Array | None = None
    """The number of the part that the graph has joined it from; negative for a softmax's."""

    calibrated_range: Array | None = None
    """The width of its part's range over the calibration samples."""

    rounding: Array | None = None
    device_rounding: Array | None = None
    """How far noise in the model's results moves it: that of the model's own types, and of the device's."""


@dataclass(frozen=True)
class Evidence:
    """All that a check has run."""

    engine: str
    ports: Sequence[Port]
    device: Sequence[Array]
    """In the ports' device types, as is the reference."""

    reference: Expected | None
    """None where the engine is itself the reference."""

    source: Expected | None
    """In the source's types. None for a model that is deployed as it is."""

    allowed_steps: int = 0
    """The default for quantized outputs."""

    quantized: bool = False
    """Whether the target's profile is the integer one."""

    after_quantization: frozenset[int] = frozenset()
    """The positions of the outputs that the host has computed from quantized values."""

    precision: Precision = "fp32"

    is_segment: bool = False
    """Whether this is one part of a model that is split between the device and the host."""

    given: Expected | None = None
    """Outputs that the user expects: real numbers, or integers in the device's types."""

    unwritten: Mapping[int, int] = field(default_factory=dict)
    """By output index, how many values the device never wrote."""

    sizes: Mapping[int, Sizes] = field(default_factory=dict)
    """By output index, for all outputs or for none."""

    silicon: Expected | None = None
    """From hilt's model of the NPU on the same command stream, where the reference is missing or inexact."""

    float_graph: Expected | None = None
    """From the graph after the float passes, where the device's coarser numbers could hide a wrong pass."""

    quantized_graph: Expected | None = None
    """From the graph that the program was emitted from, if a layer differs. The caveat says which."""

    in_float64: Expected | None = None
    at_near_ties: Expected | None = None
    """Other right answers than the source's: its own in float64, and with the device's side of near ties."""

    @property
    def compared_with(self) -> tuple[str, ...]:
        compared = (self.reference, self.silicon, self.in_float64, self.source, self.given)
        return tuple(each.name for each in compared if each)

    @property
    def deployed(self) -> Sequence[Array]:
        """The program's outputs on a sound device."""
        return self.reference.outputs if self.reference else self.device

    def sizes_of(self, index: int) -> Sizes:
        return self.sizes.get(index, Sizes())

    def with_sizes(self, **arrays: Sequence[Array | None]) -> "Evidence":
        """Each keyword is a field of `Sizes`, with an array for each output, or None if that cannot fit."""
        sizes = {}
        for index, port in enumerate(self.ports):
            own = {name: each[index] for name, each in arrays.items()}
            fitting = {name: a if a is None or a.shape == port.shape else None for name, a in own.items()}
            sizes[index] = replace(self.sizes_of(index), **fitting)
        return replace(self, sizes=sizes)

    def for_ports(self, ports: Sequence[Port]) -> "Evidence":
        """The same engine and limits, for the outputs of another program. It expects nothing of them yet."""
        kept = self.allowed_steps, self.quantized, self.after_quantization, self.precision, self.is_segment
        return Evidence(self.engine, ports, (), None, None, *kept)

    def with_execution(self, execution: Execution) -> "Evidence":
        """The same expectations, for another run of the device."""
        unwritten = dict(execution.unwritten)
        for index in execution.unchanged:
            if self.reference and (execution.outputs[index] != self.reference.outputs[index]).any():
                unwritten.setdefault(index, execution.outputs[index].size)
        return replace(self, device=execution.outputs, unwritten=unwritten)


@dataclass(frozen=True)
class Agreement:
    max_steps: int
    sqnr_db: float


def measure(evidence: Evidence) -> Agreement:
    exact = evidence.reference or evidence.given
    truth = evidence.source or exact
    assert truth is not None, "a check needs something to compare with"
    pairs = zip(evidence.device, exact.outputs if exact else (), strict=False)
    steps = [differences.steps_between(a, b).max(initial=0) for a, b in pairs if b.dtype.kind in "iu"]
    answers = [each.outputs for each in (truth, evidence.in_float64, evidence.at_near_ties) if each]
    ratios = (
        max(lowest_sqnr([port], [stored], [outputs[index]]) for outputs in answers)
        for index, (port, stored) in enumerate(zip(evidence.ports, evidence.device, strict=True))
    )
    return Agreement(int(max(steps, default=0)), min(ratios))


def lowest_sqnr(ports: Sequence[Port], stored: Sequence[Array], truth: Sequence[Array]) -> float:
    return min(
        differences.sqnr_db(real_values(port, actual), real_values(port, expected))
        if actual.shape == expected.shape
        else -np.inf
        for port, actual, expected in zip(ports, stored, truth, strict=True)
    )


def real_values(port: Port, array: Array) -> Array:
    """The values that an array stands for, whether it is in the device's type or the source's."""
    if port.quantization:
        return port.quantization.dequantize(array) if array.dtype.kind in "iu" else array
    return array.astype(port.dtype, copy=False)
