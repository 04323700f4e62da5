"""Which of a host's Vulkan devices runs the programs."""

from collections.abc import Sequence
from dataclasses import dataclass

from hilt.targets.errors import DeviceError

FLOAT64 = "shaderFloat64"

_PREFERENCE = ("discrete", "integrated", "virtual", "cpu", "other")
"""The scenario runner's own order."""

_SOFTWARE_DRIVERS = ("llvmpipe", "swiftshader")


@dataclass(frozen=True)
class VulkanDevice:
    name: str
    type: str
    id: str
    driver: str
    lacks: Sequence[str] = ()
    """Features that Arm's shaders use. All but FLOAT64 are needed for any program."""

    @property
    def is_usable(self) -> bool:
        return set(self.lacks) <= {FLOAT64}

    def __str__(self) -> str:
        note = {"cpu": " (software)", "other": " (no GPU)"}.get(self.type, "")
        # What follows llvmpipe's name is its compiler's version, which the driver's repeats.
        name = "llvmpipe" if self.name.startswith("llvmpipe ") else self.name
        return f"{name}{note}, {self.driver}"


def names_software(wanted: str | None) -> bool:
    """Whether a lab file's `device` asks for software. A part of its name, such as LLVM, may mean a GPU."""
    return any(driver in (wanted or "").casefold() for driver in _SOFTWARE_DRIVERS)


def _rank(device: VulkanDevice) -> tuple[bool, bool, bool, int]:
    """Software never stands in for a GPU, whatever that lacks."""
    return (
        device.type in ("cpu", "other"),
        not device.is_usable,
        bool(device.lacks),
        _PREFERENCE.index(device.type),
    )


def choose(
    devices: Sequence[VulkanDevice], wanted: str | None, host: str, allows_software: bool = True
) -> VulkanDevice:
    """The best device with `wanted` in its name."""
    if not devices:
        raise DeviceError(
            f"Vulkan has no device on {host}; install the GPU's Vulkan driver, "
            "or Debian's mesa-vulkan-drivers for a software device"
        )
    matching = [device for device in devices if (wanted or "").casefold() in device.name.casefold()]
    if not matching:
        names = ", ".join(f"'{device.name}'" for device in devices)
        raise DeviceError(
            f"Vulkan has no device named '{wanted}' on {host}, only {names}; "
            "install its driver, or change `device` in the lab file"
        )
    if allows_software:
        best = min(matching, key=_rank)
        if not best.is_usable:
            raise DeviceError(
                f"the Vulkan device on {host} ({best}) lacks {', '.join(best.lacks)}, which Arm's shaders "
                "need; upgrade its driver, or choose another with `device` in the lab file"
            )
        return best
    # A device of the type "other" may be an accelerator, so its name is enough to ask for it.
    hardware = [device for device in matching if device.type != "cpu" and (wanted or device.type != "other")]
    if not hardware:
        named = f" named '{wanted}'" if wanted else ""
        raise DeviceError(
            f"Vulkan has no GPU{named} on {host}, only {'; '.join(map(str, matching))}. Repair the "
            'GPU\'s Vulkan driver or, to run in software, set device = "llvmpipe" in the lab file'
        )
    return choose(hardware, wanted, host)
