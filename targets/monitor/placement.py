"""Where a compiled program goes in a device's memory, and through which ports the NPU reaches it."""

from dataclasses import dataclass

from ..ethosu.compiled import Compiled
from ..ethosu.footprint import DDR, SRAM, aligned, footprint_of
from ..ethosu.payload import parse_payload
from .monitor import NpuJob
from .system import Banks

# The port of the stream, and those of the constants, the arena and the fast arena. Selectors 0 and 1 are the
# SRAM port, and 2 and 3 the external one.
_SELECTORS = {
    "Sram_Only": (1, (1, 0, 2)),
    "Shared_Sram": (2, (3, 0, 2)),
    "Dedicated_Sram": (2, (3, 2, 1)),
}


@dataclass(frozen=True)
class Placement:
    image: bytes
    """The command stream and the constants, which no run changes."""

    image_address: int
    arena_address: int
    job: NpuJob


def place(compiled: Compiled, banks: Banks, target: str) -> Placement:
    footprint = footprint_of(compiled)
    cure = (
        f"The sizes are those that the firmware reports. Set `sram_bytes = {banks.sram.size}` in the lab "
        "file, so that Vela is told, and a `memory_mode` that suits the board, or use a smaller model."
    )
    footprint.require_room(banks.sram.size, banks.ddr.size, target, cure)
    free, addresses = {SRAM: banks.sram.base, DDR: banks.ddr.base}, []
    for part in footprint.parts:
        addresses.append(free[part.memory])
        free[part.memory] += aligned(part.size)

    image_address, arena_address, fast_arena_address = addresses
    stream = parse_payload(compiled.payload).stream
    stream_selector, selectors = _SELECTORS[compiled.memory_mode]
    job = NpuJob(
        stream_address=image_address,
        stream_size=len(stream),
        qconfig=stream_selector,
        regioncfg=sum(selector << 2 * region for region, selector in enumerate(selectors)),
        bases=(image_address + aligned(len(stream)), arena_address, fast_arena_address),
    )
    image = stream.ljust(aligned(len(stream)), b"\0") + compiled.constants
    return Placement(image, image_address, arena_address, job)
