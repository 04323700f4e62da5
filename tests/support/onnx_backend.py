"""The conformance tests that ship in the `onnx` package."""

from pathlib import Path

import numpy as np
import onnx

_DATA = Path(onnx.__file__).parent / "backend" / "test" / "data"
_SUITES = ("node", "pytorch-converted", "pytorch-operator")

FOLDERS = {
    f"{suite}/{folder.name.removeprefix('test_')}": folder
    for suite in _SUITES
    for folder in sorted((_DATA / suite).iterdir())
}


def arrays(folder, prefix, declared):
    """None stands for a sequence or an optional, which hilt refuses before it looks at any input."""
    files = sorted((folder / "test_data_set_0").glob(f"{prefix}_*.pb"), key=lambda f: (len(f.name), f.name))
    return [
        onnx.numpy_helper.to_array(onnx.load_tensor(file)) if value.type.HasField("tensor_type") else None
        for file, value in zip(files, declared, strict=True)
    ]


def load(name):
    """The model, its inputs and its expected outputs."""
    folder = FOLDERS[name]
    model = onnx.load(folder / "model.onnx")
    weights = {tensor.name for tensor in model.graph.initializer}
    fed = [value for value in model.graph.input if value.name not in weights]
    return model, arrays(folder, "input", fed), arrays(folder, "output", model.graph.output)


def assert_outputs_match(actual, expected):
    """At the tolerances of ONNX's own test runner."""
    for given, wanted in zip(actual, expected, strict=True):
        assert (given.shape, given.dtype) == (wanted.shape, wanted.dtype)
        if wanted.dtype.kind in "biu":
            np.testing.assert_array_equal(given, wanted)
        else:
            np.testing.assert_allclose(given.astype(float), wanted.astype(float), rtol=1e-3, atol=1e-7)
