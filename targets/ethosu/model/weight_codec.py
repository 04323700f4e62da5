"""Vela's decoder of compressed weights.

Its Python binding makes a list of integers, which takes longer than the decoding and 20 times the memory.
So this calls the functions that the same library exports, as mlw_decode.h and mlw_encode.h declare them.
"""

import ctypes

import numpy as np
from ethosu import mlw_codec

from hilt.passes.base.program import Array

_Buffer = ctypes.POINTER(ctypes.c_int16)
_LIBRARY = ctypes.CDLL(mlw_codec.__file__)
_LIBRARY.mlw_decode.argtypes = ctypes.c_char_p, ctypes.c_int, ctypes.POINTER(_Buffer), ctypes.c_int
_LIBRARY.mlw_free_outbuf.restype = None


def decompress(stream: bytes) -> Array:
    """The 9-bit weights, as int8 if they all fit and else as int16. A damaged stream can end the process."""
    buffer = _Buffer()
    count = _LIBRARY.mlw_decode(stream, len(stream), ctypes.byref(buffer), 0)
    try:
        if count <= 0:
            return np.empty(0, np.int8)
        values = np.frombuffer(ctypes.string_at(buffer, 2 * count), np.int16)
    finally:
        _LIBRARY.mlw_free_outbuf(buffer)
    return values.astype(np.int8) if values.min() >= -128 and values.max() < 128 else values
