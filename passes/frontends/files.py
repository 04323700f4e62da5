"""Reading a model file, and telling the user what it is when it is not what its name says."""

import re
from pathlib import Path

from ..base.errors import ConfigError, InputError

MAX_MODEL_BYTES = 2**31 - 1
"""Protocol buffers and flatbuffers both end here."""

_FORMATS = {
    ".onnx": "an ONNX model",
    ".pt2": "a torch.export archive",
    ".tflite": "a TFLite model",
    ".tosa": "a TOSA flatbuffer",
    ".pte": "an ExecuTorch program",
    ".bpte": "a bundled ExecuTorch program",
}
_FLATBUFFER_SUFFIXES = {b"TFL3": ".tflite", b"TOSA": ".tosa", b"ET12": ".pte", b"BP08": ".bpte"}
_VERSIONED = {".pte": rb"ET\d\d", ".bpte": rb"BP\d\d"}
_ZIP = b"PK\x03\x04"
EXPORT_CURE = "pass the torch.nn.Module itself, or save it with torch.export.save as a .pt2 file"
_STRANGERS = {
    b"version https://git-lfs": "is a Git LFS pointer, not the model; run `git lfs pull`",
    b"<!doctype html": "is a web page, not a model; download the raw file",
    b"<html": "is a web page, not a model; download the raw file",
    b"\x1f\x8b": "is compressed with gzip; unpack it",
    b"\x93numpy": "is a NumPy array, not a model; give it as an input",
    b"\x89hdf": "is an HDF5 file, such as Keras writes; convert the model to ONNX or int8 TFLite",
    b"\x80\x02\x8a\x0a": f"is a PyTorch checkpoint; {EXPORT_CURE}",
}


def read_model_file(path: Path) -> bytes:
    """The bytes of a file whose suffix is known and whose first bytes do not contradict it."""
    suffix = path.suffix.lower()
    known = ", ".join(_FORMATS)
    try:
        if path.is_dir():
            raise InputError(f"{path} is a folder; give the path of a model file ({known})")
        size = path.stat().st_size
        if suffix in (".pt", ".pth", ".ckpt", ".safetensors"):
            raise InputError(f"{path} is a checkpoint, which holds no graph that hilt reads; {EXPORT_CURE}")
        if suffix not in _FORMATS:
            raise InputError(f"{path} has no suffix that hilt reads; give a model file ({known})")
        if size == 0:
            raise InputError(f"{path} is empty; export or copy the model again")
        check_size(str(path), size)
        data = path.read_bytes()
    except FileNotFoundError:
        raise InputError(f"{path.absolute()} does not exist; check the model's path") from None
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}; check its path and permissions") from None
    _check_kind(path, data)
    return data


def check_size(label: str, size: int) -> None:
    if size > MAX_MODEL_BYTES:
        raise InputError(f"{label} holds {size:,} bytes and the limit is 2 GiB; test a part of the model")


def damaged(path: Path, detail: object) -> InputError:
    return InputError(
        f"{path} is truncated, damaged or not {_FORMATS[path.suffix.lower()]} ({first_line(detail)}); "
        "export or copy it again"
    )


def other_version(path: Path, detail: str) -> InputError:
    return InputError(
        f"{path} is from a version of ExecuTorch that hilt does not read, or is damaged ({detail}); "
        "upgrade hilt, or export it with ExecuTorch 1.4"
    )


def no_signatures(label: str, signature: str) -> ConfigError:
    return ConfigError(
        f"{label} has no signatures, so there is no {signature!r} to choose; "
        "leave out `signature` (--signature), which is for TFLite files that have them, and for .pte files"
    )


def first_line(error: object) -> str:
    """Other tools' errors run to pages; their first line says what happened."""
    return next(iter(str(error).strip().splitlines()), type(error).__name__)[:400].rstrip(". ")


def _check_kind(path: Path, data: bytes) -> None:
    suffix = path.suffix.lower()
    actual = _FLATBUFFER_SUFFIXES.get(data[4:8])
    if actual == suffix:
        return
    if actual:
        raise InputError(f"{path} is {_FORMATS[actual]}, not {_FORMATS[suffix]}; rename it to *{actual}")
    if suffix in _VERSIONED and re.fullmatch(_VERSIONED[suffix], data[4:8]):
        raise other_version(path, f"its identifier is {data[4:8].decode()}")
    head = data[:64].lstrip().lower()
    for magic, complaint in _STRANGERS.items():
        if head.startswith(magic):
            raise InputError(f"{path} {complaint}")
    if data.startswith(_ZIP) and suffix != ".pt2":
        raise InputError(
            f"{path} is a zip archive, not {_FORMATS[suffix]}; "
            f"unpack it, or if PyTorch wrote it, {EXPORT_CURE}"
        )
    if suffix in _FLATBUFFER_SUFFIXES.values():
        raise InputError(
            f"{path} is not {_FORMATS[suffix]}: the format's identifier is missing; "
            "check its suffix, or export it again"
        )
