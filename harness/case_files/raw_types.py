"""The types that a raw file can be said to hold. Collection and `--help` load this, so it needs no NumPy."""

from collections.abc import Mapping, Sequence

RAW_TYPES = (
    "bool", "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64",
    "bfloat16", "float16", "float32", "float64",
)  # fmt: skip

RawTypes = Sequence[str] | Mapping[str, str]
"""One for all of the model's inputs or outputs, one for each in their order, or some by name."""
