"""TOSA to VGF, the format that Arm's scenario runner takes, with Arm's model converter."""

import json
import re
import subprocess
import tempfile
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from hilt.passes.base.errors import Refusal, ToolError, UnsupportedModel
from hilt.passes.base.lru import Lru
from hilt.passes.base.program import Segment
from hilt.passes.base.worker import run_isolated

_WHOLE = "the whole model"
_VGF = "graph.vgf"
_LOG_LINES = 15


@dataclass(frozen=True)
class Converted:
    vgf: bytes
    scenario: dict[str, Any]
    """For the runner, without its paths. Its tensors are the inputs and then the outputs."""


_converted = Lru[Converted](most_values=16, most_bytes=64 << 20)


def convert(segment: Segment, target: str, timeout_s: float) -> Converted:
    converted = _converted.get(segment.data) or _convert(segment.data, target, timeout_s)
    _converted.put(segment.data, converted, len(segment.data) + len(converted.vgf))
    tensors = [each["tensor"] for each in converted.scenario["resources"] if "tensor" in each]
    found = [("dst" in tensor, tuple(tensor["dims"])) for tensor in tensors]
    declared = [(False, port.shape) for port in segment.inputs] + [(True, p.shape) for p in segment.outputs]
    if found != declared:
        raise ToolError(f"Arm's model converter turned the ports (is output, shape) {declared} into {found}")
    return converted


def log_tail(log: str) -> str:
    return "".join(f"\n    {line[:400]}" for line in log.strip().splitlines()[-_LOG_LINES:])


def _convert(tosa: bytes, target: str, timeout_s: float) -> Converted:
    with tempfile.TemporaryDirectory(prefix="hilt-") as name:
        folder = Path(name)
        if reason := _compile(tosa, folder, timeout_s):
            raise UnsupportedModel(target, _refusals(tosa, reason, folder, timeout_s))
        done = _run("vgf_lib", "vgf_dump", ["--scenario-template", "-i", folder / _VGF, "-o", "-"], timeout_s)
        _require_success(done)
        return Converted((folder / _VGF).read_bytes(), json.loads(done.stdout))


def _compile(tosa: bytes, folder: Path, timeout_s: float) -> str | None:
    """Write the VGF file in `folder`, or return why the converter refuses to."""
    source = folder / "graph.tosa"
    source.write_bytes(tosa)
    # Few drivers have VK_EXT_shader_replicated_composites.
    arguments = ["--disable-replicated-composites", "-i", source, "-o", folder / _VGF]
    done = _run("model_converter", "model-converter", arguments, timeout_s)
    if done.returncode > 0 and (error := re.search(r"error: (.*)", done.stderr)):
        return f"Arm's model converter says: {error[1][:400]}"
    _require_success(done)
    return None


def _refusals(tosa: bytes, reason: str, folder: Path, timeout_s: float) -> list[Refusal]:
    """The converter stops at the first operator and names no tensor, so try each of that kind alone."""
    named = re.search(r"'(?:spirv\.Tosa|tosa)\.(\w+)'", reason)
    pieces = run_isolated(_pieces, tosa, named[1], tool="the TOSA serializer") if named else []
    refusals = [
        Refusal(op, node, why) for op, node, graph in pieces if (why := _compile(graph, folder, timeout_s))
    ]
    return list(dict.fromkeys(refusals)) or [Refusal("TOSA", _WHOLE, reason)]


def _pieces(tosa: bytes, kind: str) -> list[tuple[str, str, bytes]]:
    """(operator, node, a graph of just that). `kind` is in MLIR's spelling. Runs in the worker."""
    from hilt.passes.frontends.tosa.file import TosaFile

    return [
        (operator.op, operator.node, graphs[-1])
        for operator, graphs in TosaFile(tosa).pieces()
        if operator.op.replace("_", "") == kind.replace("_", "").upper()
    ]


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
