"""A platform with an Ethos-U. The plugin loads this file, so it imports nothing heavy."""

from dataclasses import dataclass

from ..platform import Platform
from .npu import Npu


@dataclass(frozen=True, kw_only=True)
class EthosUPlatform(Platform):
    npu: Npu
    sram_bytes: int
    ddr_bytes: int
    """What a program may use, on every engine alike."""
