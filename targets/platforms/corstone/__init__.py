"""Corstone-300 and Corstone-320, with each of their NPUs. The plugin loads this file: no heavy imports."""

from hilt.targets.ethosu.npu import NPUS, Npu
from hilt.targets.ethosu.platform import EthosUPlatform

from .systems import CORSTONE_300, CORSTONE_320_FVP, subsystem_with

_ENGINES = {
    "board": f"{__name__}.board.engine:BoardEngine",
    "fvp": f"{__name__}.fvp.engine:FvpEngine",
    "qemu": f"{__name__}.qemu.engine:QemuEngine",
    "model": "hilt.targets.ethosu.model_engine:ModelEngine",
}


class _Corstone(EthosUPlatform):
    def is_installed(self, engine: str) -> bool:
        from .fvp.install import installed_fvp

        return engine != "fvp" or installed_fvp(self.npu) is not None


def _platforms(name: str, usual: Npu, sram_bytes: int, ddr_bytes: int, *engines: str) -> list[EthosUPlatform]:
    npus = {f"{name}-{npu.family}-{npu.macs}": npu for npu in NPUS if subsystem_with(npu).platform == name}
    return [
        _Corstone(
            each,
            {engine: _ENGINES[engine] for engine in engines},
            defaults=tuple(engine for engine in ("fvp", "model") if engine in engines),
            same_as=name if npu == usual else "",
            npu=npu,
            sram_bytes=sram_bytes,
            ddr_bytes=ddr_bytes,
        )
        for each, npu in {name: usual, **npus}.items()
    ]


_SRAM_300 = CORSTONE_300.sram.size
_DDR_300 = CORSTONE_300.ddr.size - _SRAM_300  # QEMU's SRAM is a part of its DDR
_SRAM_320, _DDR_320 = CORSTONE_320_FVP.sram.size, CORSTONE_320_FVP.ddr.size

PLATFORMS = [
    *_platforms("corstone-300", Npu("u55", 128), _SRAM_300, _DDR_300, *_ENGINES),
    *_platforms("corstone-320", Npu("u85", 256), _SRAM_320, _DDR_320, "board", "fvp", "model"),
]
