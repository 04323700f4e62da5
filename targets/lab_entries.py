"""The devices that a lab file can describe, one class per engine."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, StringConstraints

Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
Command = Annotated[list[Annotated[str, StringConstraints(min_length=1)]], Field(min_length=1)]
"""A program and its arguments. No shell reads it."""


class Entry(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, frozen=True)

    platform: Text
    engine: str


class Hosted(BaseModel):
    """The keys of a device that may be on another machine."""

    ssh: Text | None = None
    """[USER@]HOST[:PORT], or an alias of ~/.ssh/config. Default: this machine."""

    python: Text | None = None
    """The interpreter there that runs hilt's agent. Default: python3, and on this machine hilt's own."""


class EthosUEntry(Entry):
    system_config: Text | None = None
    memory_mode: Text | None = None
    """Sections of Vela's `Arm/vela.ini`."""


class ModelEntry(EthosUEntry):
    engine: Literal["model"]


class FirmwareEntry(EthosUEntry):
    timeout: Annotated[float, Field(gt=0, le=86_400)] = 600.0
    """Seconds that one inference may take on the NPU."""


class QemuEntry(FirmwareEntry):
    engine: Literal["qemu"]
    executable: Text | None = None


class FvpEntry(FirmwareEntry):
    engine: Literal["fvp"]
    executable: Text | None = None
    count_cycles: bool = False
    parameters: dict[str, str | int] = Field(default_factory=dict)
    """Passed with -C, after hilt's own."""


class BoardEntry(FirmwareEntry, Hosted):
    engine: Literal["board"]
    serial: Text
    """UART0: a device path or a pyserial URL."""

    mcc: Text | None = None
    drive: Text | None = None
    images: Text | None = None
    """The `images.txt` to write, relative to the drive, where it has several."""

    flash: Command | None = None
    """Instead of the drive. `{elf}` and `{bin}` in an argument stand for the firmware's files."""

    power_cycle: Command | None = None


class GpuEntry(Entry, Hosted):
    timeout: Annotated[float, Field(gt=0, le=86_400)] = 600.0
    """Seconds that preparing or running one program may take."""


class VulkanEntry(GpuEntry):
    engine: Literal["vulkan"]
    profile: Literal["int", "fp"] = "int"
    device: Text | None = None
    """Part of a Vulkan device's name, in any letter case. Default: the best device there."""
