"""The versions of all that can change a verdict. Reads package metadata only, so it imports nothing heavy."""

import platform
from contextlib import suppress
from functools import cache
from importlib.metadata import PackageNotFoundError, version

_PACKAGES = (
    "ethos-u-vela",
    "tosa-tools",
    "numpy",
    "onnx",
    "onnx-ir",
    "onnxruntime",
    "pytest",
    "torch",
    "onnxscript",
    "tflite-micro",
    "ai-edge-litert",
    "ziglang",
    "ai-ml-emulation-layer-for-vulkan",
    "ai-ml-sdk-model-converter",
    "ai-ml-sdk-scenario-runner",
)


def versions() -> dict[str, str]:
    """Under "hilt", "python", "os" and the name of each package that is installed."""
    return dict(_look_up())


@cache
def _look_up() -> dict[str, str]:
    found = {
        "hilt": version("pytest-hilt"),
        "python": platform.python_version(),
        "os": f"{platform.system()} {platform.release()} {platform.machine()}",
    }
    for package in _PACKAGES:
        with suppress(PackageNotFoundError):
            found[package] = version(package)
    return found
