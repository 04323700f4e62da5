"""A program as an Ethos-U driver takes it. Every Ethos-U engine runs this."""

import os
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from hilt.passes.base.errors import Refusal

from .npu import Npu

CONSTANTS, ARENA, FAST_ARENA = 0, 1, 2
"""Region numbers, which are also the indexes of the NPU's base pointers."""

MemoryMode = Literal["Sram_Only", "Shared_Sram", "Dedicated_Sram"]
"""Vela's three ways to spread a program over memories. Any mode of a configuration file is one of them."""

FILL = 0xA5
"""What an arena holds before a run. Zeros, or the last run's bytes, could pass for a result."""


@dataclass(frozen=True)
class Slot:
    """Bytes of the arena that hold one input, output or variable, in row-major order and little-endian."""

    offset: int
    size: int

    @property
    def span(self) -> slice:
        return slice(self.offset, self.offset + self.size)


@dataclass(frozen=True)
class Variable:
    """State, such as an LSTM's: the stream expects to find here what its last run left."""

    slot: Slot
    fill: int
    """The value of each byte before the first run."""


State = dict[Slot, bytes]
"""What the last run left in each variable. Empty before the first."""


@dataclass(frozen=True)
class Compiled:
    npu: Npu
    payload: bytes
    """The command stream in the driver's container."""

    constants: bytes
    arena_size: int
    fast_arena_size: int
    """A stream for shared SRAM leaves this region unused, though older Vela versions declare it."""

    inputs: tuple[Slot | None, ...]
    """One per input port; None if the stream does not read it. Outputs may overwrite inputs."""

    outputs: tuple[Slot, ...]
    """One per output port."""

    aliased_outputs: frozenset[int] = frozenset()
    """Outputs that are just an input's bytes, so that the stream need not write them."""

    variables: tuple[Variable, ...] = ()

    memory_mode: MemoryMode = "Shared_Sram"

    estimated_cycles: int | None = None
    """Vela's estimate. This and the memory figures are unknown for a model that came compiled."""

    sram_bytes: int | None = None
    flash_bytes: int | None = None
    """The payload and the constants."""

    flags: tuple[str, ...] = ()
    """Those that Vela made it with, but for the ones that name files."""

    around_constants: tuple[bytes, bytes] = (b"", b"")
    """What Vela's file has before and after them. They are most of it, and so are held only once."""

    on_cpu: tuple[Refusal, ...] = ()
    """The operators that the file leaves to the CPU."""

    is_in_parts: bool = False
    """Whether the file is more than this one stream. It then only says what the file needs."""

    @cached_property
    def token(self) -> bytes:
        """Names this very object to a worker that has been sent it."""
        return os.urandom(16)

    @property
    def file(self) -> bytes:
        """The TFLite file that Vela wrote."""
        return self.constants.join(self.around_constants)

    @property
    def metrics(self) -> dict[str, float]:
        figures = {
            "estimated_cycles": self.estimated_cycles,
            "sram_bytes": self.sram_bytes,
            "flash_bytes": self.flash_bytes,
        }
        return {name: figure for name, figure in figures.items() if figure is not None}
