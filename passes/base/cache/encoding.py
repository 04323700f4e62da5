"""Values as a line of JSON with their bytes set apart, for keys and for entries.

A value is made of None, numbers, text, bytes, arrays, dtypes, tuples, frozensets and dataclasses, without
the last fields that do not count in a comparison. A list stands for a tuple.

A bundle is validated, as strangers wrote it. Loading pydantic for that costs a process more than a small
model's lowering, and an entry is read only by the code that wrote it.
"""

import hashlib
import json
from collections.abc import Callable, Iterable
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np

Bytes = bytes | memoryview


def digest(value: object) -> str:
    """The same in every process. Arrays count by type, shape and bits, whatever their strides."""
    return hashlib.sha256(_to_json(value, lambda data: hashlib.sha256(data).hexdigest())).hexdigest()


def encode(value: object) -> list[Bytes]:
    """The parts of the encoding, so that large ones are not copied."""
    attached: list[Bytes] = []
    end = 0

    def attach(data: Bytes) -> tuple[int, int]:
        nonlocal end
        attached.append(data)
        end += len(data)
        return end - len(data), end

    return [_to_json(value, attach) + b"\n", *attached]


def decode(encoded: bytes, classes: Iterable[type]) -> Any:
    """Makes no dataclass but those of `classes`. Raises a LookupError, TypeError or ValueError if it must."""
    line = encoded[: encoded.index(b"\n")]
    attached = memoryview(encoded)[len(line) + 1 :]
    makers: dict[str, Callable[..., object]] = {
        "bytes": lambda span: bytes(attached[slice(*span)]),
        "array": lambda dtype, shape, data: np.frombuffer(data, dtype).reshape(shape).copy(),
        "dtype": np.dtype,
        "set": frozenset,
        **{each.__name__: each for each in classes},
    }

    def build(plain: object) -> object:
        if isinstance(plain, dict):
            ((kind, arguments),) = plain.items()
            return makers[kind](*map(build, arguments))
        return tuple(map(build, plain)) if isinstance(plain, list) else plain

    return build(json.loads(line))


def _to_json(value: object, refer_to: Callable[[Bytes], object]) -> bytes:
    def plain(part: object) -> object:
        if isinstance(part, bytes | memoryview):
            return {"bytes": [refer_to(part)]}
        if isinstance(part, np.ndarray):
            data = part.tolist() if part.dtype.hasobject else part.ravel().view(np.uint8).data
            return {"array": [part.dtype, part.shape, data]}
        if isinstance(part, np.generic):
            return part.item()
        if isinstance(part, np.dtype):
            return {"dtype": [str(part)]}
        if isinstance(part, frozenset):
            return {"set": [sorted(part)]}
        if is_dataclass(part):
            return {
                type(part).__name__: [getattr(part, field.name) for field in fields(part) if field.compare]
            }
        raise TypeError(f"{type(part).__name__} has no stored form")

    return json.dumps(value, default=plain, separators=(",", ":")).encode()
