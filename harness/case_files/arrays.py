"""Reads a model's inputs or outputs from .npy, .npz and raw .bin files."""

import math
import zipfile
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from hilt.passes.base.errors import InputError
from hilt.passes.base.program import Array

from ..text import first_few
from .raw_types import RawTypes
from .stored import StoredArray, check_size, is_archive, opened

Files = Sequence[Path] | Mapping[str, Path]
"""One for each array, in the model's order or by name; or one .npz for all."""

_NPZ_COMPRESSIONS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
"""What NumPy writes. zipfile unpacks the others without a bound."""
_MAX_NAMES_SHOWN = 20
_USUAL_TYPES = ("float64", "float32", "int16", "int8")
"""One of each width."""


@dataclass(frozen=True)
class Slot:
    """An input or output of a model, which tells a raw file's type and shape."""

    name: str
    dtype: np.dtype[Any]
    shape: tuple[int | None, ...] | None
    stored: np.dtype[Any] | None = None
    """The type that the device stores, where a file may hold that instead."""

    raw_type: np.dtype[Any] | None = None
    """What the user says that a raw file holds."""

    is_stack: bool = False
    """Whether the open axis counts samples of a fixed shape. A single one is read as an input is."""


def read_arrays(
    files: Files, slots: Sequence[Slot], role: str, types: RawTypes = (), key: str = "input_type"
) -> list[Array]:
    """One array for each slot, in their order. `role` is "input" or "output", and `key` gave `types`."""
    found = find_arrays(files, slots, role, types, key)
    for path in dict.fromkeys(each.path for each in found):
        sizes = {each.member: each.size for each in found if each.path == path}
        check_size(f"{path}, unpacked," if is_archive(path) else str(path), sum(sizes.values()))
    return [each.read() for each in found]


def find_arrays(
    files: Files, slots: Sequence[Slot], role: str, types: RawTypes, key: str
) -> list[StoredArray]:
    """The same, with only their types and shapes read."""
    names, slots = [slot.name for slot in slots], _with_types(slots, types, role, key)
    if isinstance(files, Mapping):
        if set(files) != set(names):
            raise InputError(
                f"files are given for {_listed(files)} but the model's {role}s are {_listed(names)}; "
                "use those names"
            )
        files = [files[name] for name in names]
    elif len(files) == 1 and is_archive(files[0]):
        return _find_in_archive(files[0], names, role)
    if archive := next(filter(is_archive, files), None):
        raise InputError(f"{archive} stands for all the {role}s; give it alone, or an .npy or .bin for each")
    if len(files) != len(slots):
        raise InputError(
            f"the model has {len(slots)} {role}(s) ({_listed(names)}) but got {len(files)} file(s); "
            "give one for each, in that order, or one .npz"
        )
    return [_find_one(path, slot, role, key) for path, slot in zip(files, slots, strict=True)]


def is_raw(path: Path) -> bool:
    return path.suffix.lower() == ".bin"


def _with_types(slots: Sequence[Slot], types: RawTypes, role: str, key: str) -> list[Slot]:
    names = [slot.name for slot in slots]
    if isinstance(types, Mapping):
        if unknown := [name for name in types if name not in names]:
            raise InputError(
                f"{key} names {_listed(unknown)} but the model's {role}s are {_listed(names)}; "
                "use those names"
            )
        stated = [types.get(name) for name in names]
    elif len(types) == len(names):
        stated = list(types)
    elif len(types) < 2:
        stated = [next(iter(types), None)] * len(names)
    else:
        raise InputError(
            f"{key} has {len(types)} types but the model has {len(names)} {role}(s) ({_listed(names)}); "
            "give one for all, or one for each in that order"
        )
    pairs = zip(slots, stated, strict=True)
    return [replace(slot, raw_type=np.dtype(name)) if name else slot for slot, name in pairs]


def _find_one(path: Path, slot: Slot, role: str, key: str) -> StoredArray:
    with opened(path) as stream:
        is_npy = stream.read(np.lib.format.MAGIC_LEN).startswith(np.lib.format.MAGIC_PREFIX)
        stream.seek(0)
        if is_npy or not is_raw(path):
            return StoredArray.from_npy(path, stream, path.stat().st_size)
        dtype, shape = _raw_form(path, slot, role, key)
        return StoredArray(path, dtype.newbyteorder("<"), shape)


def _find_in_archive(path: Path, names: Sequence[str], role: str) -> list[StoredArray]:
    with opened(path) as stream, zipfile.ZipFile(stream) as archive:
        entries = archive.infolist()
        if any(entry.compress_type not in _NPZ_COMPRESSIONS for entry in entries):
            raise ValueError("NumPy did not compress it")
        members = {entry.filename.removesuffix(".npy"): entry for entry in entries}
        if len(members) < len(entries):
            raise ValueError("two members have one name")
        numbered = [f"arr_{position}" for position in range(len(names))]
        order = next((each for each in (names, numbered) if set(each) == set(members)), None)
        if order is None:
            raise InputError(
                f"{path} holds {_listed(members)} but the model's {role}s are {_listed(names)}; "
                "save just those, by name or unnamed in that order"
            )
        arrays = []
        for entry in (members[name] for name in order):
            with archive.open(entry) as member:
                arrays.append(StoredArray.from_npy(path, member, entry.file_size, entry.filename))
        return arrays


def _raw_form(path: Path, slot: Slot, role: str, key: str) -> tuple[np.dtype[Any], tuple[int, ...]]:
    """The one type and shape that the file's size allows. `key` is what states the type."""
    label, size = f"{role} '{slot.name}'", path.stat().st_size
    if slot.shape is None:
        raise InputError(f"{path} is raw, and the model gives no shape for {label}; save it as .npy")
    shown = f"{label} [{', '.join('?' if length is None else str(length) for length in slot.shape)}]"
    count = math.prod(length for length in slot.shape if length is not None)
    open_axes = slot.shape.count(None)
    how = f'{key} = "TYPE" (--{key.replace("_", "-")} TYPE)'

    def length_as(width: int) -> int:
        """Of the open axis, with values of so many bytes; 1 if there is none. 0 if they do not fit."""
        if size == count * width:
            return 1
        return size // (count * width) if open_axes == 1 and count and size % (count * width) == 0 else 0

    forms = {"the model's": slot.dtype} if slot.raw_type is None else {"the stated": slot.raw_type}
    if slot.raw_type is None and slot.stored is not None and slot.stored.itemsize != slot.dtype.itemsize:
        forms["the device's"] = slot.stored
    for dtype in forms.values():
        if not (length := length_as(dtype.itemsize)):
            continue
        fitting = {name: each for name in _USUAL_TYPES if (each := length_as(np.dtype(name).itemsize))}
        is_ambiguous = len(fitting) > 1 or (open_axes > 1 and dtype.itemsize > 1)
        if slot.raw_type is None and size and is_ambiguous and not (slot.is_stack and length == 1):
            cause = (
                f"it may hold any number of samples of {label}"
                if slot.is_stack
                else f"{shown} has an open axis"
            )
            readings = ", ".join(f"{each:,} as {name}" for name, each in fitting.items())
            raise InputError(
                f"{path} is raw, and its size cannot tell its type, since {cause} "
                f"(the size gives {readings}); state the type with {how}, or save the file as .npy"
            )
        return dtype, tuple(length if each is None else each for each in slot.shape)
    if open_axes > 1:
        raise InputError(f"{path} is raw, and {label} has {open_axes} axes of unknown size; save it as .npy")
    sizes = " or ".join(
        f"{'a multiple of ' * open_axes}{count * dtype.itemsize:,} bytes as {whose} {dtype}"
        for whose, dtype in forms.items()
    )
    raise InputError(
        f"{path} holds {size:,} bytes but {shown} takes {sizes}; check that it is the file for this {role} "
        f"and has no header, and state any other type with {how}"
    )


def _listed(names: Collection[str]) -> str:
    return first_few([f"'{name}'" for name in names], _MAX_NAMES_SHOWN) or "nothing"
