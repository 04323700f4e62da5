"""A host's processors and NVIDIA's driver."""

from __future__ import annotations

import ctypes
import platform

_LONGEST_NAME = 256


def cpu_name() -> str:
    return f"CPU ({platform.machine()}; no GPU)"


def has_driver() -> bool:
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    return True


def gpu_name(index: int) -> str:
    """Asks CUDA itself, since nvidia-smi numbers devices differently and ignores CUDA_VISIBLE_DEVICES."""
    device, name = ctypes.c_int(), ctypes.create_string_buffer(_LONGEST_NAME)
    try:
        cuda = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return f"CUDA device {index}"
    failed = (
        cuda.cuInit(0)
        or cuda.cuDeviceGet(ctypes.byref(device), index)
        or cuda.cuDeviceGetName(name, len(name), device)
    )
    return f"CUDA device {index}" if failed else name.value.decode()


def driver_version() -> str:
    version = ctypes.create_string_buffer(_LONGEST_NAME)
    try:
        nvml = ctypes.CDLL("libnvidia-ml.so.1")
    except OSError:
        return "unknown"
    if nvml.nvmlInit_v2():
        return "unknown"
    failed = nvml.nvmlSystemGetDriverVersion(version, len(version))
    nvml.nvmlShutdown()
    return "unknown" if failed else version.value.decode()
