"""TOSA to VGF, the format that Arm's scenario runner takes, with Arm's model converter."""

import json
import re
import subprocess
import tempfile
from dataclasses import dataclass
from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from hilt.passes.errors import Refusal, UnsupportedModel
from hilt.passes.program import Program

from ..errors import ToolError

_WHOLE = "the whole model"
_LOG_LINES = 15


@dataclass(frozen=True)
class Converted:
    vgf: bytes
    scenario: dict[str, Any]
    """For the runner, without its paths. Its tensors are the inputs and then the outputs."""


def convert(program: Program, target: str, timeout_s: float) -> Converted:
    if program.format != "tosa":
        reason = "a quantized .tflite goes to Vela as it is, never through TOSA"
        cure = "Run it on corstone-300, or pass the float model."
        raise UnsupportedModel(target, [Refusal("TFLite", _WHOLE, reason)], cure)
    converted = _convert(program.data, target, timeout_s)
    tensors = [each["tensor"] for each in converted.scenario["resources"] if "tensor" in each]
    found = [("dst" in tensor, tuple(tensor["dims"])) for tensor in tensors]
    declared = [(False, port.shape) for port in program.inputs] + [(True, p.shape) for p in program.outputs]
    if found != declared:
        raise ToolError(f"Arm's model converter turned the ports (is output, shape) {declared} into {found}")
    return converted


def log_tail(log: str) -> str:
    return "".join(f"\n    {line[:400]}" for line in log.strip().splitlines()[-_LOG_LINES:])


@lru_cache(maxsize=16)
def _convert(tosa: bytes, target: str, timeout_s: float) -> Converted:
    with tempfile.TemporaryDirectory(prefix="hilt-") as name:
        source, vgf = Path(name, "graph.tosa"), Path(name, "graph.vgf")
        source.write_bytes(tosa)
        # Few drivers have VK_EXT_shader_replicated_composites.
        arguments = ["--disable-replicated-composites", "--require-static-shape", "-i", source, "-o", vgf]
        done = _run("model_converter", "model-converter", arguments, timeout_s)
        if refusals := done.returncode and _refusals(done.stderr):
            raise UnsupportedModel(target, refusals)
        _require_success(done)
        done = _run("vgf_lib", "vgf_dump", ["--scenario-template", "-i", vgf, "-o", "-"], timeout_s)
        _require_success(done)
        return Converted(vgf.read_bytes(), json.loads(done.stdout))


def _run(
    package: str, tool: str, arguments: list[Any], timeout_s: float
) -> "subprocess.CompletedProcess[str]":
    spec = find_spec(package)
    assert spec is not None
    # The package's own launcher would leave the program running after a timeout.
    command = [Path(str(spec.origin)).parent / "binaries" / "bin" / tool, *arguments]
    try:
        return subprocess.run(
            command, capture_output=True, text=True, errors="replace", timeout=timeout_s, check=False
        )
    except subprocess.TimeoutExpired:
        raise ToolError(
            f"Arm's {tool} did not finish in {timeout_s:g} s; raise `timeout` in the lab file"
        ) from None


def _require_success(done: "subprocess.CompletedProcess[str]") -> None:
    if done.returncode:
        tool = Path(done.args[0]).name
        raise ToolError(f"Arm's {tool} failed with status {done.returncode}{log_tail(done.stderr)}")


def _refusals(log: str) -> list[Refusal]:
    """From MLIR's diagnostics."""
    refusals = []
    for place, reason in re.findall(r"^(.*?)error: (.*)$", log, re.MULTILINE):
        op = re.search(r"'tosa\.(\w+)'", reason)
        refusals.append(
            Refusal(op[1].upper() if op else "TOSA", _WHOLE, f"Arm's converter says: {place}{reason[:400]}")
        )
    return list(dict.fromkeys(refusals))
