"""The Ethos-U configurations. The target registry loads this file, so it imports nothing heavy."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Npu:
    family: str
    """One of "u55", "u65" and "u85"."""

    macs: int
    """Multiply-accumulates per cycle."""

    @property
    def name(self) -> str:
        """Vela's name for it, such as "ethos-u55-128"."""
        return f"ethos-{self.family}-{self.macs}"


NPUS: tuple[Npu, ...] = (
    *(Npu("u55", macs) for macs in (32, 64, 128, 256)),
    *(Npu("u65", macs) for macs in (256, 512)),
    *(Npu("u85", macs) for macs in (128, 256, 512, 1024, 2048)),
)
