"""What a target can run. Targets declare it; passes decompose or refuse the rest."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Capabilities:
    target: str
    """The target's name, for messages."""

    profile: Literal["int", "fp"]
    """The TOSA profile. For "int", float models are quantized."""

    missing_ops: frozenset[str] = frozenset()
    """TOSA operators of that profile that the target lacks, such as "GATHER"."""
