"""Which memory holds each part of a compiled program, and whether it fits. Every engine goes by this."""

from dataclasses import dataclass

from hilt.passes.base.errors import UnsupportedModel

from ..errors import Shortage
from .compiled import Compiled
from .payload import parse_payload

SRAM, DDR = "SRAM", "DDR"

# The NPU asks for 16 bytes, and a data cache would ask for 32.
_ALIGNMENT = 64

# For the program, the arena and the fast arena. Where a mode has no fast arena, it is given room in DDR all
# the same, since a model that came compiled may have been compiled for another mode.
_MEMORIES = {
    "Sram_Only": (SRAM, SRAM, DDR),
    "Shared_Sram": (DDR, SRAM, DDR),
    "Dedicated_Sram": (DDR, DDR, SRAM),
}
_CURES = {
    SRAM: "Use a smaller model or input, raise `sram_bytes` if your chip has more, or choose another mode "
    "with `memory_mode` in the lab file or --memory-mode in `compiler_flags`.",
    DDR: "Use a smaller model or input.",
}


@dataclass(frozen=True)
class Part:
    name: str
    memory: str
    size: int


@dataclass(frozen=True)
class Footprint:
    memory_mode: str
    parts: tuple[Part, ...]
    """The program, which is the stream and the constants; the arena; the fast arena."""

    def used(self, memory: str) -> int:
        return sum(aligned(part.size) for part in self.parts if part.memory == memory)

    def require_room(self, sram_bytes: int, ddr_bytes: int, target: str, cure: str | None = None) -> None:
        for memory, size in ((SRAM, sram_bytes), (DDR, ddr_bytes)):
            if self.used(memory) > size:
                raise UnsupportedModel(target, [self.refusal(memory, size)], cure or _CURES[memory])

    def refusal(self, memory: str, size: int, note: str = "") -> Shortage:
        """For a system that has only `size` bytes of that memory."""
        held = (part for part in self.parts if part.memory == memory and part.size)
        listed = ", ".join(f"{part.name} {part.size:,}" for part in held)
        reason = (
            f"in memory mode {self.memory_mode} it needs {self.used(memory):,} bytes of {memory} "
            f"({listed}), and the system has {size:,}{note}"
        )
        return Shortage("memory", "the whole model", reason, self.used(memory))


def footprint_of(compiled: Compiled) -> Footprint:
    program = aligned(len(parse_payload(compiled.payload).stream)) + len(compiled.constants)
    sizes = program, compiled.arena_size, compiled.fast_arena_size
    parts = map(Part, ("program", "arena", "fast arena"), _MEMORIES[compiled.memory_mode], sizes)
    return Footprint(compiled.memory_mode, tuple(parts))


def aligned(size: int) -> int:
    return size + -size % _ALIGNMENT
