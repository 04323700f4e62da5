"""The lab keys of GPUs."""

import re
from typing import Annotated, Literal, get_args

from pydantic import Field, field_serializer, field_validator

from hilt.targets.lab.entries import SharedEntry, Text
from hilt.targets.lab.redaction import MASK, Redactor

Provider = Literal["CUDA", "TensorRT", "OpenVINO", "CPU"]

_SECRET_OPTION = re.compile(r"pass|secret|token|key|auth|credential", re.I)


class GpuEntry(SharedEntry):
    timeout: Annotated[float, Field(gt=0, le=86_400)] = 600.0
    """Seconds that preparing or running one program may take."""

    @property
    def lease_name(self) -> str:
        """The same for every engine. A GPU that is not chosen by its number counts as the first."""
        return "gpu 0"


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

    @property
    def lease_name(self) -> str:
        return "cpu" if self.is_cpu else f"gpu {self.device.partition(':')[2] or 0}"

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

    @property
    def lease_name(self) -> str:
        return "cpu" if self.is_cpu else f"gpu {self.provider_options.get('device_id', 0)}"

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
