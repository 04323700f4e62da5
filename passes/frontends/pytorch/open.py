"""Opens a module, an exported program or a .pt2 file as a source."""

import importlib
import zipfile
from io import BytesIO
from pathlib import Path

import torch
from torch.export import ExportedProgram

from ..files import damaged
from ..source import GraphSource, Outputs
from .exported import quietly
from .module_source import ModuleSource
from .program_source import ExportedSource


def open_model(model: torch.nn.Module | ExportedProgram, outputs: Outputs | None = None) -> GraphSource:
    source = (
        ExportedSource("ExportedProgram", model)
        if isinstance(model, ExportedProgram)
        else ModuleSource(model)
    )
    return source.keeping(outputs) if outputs else source


def open_archive(path: Path, data: bytes, outputs: Outputs | None = None) -> GraphSource:
    try:
        with quietly():
            if _has_quantizers(data):  # PyTorch defines their ops as this loads, so torchao is not needed.
                importlib.import_module("torch.ao.quantization.quantize_fx")
            program = torch.export.load(BytesIO(data))
    except Exception as error:  # torch reports a bad archive with errors of every kind.
        raise damaged(path, f"PyTorch {torch.__version__} cannot load it") from error
    source = ExportedSource(path.stem, program)
    return source.keeping(outputs) if outputs else source


def _has_quantizers(data: bytes) -> bool:
    with zipfile.ZipFile(BytesIO(data)) as archive:
        graphs = [name for name in archive.namelist() if name.endswith(".json")]
        return any(b"torch.ops.quantized_decomposed." in archive.read(name) for name in graphs)
