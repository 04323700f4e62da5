"""Opens a module, an exported program or a .pt2 file as a source."""

import importlib
import re
import zipfile
from io import BytesIO
from pathlib import Path

import torch
from torch.export import ExportedProgram

from hilt.passes.base.errors import Refusal, UnsupportedModel

from ..files import damaged
from ..source import GraphSource, Outputs
from .exported import quietly
from .module_source import ModuleSource
from .program_source import ExportedSource

_TARGET = rb'"target": "torch\.ops\.(\w+\.\w+)'
_CAST = "dim_order_ops._to_dim_order_copy"
"""Arm's quantizer for ExecuTorch narrows indices with it."""


def open_model(model: torch.nn.Module | ExportedProgram, outputs: Outputs | None = None) -> GraphSource:
    source = (
        ExportedSource("ExportedProgram", model)
        if isinstance(model, ExportedProgram)
        else ModuleSource(model)
    )
    return source.keeping(outputs) if outputs else source


def open_archive(path: Path, data: bytes, outputs: Outputs | None = None) -> GraphSource:
    unknown: list[str] = []
    try:
        with quietly():
            data, unknown = _with_known_ops(data)
            program = torch.export.load(BytesIO(data))
    except Exception as error:  # torch reports a bad archive with errors of every kind.
        if unknown:
            refusals = [Refusal(op, path.name, "PyTorch does not know this op") for op in unknown]
            raise UnsupportedModel("hilt", refusals, "Import the package that defines it first.") from error
        raise damaged(path, f"PyTorch {torch.__version__} cannot load it") from error
    source = ExportedSource(path.stem, program)
    return source.keeping(outputs) if outputs else source


def _with_known_ops(data: bytes) -> tuple[bytes, list[str]]:
    """The archive as it loads without torchao and ExecuTorch, and the ops that are still unknown."""
    with zipfile.ZipFile(BytesIO(data)) as archive:
        graphs = {name: archive.read(name) for name in archive.namelist() if name.endswith(".json")}
        ops = {op.decode() for text in graphs.values() for op in re.findall(_TARGET, text)}
        if any(op.startswith("quantized_decomposed.") for op in ops):
            importlib.import_module("torch.ao.quantization.quantize_fx")  # which defines them
        unknown = sorted(
            op for op in ops if not hasattr(getattr(torch.ops, op.split(".")[0]), op.split(".")[1])
        )
        if _CAST not in ops or any(b'"name": "dim_order"' in text for text in graphs.values()):
            return data, unknown
        with zipfile.ZipFile(changed := BytesIO(), "w") as copy:
            for name in archive.namelist():
                text = graphs.get(name, b"").replace(_CAST.encode(), b"aten._to_copy")
                copy.writestr(name, text or archive.read(name))
    return changed.getvalue(), [op for op in unknown if op != _CAST]
