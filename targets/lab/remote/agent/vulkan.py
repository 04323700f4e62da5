"""Runs VGF programs with Arm's scenario runner and its emulation layers for Vulkan.

The runner's files live in memory and have no name, so none is left behind however a run ends.
"""

from __future__ import annotations

import importlib.util
import json
import os
import struct
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from . import processes, vulkan_probe

_PACKAGES = {
    "scenario_runner": "ai-ml-sdk-scenario-runner",
    "emulation_layer": "ai-ml-emulation-layer-for-vulkan",
}
_LAYERS = ("Graph", "Tensor")
"""In this order, and by file: some loaders stack layers in the order in which they find them."""

_FLOAT64_CAPABILITY = struct.pack("<2I", 2 << 16 | 17, 10)
"""SPIR-V's instruction `OpCapability Float64`."""

_PROBE_TIMEOUT_S = 60
_MAX_LOG_BYTES = 1 << 16


def survey() -> dict[str, Any]:
    """The devices that Vulkan has here, or under "problem" what is missing and the cure."""
    if sys.platform != "linux":
        return {"problem": f"it runs {sys.platform}; choose a Linux host"}
    missing = [package for module, package in _PACKAGES.items() if not importlib.util.find_spec(module)]
    if missing:
        wanted = " ".join(f"'{package}==0.11.*'" for package in missing)
        return {
            "problem": f"{sys.executable} lacks {' and '.join(missing)}; run `{sys.executable} -m pip "
            f"install {wanted}` there, or name another interpreter with the lab file's `python`"
        }
    devices = _probe({})
    if devices is None:
        return {
            "problem": "it has no Vulkan loader (libvulkan.so.1); install Debian's libvulkan1 or its like"
        }
    return {"devices": devices, "uses_float64": _uses_float64()}


def only(name: str) -> dict[str, str]:
    """Variables that hide from the runner all drivers but that of the device `name`, and put it first."""
    for manifest in _driver_manifests():
        variables = {"VK_DRIVER_FILES": str(manifest), "VK_ICD_FILENAMES": str(manifest)}
        for device in _probe(variables) or []:
            if device["name"] == name:
                return {**variables, "MESA_VK_DEVICE_SELECT": f"{device['id']}!"}
    return {}


def run(
    program: str, scenario: dict[str, Any], contents: list[bytes], variables: dict[str, str], timeout_s: float
) -> dict[str, Any]:
    """`contents` has one .npy for each tensor of the scenario, outputs too. The status None is a timeout."""
    with ExitStack() as stack:
        descriptors: list[int] = []

        def file(data: bytes = b"") -> str:
            stream = stack.enter_context(os.fdopen(os.memfd_create("hilt"), "wb"))
            stream.write(data)
            stream.flush()
            descriptors.append(stream.fileno())
            return f"/proc/self/fd/{stream.fileno()}"

        for resource in scenario["resources"]:
            if "graph" in resource:
                resource["graph"]["src"] = program
        tensors = [resource["tensor"] for resource in scenario["resources"] if "tensor" in resource]
        for index, tensor in enumerate(tensors):
            tensor["src"] = file(contents[index])
            if "dst" in tensor:
                tensor["dst"] = file()
        profile = file()
        command = [str(_folder("scenario_runner") / "binaries" / "bin" / "scenario-runner")]
        command += ["--scenario", file(json.dumps(scenario).encode()), "--profiling-dump-path", profile]
        log = stack.enter_context(os.fdopen(os.memfd_create("hilt"), "r+b"))
        streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
        runner = processes.start(
            command, {**_layer_variables(), **variables}, pass_fds=descriptors, **streams
        )
        status = processes.finish(runner, timeout_s)
        log.seek(0)
        printed = log.read()
        return {
            "status": status,
            "log": printed[-_MAX_LOG_BYTES:],
            "device": printed.partition(b"INFO: Device: ")[2].partition(b", Type: ")[0],
            "profile": Path(profile).read_bytes(),
            "outputs": [Path(tensor["dst"]).read_bytes() for tensor in tensors if "dst" in tensor],
        }


def _folder(module: str) -> Path:
    spec = importlib.util.find_spec(module)
    assert spec is not None
    return Path(str(spec.origin)).parent


def _uses_float64() -> bool:
    """Whether the layer's shaders do. Arm's packages do, but it can be built without."""
    libraries = _folder("emulation_layer").glob("deploy/lib*/libVkLayer_Graph.so")
    return any(_FLOAT64_CAPABILITY in library.read_bytes() for library in libraries)


def _layer_variables() -> dict[str, str]:
    deployed = _folder("emulation_layer") / "deploy"
    manifests = deployed / "share" / "vulkan" / "explicit_layer.d"
    libraries = [*map(str, deployed.glob("lib*")), os.environ.get("LD_LIBRARY_PATH")]
    return {
        "LD_LIBRARY_PATH": ":".join(filter(None, libraries)),
        "VK_LAYER_PATH": ":".join(str(manifests / f"VkLayer_{layer}.json") for layer in _LAYERS),
        "VK_INSTANCE_LAYERS": ":".join(f"VK_LAYER_ML_{layer}_Emulation" for layer in _LAYERS),
    }


def _driver_manifests() -> list[Path]:
    if chosen := os.environ.get("VK_DRIVER_FILES") or os.environ.get("VK_ICD_FILENAMES"):
        return [Path(each) for each in chosen.split(":")]
    roots = ("~/.config", "/etc/xdg", "/etc", "~/.local/share", "/usr/local/share", "/usr/share")
    return [path for root in roots for path in sorted(Path(root, "vulkan/icd.d").expanduser().glob("*.json"))]


def _probe(variables: dict[str, str]) -> list[dict[str, str]] | None:
    command = [sys.executable, "-I", vulkan_probe.__file__]
    status, printed, errors = processes.run(command, b"", variables, _PROBE_TIMEOUT_S, None)
    if status == vulkan_probe.NO_LOADER:
        return None
    if status:
        log = errors[-2000:].decode(errors="replace")
        raise RuntimeError(f"listing Vulkan's devices failed with status {status}: {log}")
    devices: list[dict[str, str]] = json.loads(printed.splitlines()[-1])
    return devices
