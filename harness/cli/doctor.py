"""`hilt doctor`: what is installed, and whether each target checks a small model."""

import platform
from collections.abc import Sequence
from importlib.metadata import PackageNotFoundError, version
from typing import TYPE_CHECKING

from hilt.passes.base.cache.settings import OFF_VARIABLE, is_off, turned_off
from hilt.passes.base.cache.store import open_store
from hilt.passes.base.errors import ConfigError
from hilt.targets.platforms import platforms, unusable_platforms
from hilt.targets.registry import TargetSpec, resolve, resolve_all

if TYPE_CHECKING:
    from hilt.targets.lab.file import Lab

_REQUIRED = ("pytest-hilt", "pytest", "numpy", "onnx", "onnx-ir", "onnxruntime", "tosa-tools", "ethos-u-vela")
_OPTIONAL = {
    "torch": ("torch", "PyTorch models"),
    "onnxscript": ("torch", "PyTorch's rarer operators"),
    "tflite-micro": ("tflite", "the reference for .tflite models"),
    "ai-edge-litert": ("tflite", "the .tflite reference where tflite-micro has no wheel"),
    "ziglang": ("firmware", "boards, FVPs and QEMU, unless arm-none-eabi-gcc is on PATH"),
}
_TRIED_BY_DEFAULT = ("tosa-int", "tosa-fp", "corstone-300:model", "corstone-320:model")
_SIMULATORS = ("corstone-300:qemu", "corstone-300:fvp", "corstone-320:fvp")


def examine(specs: Sequence[TargetSpec] | None, lab: "Lab | None") -> bool:
    """Print the findings, and say whether all that is required works."""
    print(f"Python {platform.python_version()} on {platform.system()} {platform.machine()}\n\nPackages")
    healthy = True
    for name in _REQUIRED:
        installed = _version(name)
        healthy &= installed is not None
        print(f"  {name:<16}{installed or 'MISSING: reinstall pytest-hilt'}")
    for name, (extra, use) in _OPTIONAL.items():
        absent = f"not installed; for {use}: pip install 'pytest-hilt[{extra}]'"
        print(f"  {name:<16}{_version(name) or absent}")

    print("\nTargets")
    for spec in specs or [*resolve_all(_TRIED_BY_DEFAULT), *_installed_simulators()]:
        print(f"  {spec.name} ({spec.description})", flush=True)
        try:
            for member in spec.members:
                if found := member.create().examine():
                    print(f"    {member.device}: {found}" if spec.members[1:] else f"    {found}", flush=True)
            print(f"    ok: {_try(spec)}")
        except Exception as error:  # a broken install can raise anything
            healthy = False
            print(f"    FAILED: {type(error).__name__}: {error}")
    if lab and not specs:
        # Trying a board may reflash it, so that waits until the user names it.
        print(f"\nDevices in {lab.path}; try one with --target NAME")
        for spec in resolve_all(lab.devices, lab):
            print(f"  {spec.name} ({spec.description})")
    print("\nCache")
    try:
        print(f"  {_cache_state()}")
    except ConfigError as error:
        healthy = False
        print(f"  FAILED: {error}")
    print(f"\nPlatforms: {', '.join(platforms())}")
    for problem in unusable_platforms().values():
        print(f"  FAILED: {problem}")
    return healthy and not unusable_platforms()


def _installed_simulators() -> list[TargetSpec]:
    """Says what the others lack. None is required, so that is no failure."""
    installed = []
    for spec in map(resolve, _SIMULATORS):
        try:
            spec.require_tools()
            installed.append(spec)
        except ConfigError as error:
            print(f"  {spec.name}\n    not available: {error}")
    return installed


def _cache_state() -> str:
    store = open_store()
    if store is None:
        return "none, as there is no home folder; set HILT_CACHE_DIR"
    sizes = store.sizes()
    state = f"{store.folder}: {len(sizes):,} results, {sum(sizes) / 2**20:,.1f} of {store.limit >> 20:,} MiB"
    return f"{state}; turned off by {OFF_VARIABLE}" if is_off() else state


def _version(package: str) -> str | None:
    try:
        return version(package)
    except PackageNotFoundError:
        return None


def _try(spec: TargetSpec) -> str:
    import numpy as np
    from onnx import TensorProto, helper, numpy_helper

    from ..target import Target

    if not spec.create().runs_lowered:
        return "; ".join(dict.fromkeys(member.create().probe() for member in spec.members))
    rng = np.random.default_rng(0)
    graph = helper.make_graph(
        [helper.make_node("Conv", ["x", "weight"], ["y"])],
        "doctor",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, [1, 3, 6, 7])],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, [1, 8, 4, 5])],
        [numpy_helper.from_array(rng.standard_normal((8, 3, 3, 3), np.float32), "weight")],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)
    # A cached result would hide a tool that no longer runs.
    with turned_off(), Target(spec) as target:
        result = target.check(model, rng.standard_normal((1, 3, 6, 7), np.float32))
    return f"a convolution agrees with {' and '.join(result.compared_with)} ({result.sqnr_db:.1f} dB)"
