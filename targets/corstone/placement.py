"""Where a compiled program goes in a Corstone's memory, and through which ports the NPU reaches it."""

from dataclasses import dataclass

from hilt.passes.errors import Refusal, UnsupportedModel

from ..ethosu.compiled import Compiled
from ..ethosu.payload import parse_payload
from .monitor import NpuJob
from .systems import Bank, System

# The NPU asks for 16 bytes, and a data cache would ask for 32.
_ALIGNMENT = 64


@dataclass(frozen=True)
class _Mode:
    """For the constants, the arena and the fast arena: whether each is in SRAM, and its port selector."""

    in_sram: tuple[bool, bool, bool]
    selectors: tuple[int, int, int]
    stream_selector: int


# Selectors 0 and 1 are the SRAM port, and 2 and 3 the external one. Where a mode has no fast arena, it is
# given room in DDR all the same, since a model that came compiled may have been compiled for another mode.
_MODES = {
    "Sram_Only": _Mode((True, True, False), (1, 0, 2), 1),
    "Shared_Sram": _Mode((False, True, False), (3, 0, 2), 2),
    "Dedicated_Sram": _Mode((False, False, True), (3, 2, 1), 2),
}


@dataclass(frozen=True)
class Placement:
    image: bytes
    """The command stream and the constants, which no run changes."""

    image_address: int
    arena_address: int
    job: NpuJob


def place(compiled: Compiled, memory_mode: str, system: System, target: str) -> Placement:
    mode = next(mode for name, mode in _MODES.items() if memory_mode.startswith(name))
    stream = parse_payload(compiled.payload).stream
    image = stream.ljust(_aligned(len(stream)), b"\0") + compiled.constants
    sizes = {"program": len(image), "arena": compiled.arena_size, "fast arena": compiled.fast_arena_size}

    contents: dict[Bank, dict[str, int]] = {system.sram: {}, system.ddr: {}}
    addresses = []
    for (part, size), in_sram in zip(sizes.items(), mode.in_sram, strict=True):
        bank = system.sram if in_sram else system.ddr
        addresses.append(bank.base + sum(map(_aligned, contents[bank].values())))
        contents[bank][part] = size
    for bank, parts in contents.items():
        _require_room(bank, parts, memory_mode, target)

    image_address, arena_address, fast_arena_address = addresses
    job = NpuJob(
        stream_address=image_address,
        stream_size=len(stream),
        qconfig=mode.stream_selector,
        regioncfg=sum(selector << 2 * region for region, selector in enumerate(mode.selectors)),
        bases=(image_address + _aligned(len(stream)), arena_address, fast_arena_address),
    )
    return Placement(image, image_address, arena_address, job)


def _aligned(size: int) -> int:
    return size + -size % _ALIGNMENT


def _require_room(bank: Bank, parts: dict[str, int], memory_mode: str, target: str) -> None:
    needed = sum(map(_aligned, parts.values()))
    if needed > bank.size:
        listed = ", ".join(f"{part} {size:,}" for part, size in parts.items() if size)
        reason = (
            f"in memory mode {memory_mode} it needs {needed:,} bytes of {bank.name} ({listed}), "
            f"and the system has {bank.size:,}"
        )
        cure = "Use a smaller model or input, or set another `memory_mode` in the lab file."
        raise UnsupportedModel(target, [Refusal("memory", "the whole model", reason)], cure)
