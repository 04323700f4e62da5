"""What a check has run, and how close its outputs are."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from hilt.passes.capabilities import Precision
from hilt.passes.program import Array, Port
from hilt.targets.engine import Execution

from . import differences


@dataclass(frozen=True)
class Expected:
    """One array per output port, and who computed them."""

    name: str
    outputs: Sequence[Array]
    caveat: str | None = None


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

    @property
    def compared_with(self) -> tuple[str, ...]:
        return tuple(each.name for each in (self.reference, self.source, self.given) if each)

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
    return Agreement(int(max(steps, default=0)), lowest_sqnr(evidence.ports, evidence.device, truth.outputs))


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
