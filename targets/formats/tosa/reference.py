"""Arm's TOSA reference model as a function."""

import json
import os
import subprocess
import tempfile
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path

import numpy as np

from hilt.passes.base.errors import ToolError
from hilt.passes.base.program import Array, Segment
from hilt.passes.base.worker import run_isolated, with_log
from hilt.targets.engine import require_inputs

TOOL = "the TOSA reference model"

_TIMEOUT_S = 600
_NO_DEBUGGER = {"PATH": os.devnull}
"""On an error the reference model attaches gdb if it finds one, which takes seconds and buries the cause."""

_FAULTS = {
    "TOSA_ERROR": "found the graph invalid",
    "TOSA_UNPREDICTABLE": "met a result that TOSA leaves undefined, such as an overflow, for these inputs",
}


def run_tosa(segment: Segment, inputs: Sequence[Array]) -> list[Array]:
    """One array per output port, from one per input port. An int48 tensor is an int64 array."""
    arrays = [np.asarray(array, order="C") for array in inputs]
    require_inputs(segment, arrays)
    has_int48 = any(port.device_dtype == np.int64 for port in (*segment.inputs, *segment.outputs))
    if has_int48:
        outputs = _run_executable(segment, arrays)
    else:
        outputs = run_isolated(_run_binding, segment.data, arrays, tool=TOOL, timeout_s=_TIMEOUT_S)

    sizes = [int(np.prod(port.shape)) * port.device_dtype.itemsize for port in segment.outputs]
    if (given := [output.nbytes for output in outputs]) != sizes:
        raise ToolError(f"{TOOL} gave outputs of {given} bytes, but the program declares {sizes}")
    return [
        output.reshape(-1).view(port.device_dtype).reshape(port.shape)
        for port, output in zip(segment.outputs, outputs, strict=True)
    ]


def _run_binding(data: bytes, inputs: list[Array]) -> list[Array]:
    from tosa_tools import tosa_reference_model

    search_path = os.environ.get("PATH", os.defpath)
    os.environ.update(_NO_DEBUGGER)
    try:
        outputs, status = tosa_reference_model.run(data, inputs)
    except (ValueError, RuntimeError) as error:
        raise ToolError(with_log(f"{TOOL} refused the graph ({error})")) from None
    finally:
        os.environ["PATH"] = search_path
    if status != tosa_reference_model.GraphStatus.TOSA_VALID:
        raise ToolError(with_log(f"{TOOL} {_FAULTS[status.name]}"))
    return list(outputs)


def _edge_names(data: bytes) -> tuple[list[str], list[str]]:
    from hilt.passes.frontends.tosa.file import TosaFile

    file = TosaFile(data)
    return file.inputs, file.outputs


def _run_executable(segment: Segment, inputs: list[Array]) -> list[Array]:
    """The Python binding cannot pass int48 in or out. The executable in the same wheel can."""
    input_names, output_names = run_isolated(_edge_names, segment.data, tool="the TOSA serializer")
    input_files = [f"in{index}.npy" for index in range(len(input_names))]
    output_files = [f"out{index}.npy" for index in range(len(output_names))]
    description = {
        "tosa_file": "graph.tosa",
        "ifm_name": input_names,
        "ifm_file": input_files,
        "ofm_name": output_names,
        "ofm_file": output_files,
    }
    executable = files("tosa_tools") / "bin" / "tosa_reference_model"
    with tempfile.TemporaryDirectory(prefix="hilt-") as name, Path(name, "log").open("w+b") as log:
        folder = Path(name)
        (folder / "graph.tosa").write_bytes(segment.data)
        (folder / "desc.json").write_text(json.dumps(description))
        for file, array in zip(input_files, inputs, strict=True):
            np.save(folder / file, array)
        command = [str(executable), "--test_desc", str(folder / "desc.json"), "--tosa_level", "NONE"]
        try:
            subprocess.run(
                command,
                cwd=folder,
                env=os.environ | _NO_DEBUGGER,
                stdout=log,
                stderr=log,
                timeout=_TIMEOUT_S,
                check=True,
            )
        except subprocess.TimeoutExpired:
            raise ToolError(with_log(f"{TOOL} did not finish in {_TIMEOUT_S} s", log.fileno())) from None
        except subprocess.CalledProcessError as error:
            raise ToolError(with_log(f"{TOOL} failed with status {error.returncode}", log.fileno())) from None
        return [
            np.load(folder / file).astype(port.device_dtype)
            for file, port in zip(output_files, segment.outputs, strict=True)
        ]
