"""Vela's file for a segment, as it ships."""

import hashlib
from importlib.metadata import version

from hilt.passes.base.program import Segment
from hilt.passes.frontends.tflite.ports import with_ports

from ...engine import Artifact
from ..compiled import Compiled
from ..footprint import SRAM, footprint_of
from .settings import VelaSettings


def artifact_of(segment: Segment, compiled: Compiled, settings: VelaSettings) -> Artifact:
    """From TOSA, Vela gives ports no scales and the names of inner tensors. All else is as it wrote it."""
    data = with_ports(compiled.file, segment.inputs, segment.outputs)
    compiler = {
        "name": "ethos-u-vela",
        "version": version("ethos-u-vela"),
        "flags": compiled.flags,
        "config_sha256": [_sha256(text.encode(errors="replace")) for text in settings.configs],
        "npu": compiled.npu.name,
        "memory_mode": compiled.memory_mode,
        "arena_bytes": compiled.arena_size,
        "fast_arena_bytes": compiled.fast_arena_size,
        **compiled.metrics,
        "payload_sha256": _sha256(compiled.payload),
        "constants_sha256": _sha256(compiled.constants),
    }
    # The file says neither. Any mode places it as one of Arm's three does, so it needs no configuration file.
    options: dict[str, object] = {"compiler_flags": [f"--memory-mode={compiled.memory_mode}"]}
    if size := settings.sram_bytes:
        # An engine with firmware refuses more than the platform has, so that is asked for only if it is used.
        needs_more = footprint_of(compiled).used(SRAM) > settings.platform_sram_bytes
        options["sram_bytes"] = size if needs_more else min(size, settings.platform_sram_bytes)
    return Artifact(data, "_vela.tflite", compiler, options, compiled.on_cpu, compiled.metrics)


def _sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
