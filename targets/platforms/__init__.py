"""The platforms that a target or a lab file can name."""

from dataclasses import dataclass

from ..ethosu.npu import NPUS, Npu


@dataclass(frozen=True)
class Platform:
    name: str
    system: str
    npu: Npu | None = None
    engines: tuple[str, ...] = ()

    def is_like(self, other: "Platform") -> bool:
        """corstone-300 and corstone-300-u55-128 are two names of one platform."""
        return (self.system, self.npu) == (other.system, other.npu)


def _corstone(system: str, default: Npu, families: tuple[str, ...], *engines: str) -> list[Platform]:
    others = {f"{system}-{npu.family}-{npu.macs}": npu for npu in NPUS if npu.family in families}
    return [Platform(name, system, npu, engines) for name, npu in {system: default, **others}.items()]


PLATFORMS = {
    platform.name: platform
    for platform in (
        Platform("tosa-int", "tosa-int"),
        Platform("tosa-fp", "tosa-fp"),
        *_corstone("corstone-300", Npu("u55", 128), ("u55", "u65"), "board", "fvp", "qemu", "model"),
        *_corstone("corstone-320", Npu("u85", 256), ("u85",), "board", "fvp"),
        Platform("gpu", "gpu", engines=("vulkan", "cuda", "onnxruntime")),
    )
}
