"""`hilt doctor`: what is installed, and whether each target checks a small model."""

import platform
from collections.abc import Sequence
from importlib.metadata import PackageNotFoundError, version

from hilt.targets.registry import TargetSpec, platforms, resolve_all

_REQUIRED = ("pytest-hilt", "pytest", "numpy", "onnx", "onnx-ir", "onnxruntime", "tosa-tools", "ethos-u-vela")
_OPTIONAL = {
    "torch": ("torch", "PyTorch models"),
    "onnxscript": ("torch", "PyTorch's rarer operators"),
    "tflite-micro": ("tflite", "the reference for .tflite models"),
    "ai-edge-litert": ("tflite", "the .tflite reference where tflite-micro has no wheel"),
}
_TRIED_BY_DEFAULT = ("tosa-int", "tosa-fp", "corstone-300")


def examine(specs: Sequence[TargetSpec] | None) -> bool:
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
    for spec in specs or resolve_all(_TRIED_BY_DEFAULT):
        print(f"  {spec.name} ({spec.description})", flush=True)
        try:
            print(f"    ok: {_try(spec)}")
        except Exception as error:  # a broken install can raise anything
            healthy = False
            print(f"    FAILED: {type(error).__name__}: {error}")
    print(f"\nPlatforms: {', '.join(platforms())}")
    return healthy


def _version(package: str) -> str | None:
    try:
        return version(package)
    except PackageNotFoundError:
        return None


def _try(spec: TargetSpec) -> str:
    import numpy as np
    from onnx import TensorProto, helper, numpy_helper

    from .target import Target

    rng = np.random.default_rng(0)
    graph = helper.make_graph(
        [helper.make_node("Conv", ["x", "weight"], ["y"])],
        "doctor",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, [1, 3, 6, 7])],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, [1, 8, 4, 5])],
        [numpy_helper.from_array(rng.standard_normal((8, 3, 3, 3), np.float32), "weight")],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)
    with Target(spec.open()) as target:
        result = target.check(model, rng.standard_normal((1, 3, 6, 7), np.float32))
    return f"a convolution agrees with {' and '.join(result.compared_with)} ({result.sqnr_db:.1f} dB)"
