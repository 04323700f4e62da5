"""Adds `--target=acme`: an imaginary card that runs integer TOSA."""

from collections.abc import Sequence

from hilt.targets import Array, Capabilities, Engine, Execution, Platform, Segment, SharedEntry, run_tosa

PLATFORM = Platform("acme", engines={"card": "hilt_acme:Card"})


class CardEntry(SharedEntry):
    """A card's keys in a lab file."""

    slot: int = 0

    @property
    def lease_name(self) -> str:
        return f"acme-{self.slot}"


class Card(Engine):
    lab_keys = CardEntry
    description = "the TOSA reference model in the place of an Acme card"
    capabilities = Capabilities("acme", "int", missing_ops=frozenset({"ARGMAX", "GATHER"}))

    def run(self, segment: Segment, inputs: Sequence[Array]) -> Execution:
        slot = self.spec.keys(CardEntry).slot
        outputs = run_tosa(segment, inputs)  # a real engine hands `segment.data` to its SDK here
        return Execution(outputs, metrics={"flash_bytes": len(segment.data)}, device=f"slot {slot}")
