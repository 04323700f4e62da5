"""How each kind of engine is described and opened. The plugin loads this file, so engines import late."""

from __future__ import annotations

from abc import ABC, abstractmethod
from enum import IntEnum
from typing import TYPE_CHECKING, Literal, TypeVar

from hilt.passes.base.capabilities import Capabilities
from hilt.passes.base.errors import ConfigError

from .ethosu.npu import Npu
from .ethosu.vela.capabilities import capabilities_of
from .platforms.gpu.vulkan_device import names_software

if TYPE_CHECKING:
    from .engine import Engine
    from .lab.entries import CudaEntry, Entry, OnnxRuntimeEntry
    from .monitor.connection import Connection
    from .monitor.device import Device
    from .platforms.corstone.board.device import BoardDevice
    from .platforms.corstone.fvp.device import FvpDevice
    from .registry import TargetSpec

Connections = dict[str, "Connection"]
"""Devices that stay up from one engine to the next. Whoever makes this closes each."""

_Entry = TypeVar("_Entry", bound="Entry")


class Fidelity(IntEnum):
    """How much a pass on a device says about the real one. A pool holds only the highest that it matches."""

    SOFTWARE = 0
    """hilt's model of an NPU, or a CPU in a GPU's place."""

    QEMU = 1
    FVP = 2
    HARDWARE = 3


class Kind(ABC):
    worker_modules: tuple[str, ...] = ()
    """What a check will need in the worker process."""

    def describe(self, spec: TargetSpec) -> str:
        """What really runs, in a few words."""
        with spec.redactor:
            return spec.redactor(self._describe(spec))

    @abstractmethod
    def _describe(self, spec: TargetSpec) -> str: ...

    @abstractmethod
    def capabilities(self, spec: TargetSpec) -> Capabilities: ...

    @abstractmethod
    def open(self, spec: TargetSpec, connections: Connections | None) -> Engine: ...

    def fidelity(self, spec: TargetSpec) -> Fidelity:
        return Fidelity.SOFTWARE

    def layout(self, spec: TargetSpec) -> object:
        """Equal for devices that get the same compiled program, and so can take over each other's state."""
        return spec.engine

    def is_installed(self, spec: TargetSpec) -> bool:
        """Whether the simulator that it drives, if any, is on this machine."""
        return True

    def require_tools(self, spec: TargetSpec) -> None:  # noqa: B027  (most need none)
        """Raise a ConfigError, with the cure, for a missing program."""

    def examine(self, spec: TargetSpec) -> str | None:
        """What its simulator says of itself, for `hilt doctor`. Raises if that shows something missing."""
        return None


def _npu(spec: TargetSpec) -> Npu:
    assert spec.npu is not None
    return spec.npu


def _entry(spec: TargetSpec, kind: type[_Entry]) -> _Entry:
    """The lab file's entry, or one with all the defaults."""
    if isinstance(spec.entry, kind):
        return spec.entry
    return kind.model_validate({"platform": spec.platform.name, "engine": spec.engine})


class _Reference(Kind):
    worker_modules = ("hilt.targets.formats.tosa.reference", "tosa_tools.tosa_reference_model")

    def _profile(self, spec: TargetSpec) -> Literal["int", "fp"]:
        return "int" if spec.name == "tosa-int" else "fp"

    def _describe(self, spec: TargetSpec) -> str:
        profile = {"int": "integer", "fp": "floating-point"}[self._profile(spec)]
        return f"the TOSA reference model, {profile} profile"

    def capabilities(self, spec: TargetSpec) -> Capabilities:
        return Capabilities(spec.name, self._profile(spec))

    def open(self, spec: TargetSpec, connections: Connections | None) -> Engine:
        from .formats.tosa.reference import ReferenceEngine

        return ReferenceEngine(spec.name, self._profile(spec))


class _EthosU(Kind):
    worker_modules = (
        *_Reference.worker_modules,
        "hilt.targets.ethosu.vela.refusals",
        "hilt.targets.ethosu.model",
    )

    def capabilities(self, spec: TargetSpec) -> Capabilities:
        return capabilities_of(_npu(spec), spec.name)

    def layout(self, spec: TargetSpec) -> object:
        return spec.vela_settings


class _Model(_EthosU):
    def _describe(self, spec: TargetSpec) -> str:
        return f"Vela's command stream on hilt's functional model of the {_npu(spec).name}; no FVP or board"

    def open(self, spec: TargetSpec, connections: Connections | None) -> Engine:
        from .ethosu.model_engine import ModelEngine

        return ModelEngine(spec.name, _npu(spec), spec.vela_settings)


class _Firmware(_EthosU):
    @abstractmethod
    def device(self, spec: TargetSpec) -> Device: ...

    def require_tools(self, spec: TargetSpec) -> None:
        from .monitor.firmware.build import require_compiler

        require_compiler()

    def open(self, spec: TargetSpec, connections: Connections | None) -> Engine:
        from .lab.entries import FirmwareEntry
        from .monitor.connection import Connection
        from .monitor.engine import CorstoneEngine

        fresh = self.device(spec)
        device = fresh if connections is None else connections.setdefault(fresh.label, Connection(fresh))
        timeout_s = _entry(spec, FirmwareEntry).timeout
        return CorstoneEngine(spec.name, _npu(spec), device, spec.vela_settings, timeout_s)


class _Qemu(_Firmware):
    def _describe(self, spec: TargetSpec) -> str:
        return (
            f"hilt's firmware on QEMU, with hilt's functional model of the {_npu(spec).name}; no FVP or board"
        )

    def fidelity(self, spec: TargetSpec) -> Fidelity:
        return Fidelity.QEMU

    def require_tools(self, spec: TargetSpec) -> None:
        from .lab.entries import QemuEntry
        from .platforms.corstone.qemu.device import find_qemu

        find_qemu(_entry(spec, QemuEntry))
        super().require_tools(spec)

    def device(self, spec: TargetSpec) -> Device:
        from .lab.entries import QemuEntry
        from .platforms.corstone.qemu.device import QemuDevice

        return QemuDevice(spec.device or spec.name, _npu(spec), _entry(spec, QemuEntry))


class _Fvp(_Firmware):
    def _describe(self, spec: TargetSpec) -> str:
        from .lab.entries import FvpEntry
        from .platforms.corstone.fvp.install import find_fvp

        entry = _entry(spec, FvpEntry)
        mode = "counting cycles" if entry.count_cycles else "in fast mode"
        return f"hilt's firmware on {find_fvp(_npu(spec), entry) or 'an FVP'}, {_npu(spec).name} {mode}"

    def fidelity(self, spec: TargetSpec) -> Fidelity:
        return Fidelity.FVP

    def is_installed(self, spec: TargetSpec) -> bool:
        from .lab.entries import FvpEntry
        from .platforms.corstone.fvp.install import find_fvp

        return find_fvp(_npu(spec), _entry(spec, FvpEntry)) is not None

    def require_tools(self, spec: TargetSpec) -> None:
        from .platforms.corstone.fvp.install import HOW_TO_GET_AN_FVP

        if not self.is_installed(spec):
            raise ConfigError(f"{spec.name} needs Arm's FVP, and none was found. {HOW_TO_GET_AN_FVP}")
        super().require_tools(spec)

    def examine(self, spec: TargetSpec) -> str:
        with spec.redactor:
            return self.device(spec).examine()

    def device(self, spec: TargetSpec) -> FvpDevice:
        from .lab.entries import FvpEntry
        from .platforms.corstone.fvp.device import FvpDevice

        return FvpDevice(spec.device or spec.name, _npu(spec), _entry(spec, FvpEntry))


class _Board(_Firmware):
    def _describe(self, spec: TargetSpec) -> str:
        return f"hilt's firmware on a board with an {_npu(spec).name}, at {getattr(spec.entry, 'serial', '')}"

    def fidelity(self, spec: TargetSpec) -> Fidelity:
        return Fidelity.HARDWARE

    def device(self, spec: TargetSpec) -> BoardDevice:
        from .lab.entries import BoardEntry
        from .platforms.corstone.board.device import BoardDevice

        return BoardDevice(spec.device, _npu(spec), _entry(spec, BoardEntry))


class _Vulkan(Kind):
    def _describe(self, spec: TargetSpec) -> str:
        profile = {"int": "integer", "fp": "floating-point"}[self.capabilities(spec).profile]
        host = getattr(spec.entry, "ssh", None) or "this machine"
        software = ", in software" if self.fidelity(spec) < Fidelity.HARDWARE else ""
        note = software if spec.device else ", in software if it has no GPU"
        return f"TOSA's {profile} profile on Vulkan, through Arm's emulation layers, on {host}{note}"

    def fidelity(self, spec: TargetSpec) -> Fidelity:
        return Fidelity.SOFTWARE if names_software(getattr(spec.entry, "device", None)) else Fidelity.HARDWARE

    def capabilities(self, spec: TargetSpec) -> Capabilities:
        from .lab.entries import VulkanEntry

        return Capabilities(spec.name, _entry(spec, VulkanEntry).profile)

    def require_tools(self, spec: TargetSpec) -> None:
        from importlib.util import find_spec

        if not all(map(find_spec, ("model_converter", "vgf_lib"))):
            raise ConfigError(f"{spec.name} needs Arm's VGF tools; run: pip install 'pytest-hilt[vulkan]'")

    def open(self, spec: TargetSpec, connections: Connections | None) -> Engine:
        from .lab.entries import VulkanEntry
        from .platforms.gpu.vulkan import VulkanEngine

        entry = _entry(spec, VulkanEntry)
        allows_software = not spec.device or names_software(entry.device)
        return VulkanEngine(spec.name, self.describe(spec), self.capabilities(spec), entry, allows_software)


class _Float(Kind):
    @abstractmethod
    def entry(self, spec: TargetSpec) -> CudaEntry | OnnxRuntimeEntry: ...

    @abstractmethod
    def runtime(self, spec: TargetSpec) -> str: ...

    def _describe(self, spec: TargetSpec) -> str:
        precision, host = self.capabilities(spec).precision, self.entry(spec).ssh or "this machine"
        return f"the float graph in {precision} on {self.runtime(spec)}, on {host}"

    def fidelity(self, spec: TargetSpec) -> Fidelity:
        return Fidelity.SOFTWARE if self.entry(spec).is_cpu else Fidelity.HARDWARE

    def capabilities(self, spec: TargetSpec) -> Capabilities:
        from .platforms.gpu.float_settings import precision_of

        return Capabilities(spec.name, "fp", format="onnx", precision=precision_of(self.entry(spec)))

    def open(self, spec: TargetSpec, connections: Connections | None) -> Engine:
        from .platforms.gpu.float_engine import FloatEngine

        return FloatEngine(self.describe(spec), self.capabilities(spec), self.entry(spec))


class _Cuda(_Float):
    def entry(self, spec: TargetSpec) -> CudaEntry:
        from .lab.entries import CudaEntry

        return _entry(spec, CudaEntry)

    def runtime(self, spec: TargetSpec) -> str:
        device = self.entry(spec).device
        return "PyTorch's CPU device, no GPU" if device == "cpu" else f"PyTorch's device {device}"


class _OnnxRuntime(_Float):
    def entry(self, spec: TargetSpec) -> OnnxRuntimeEntry:
        from .lab.entries import OnnxRuntimeEntry

        return _entry(spec, OnnxRuntimeEntry)

    def runtime(self, spec: TargetSpec) -> str:
        return f"ONNX Runtime's {self.entry(spec).provider} provider"


BOARD = _Board()
KINDS: dict[str, Kind] = {
    "": _Reference(),
    "board": BOARD,
    "fvp": _Fvp(),
    "model": _Model(),
    "qemu": _Qemu(),
    "vulkan": _Vulkan(),
    "cuda": _Cuda(),
    "onnxruntime": _OnnxRuntime(),
}
"""By the engine's name."""
