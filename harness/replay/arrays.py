"""Arrays as .npy files. A type that NumPy lacks, such as bfloat16, is stored as its bits."""

import io
import math
from typing import Any

import numpy as np
from numpy.lib import format as npy

from hilt.passes.base.program import Array
from hilt.targets.formats.stored import dtype_named

from .archive import Damaged
from .manifest import ArrayRecord

_FROM_ANOTHER_LIBRARY = 2
"""A value of `dtype.isbuiltin`."""


def to_npy(array: Array) -> bytes:
    dtype, buffer = dtype_named(array.dtype.name), io.BytesIO()
    np.save(buffer, np.asarray(array, dtype, order="C").view(_stored(dtype)), allow_pickle=False)
    return buffer.getvalue()


def from_npy(data: bytes, record: ArrayRecord) -> Array:
    """The header is only compared with the record, so it can ask for neither a pickle nor memory."""
    dtype, buffer = dtype_named(record.dtype), io.BytesIO(data)
    try:
        npy.read_magic(buffer)  # type: ignore[no-untyped-call]
        header = npy.read_array_header_1_0(buffer)  # type: ignore[no-untyped-call]
        is_whole = len(data) - buffer.tell() == math.prod(record.shape) * dtype.itemsize
        if is_whole and header == (tuple(record.shape), False, _stored(dtype)):
            return np.frombuffer(data, dtype, offset=buffer.tell()).reshape(record.shape).copy()
    except Exception:  # the header's parser raises many kinds
        raise Damaged(f"{record.file!r} is not an .npy file") from None
    raise Damaged(f"{record.file!r} does not hold the {record.dtype}{record.shape} that the manifest gives")


def _stored(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return np.dtype(f"u{dtype.itemsize}") if dtype.isbuiltin == _FROM_ANOTHER_LIBRARY else dtype
