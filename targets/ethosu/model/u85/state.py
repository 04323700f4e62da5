"""What one operation of a U85 leaves for the next."""

from dataclasses import dataclass, field

from hilt.passes.base.program import Array


@dataclass
class State:
    chain: dict[int, Array] = field(default_factory=dict)
    """By buffer, the whole of each output that the operations of this chain have passed on."""

    accumulators: Array | None = None
    """Of the last step of a sum, if it had no output."""

    condition: bool = False
    """Bit 0 of the last output of one value."""

    def clear(self) -> None:
        self.chain, self.accumulators, self.condition = {}, None, False
