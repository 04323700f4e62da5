"""Opens whatever the user gave as a model. Each reader is imported only when its format comes up."""

import importlib.util
import os
import sys
import zipfile
from io import BytesIO
from pathlib import Path

import onnx

from ..base.errors import ConfigError, InputError
from .files import EXPORT_CURE, damaged, no_signatures, read_model_file
from .source import Outputs, Source


def load(model: object, signature: str | None = None, outputs: Outputs | None = None) -> Source:
    """Open a torch.nn.Module, an ExportedProgram, an onnx.ModelProto or the path of a model file.

    `signature` chooses among the entry points of a .tflite or .pte, and `outputs` among the model's.
    """
    if isinstance(model, str | os.PathLike):
        return _load_file(Path(os.fsdecode(model)), signature, outputs)
    if signature is not None:
        raise no_signatures(f"a {type(model).__name__}", signature)
    if isinstance(model, onnx.ModelProto):
        from .onnx.source import OnnxSource

        return OnnxSource.from_proto(model, outputs)
    # Whoever holds a PyTorch model has imported torch already.
    torch = sys.modules.get("torch")
    if torch and isinstance(model, torch.nn.Module | torch.export.ExportedProgram):
        from .pytorch.open import open_model

        return open_model(model, outputs)
    if isinstance(model, type):
        raise InputError(f"the model is the class {model.__name__}; pass an instance of it")
    raise InputError(
        f"a {type(model).__name__} is not a model; pass a torch.nn.Module, an ExportedProgram, "
        "an onnx.ModelProto, or the path of an .onnx, .pt2, .pte, .tflite or .tosa file"
    )


def _load_file(path: Path, signature: str | None, outputs: Outputs | None) -> Source:
    data = read_model_file(path)
    if signature is not None and path.suffix.lower() not in (".tflite", ".pte", ".bpte"):
        raise no_signatures(str(path), signature)
    match path.suffix.lower():
        case ".onnx":
            from .onnx.source import OnnxSource

            return OnnxSource.from_file(path, data, outputs)
        case ".tflite":
            from .tflite.open import open_tflite

            return open_tflite(path, data, signature, outputs)
        case ".pte" | ".bpte":
            from .executorch.open import open_program

            return open_program(path, data, signature, outputs)
        case ".tosa":
            from .tosa.open import open_tosa

            return open_tosa(path, data, outputs)
        case _:
            return _load_pt2(path, data, outputs)


def _load_pt2(path: Path, data: bytes, outputs: Outputs | None) -> Source:
    try:
        with zipfile.ZipFile(BytesIO(data)) as archive:
            members = {member.rpartition("/")[2] for member in archive.namelist()}
            # In a truncated file, zipfile finds the end of an archive that is nested in it.
            if all(member.header_offset for member in archive.infolist()):
                raise zipfile.BadZipFile("its directory is missing")
    except (zipfile.BadZipFile, NotImplementedError, ValueError) as error:
        raise damaged(path, error) from None
    if "data.pkl" in members:
        raise InputError(f"{path} was written by torch.save or torch.jit.save; {EXPORT_CURE}")
    if importlib.util.find_spec("torch") is None:
        raise ConfigError(
            f"{path} needs PyTorch, which is not installed; install pytest-hilt with its 'torch' extra, "
            "or run `pip install torch onnxscript`"
        )
    from .pytorch.open import open_archive

    return open_archive(path, data, outputs)
