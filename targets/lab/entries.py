"""The devices that a lab file can describe, one class per engine."""

import re
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    PrivateAttr,
    StringConstraints,
    field_serializer,
    field_validator,
)

from .redaction import MASK, Redactor, with_parts, without_password

Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
Port = Annotated[Text, AfterValidator(without_password)]
"""A device path or a pyserial URL."""
Command = Annotated[list[Annotated[str, StringConstraints(min_length=1)]], Field(min_length=1)]
"""A program and its arguments. No shell reads it."""
Provider = Literal["CUDA", "TensorRT", "OpenVINO", "CPU"]


DEFAULT_RETRIES = 2

_SECRET_OPTION = re.compile(r"pass|secret|token|key|auth|credential", re.I)


class Entry(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, frozen=True, hide_input_in_errors=True)

    platform: Text
    engine: str
    retries: Annotated[int, Field(ge=0, le=10)] = DEFAULT_RETRIES
    """How often a program is run again after a DeviceError."""

    outage_timeout: Annotated[float, Field(ge=0, le=86_400)] | None = None
    """Seconds to wait for it to come back, when no other device can run."""

    _variables: dict[str, str] = PrivateAttr(default_factory=dict)
    """Text that came from the environment, and how the lab file writes it."""

    @classmethod
    def of(cls, keys: Mapping[str, Any], variables: Mapping[str, str]) -> Self:
        entry = cls.model_validate(keys)
        entry._variables.update(variables)
        return entry

    def plain(self) -> tuple[dict[str, Any], dict[str, str]]:
        """The arguments of `of`, secrets and all."""
        return {key: getattr(self, key) for key in self.model_fields_set}, dict(self._variables)

    @property
    def redactor(self) -> Redactor:
        """For all text, and around all work, that has to do with this device."""
        literal = Redactor(self._variables).without_variables
        options = [literal(each) for each in self._options() if isinstance(each, str)]
        masked = with_parts((each, MASK) for each in options if each.lower() not in ("true", "false"))
        has_commands = any(isinstance(value, list) for value in vars(self).values())
        return Redactor(masked | self._variables, hides_frames=has_commands)

    def _options(self) -> list[object]:
        """Values that hilt only passes on to a tool, which may print them."""
        return []

    def __repr_args__(self) -> Iterator[tuple[str, str]]:
        yield from (("platform", self.platform), ("engine", self.engine))


class Hosted(BaseModel):
    """The keys of a device that may be on another machine."""

    ssh: Text | None = None
    """[USER@]HOST[:PORT], or an alias of ~/.ssh/config. Default: this machine."""

    python: Text | None = None
    """The interpreter there that runs hilt's agent. Default: python3, and on this machine hilt's own."""

    @field_validator("ssh")
    @classmethod
    def _without_password(cls, ssh: str | None) -> str | None:
        """hilt logs in only with keys."""
        return ssh and re.sub(r"(?s)^((?:ssh://)?+[^:@]*):.*@", r"\1@", ssh)


class SharedEntry(Entry, Hosted):
    """A device that has one user at a time."""

    lease_timeout: Annotated[float, Field(ge=0, le=86_400)] = 1800.0
    """Seconds to wait for it while others hold it."""


class EthosUEntry(Entry):
    system_config: Text | None = None
    memory_mode: Text | None = None
    """Sections of Vela's `Arm/vela.ini`."""


class ModelEntry(EthosUEntry):
    engine: Literal["model"]


class FirmwareEntry(EthosUEntry):
    timeout: Annotated[float, Field(gt=0, le=86_400)] = 600.0
    """Seconds that one inference may take on the NPU."""


class SimulatorEntry(FirmwareEntry):
    executable: Text | None = None
    link: Literal["semihosting", "uart"] = "semihosting"


class QemuEntry(SimulatorEntry):
    engine: Literal["qemu"]


class FvpEntry(SimulatorEntry):
    engine: Literal["fvp"]
    count_cycles: bool = False
    parameters: dict[str, str | int] = Field(default_factory=dict)
    """Passed with -C, after hilt's own."""

    def _options(self) -> list[object]:
        return list(self.parameters.values())


class BoardEntry(FirmwareEntry, SharedEntry):
    engine: Literal["board"]
    serial: Port
    """UART0."""

    mcc: Port | None = None
    drive: Text | None = None
    images: Text | None = None
    """The `images.txt` to write, relative to the drive, where it has several."""

    flash: Command | None = None
    """Instead of the drive. `{elf}` and `{bin}` in an argument stand for the firmware's files."""

    power_cycle: Command | None = None
    mount: Command | None = None
    unmount: Command | None = None
    """Run before and after a write to the drive."""


class GpuEntry(SharedEntry):
    timeout: Annotated[float, Field(gt=0, le=86_400)] = 600.0
    """Seconds that preparing or running one program may take."""


class VulkanEntry(GpuEntry):
    engine: Literal["vulkan"]
    profile: Literal["int", "fp"] = "int"
    device: Text | None = None
    """Part of a Vulkan device's name, in any letter case. Default: the best GPU there."""


class FloatEntry(GpuEntry):
    tf32: bool = False
    """Whether an NVIDIA GPU may round the factors of float32 products to 10 bits."""

    @field_validator("precision", "device", "provider", mode="before", check_fields=False)
    @classmethod
    def _in_any_case(cls, value: object) -> object:
        if not isinstance(value, str):
            return value
        name = value.strip().lower()
        providers = (
            {each.lower(): each for each in get_args(Provider)} if "provider" in cls.model_fields else {}
        )
        return providers.get(name.removesuffix("executionprovider"), name)


class CudaEntry(FloatEntry):
    engine: Literal["cuda"]
    precision: Literal["fp32", "fp16", "bf16"] = "fp32"
    device: str = "cuda"

    @property
    def is_cpu(self) -> bool:
        return self.device == "cpu"

    @field_validator("device")
    @classmethod
    def _is_a_device(cls, device: str) -> str:
        if not re.fullmatch(r"cpu|cuda(:(0|[1-9][0-9]?))?", device):
            raise ValueError('must be "cuda", a numbered GPU such as "cuda:1", or "cpu"')
        return device


class OnnxRuntimeEntry(FloatEntry):
    engine: Literal["onnxruntime"]
    provider: Provider = "CUDA"
    provider_options: dict[str, str | int | bool] = Field(default_factory=dict)

    @property
    def is_cpu(self) -> bool:
        return "CPU" in (self.provider, self.provider_options.get("device_type"))

    def _options(self) -> list[object]:
        # Results name these two, which say what ran.
        return [
            value for key, value in self.provider_options.items() if key not in ("device_type", "precision")
        ]

    @field_serializer("provider_options")
    def _shown(self, options: dict[str, str | int | bool]) -> dict[str, str | int | bool]:
        """A baseline files its figures under these."""
        as_written = Redactor(self._variables)
        shown = {
            key: as_written(value) if isinstance(value, str) else value for key, value in options.items()
        }
        is_literal = {key: shown[key] == options[key] for key in options}
        return shown | {key: MASK for key in options if is_literal[key] and _SECRET_OPTION.search(key)}

    @field_validator("provider_options")
    @classmethod
    def _hide_nothing(cls, options: dict[str, str | int | bool]) -> dict[str, str | int | bool]:
        if "use_tf32" in options:
            raise ValueError("TF32 is chosen with the key tf32")
        if not re.fullmatch(r"CPU|NPU|GPU(\.\d+)?", str(options.get("device_type", "GPU"))):
            raise ValueError(
                "device_type must be one device (GPU, GPU.1, NPU or CPU), so that no other steps in"
            )
        return options
