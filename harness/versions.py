"""The versions of all that can change a verdict. It imports none of that, so nothing heavy."""

import hashlib
import platform
from contextlib import suppress
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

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
def code_digest() -> str:
    """Of hilt's own sources, since its version stays the same from one commit to the next."""
    found, root = hashlib.sha256(), Path(__file__).parents[1]
    for path in sorted(
        path for name in ("harness", "passes", "targets") for path in (root / name).rglob("[!.]*.py")
    ):
        found.update(path.read_bytes())
    return found.hexdigest()[:8]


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
