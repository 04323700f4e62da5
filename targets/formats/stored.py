"""A segment as plain JSON values and bytes, and back. The file that holds them carries the version."""

from collections.abc import Mapping
from functools import cache
from typing import Annotated, Any, Literal

import numpy as np
from onnx import helper
from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from hilt.passes.base.program import CompilerOptions, Port, Quantization, Segment
from hilt.passes.frontends.executorch.quantizers import TorchQuantization
from hilt.passes.frontends.tflite.quantized import TfliteQuantization, UnsignedPort

from . import FORMATS

_PORTS: Mapping[str, type[Port]] = {"plain": Port, "unsigned": UnsignedPort}
_ROUNDINGS: Mapping[str, type[Quantization]] = {
    "even": Quantization,
    "away": TfliteQuantization,
    "even, by the inverse": TorchQuantization,
}
_MAX_RANK = 32


def dtype_named(name: str) -> np.dtype[Any]:
    """Unlike `np.dtype`, this knows bfloat16 and its like, and makes no type of objects, text or records."""
    if name not in _dtypes():
        raise ValueError(f"{name[:40]!r} is not a type of numbers")
    return _dtypes()[name]


@cache
def _dtypes() -> dict[str, np.dtype[Any]]:
    dtypes = (helper.tensor_dtype_to_np_dtype(each) for each in helper.get_all_tensor_dtypes())
    return {dtype.name: dtype for dtype in dtypes if not dtype.hasobject}


Count = Annotated[int, Field(ge=0, lt=2**63)]
Shape = Annotated[list[Count], Field(max_length=_MAX_RANK)]
DtypeName = Annotated[str, AfterValidator(lambda name: dtype_named(name).name)]


class Record(BaseModel):
    """A JSON object whose values are checked and never converted."""

    model_config = ConfigDict(strict=True, frozen=True, allow_inf_nan=False)


class _QuantizationRecord(Record):
    scale: float
    zero_point: Annotated[int, Field(ge=-(2**63), lt=2**63)]
    ties: Literal["even", "away", "even, by the inverse"]
    limits: Annotated[
        list[Annotated[int, Field(ge=-(2**63), lt=2**64)]], Field(min_length=2, max_length=2)
    ] = [0, 0]
    """The least and the greatest stored value, for the last kind."""

    def grid(self) -> Quantization:
        limits = self.limits if _ROUNDINGS[self.ties] is TorchQuantization else ()
        return _ROUNDINGS[self.ties](self.scale, self.zero_point, *limits)


class PortRecord(Record):
    kind: Literal["plain", "unsigned"]
    name: str
    position: Count
    shape: Shape
    dtype: DtypeName
    device_dtype: DtypeName
    quantization: _QuantizationRecord | None

    @classmethod
    def of(cls, port: Port) -> "PortRecord":
        grid = port.quantization
        return cls(
            kind=_name_of(port, _PORTS),
            name=port.name,
            position=int(port.position),
            shape=[int(size) for size in port.shape],
            dtype=port.dtype.name,
            device_dtype=port.device_dtype.name,
            quantization=_QuantizationRecord(
                scale=float(grid.scale),
                zero_point=int(grid.zero_point),
                ties=_name_of(grid, _ROUNDINGS),
                limits=[grid.least, grid.most] if isinstance(grid, TorchQuantization) else [0, 0],
            )
            if grid
            else None,
        )

    def port(self) -> Port:
        grid = self.quantization
        return _PORTS[self.kind](
            self.name,
            self.position,
            tuple(self.shape),
            dtype_named(self.dtype),
            dtype_named(self.device_dtype),
            grid.grid() if grid else None,
        )


def _known_format(name: str) -> str:
    if name not in FORMATS:
        raise ValueError(f"this hilt knows only {', '.join(FORMATS)}; upgrade it")
    return name


class SegmentRecord(Record):
    """All of a segment but its bytes."""

    format: Annotated[str, AfterValidator(_known_format)]
    inputs: list[PortRecord]
    outputs: list[PortRecord]
    sram_bytes: Count | None = None
    compiler_flags: list[str] = Field(default_factory=list)
    compiler_files: dict[str, str] = Field(default_factory=dict)
    entry: str = ""

    @classmethod
    def of(cls, segment: Segment) -> "SegmentRecord":
        return cls(
            format=segment.format,
            inputs=[PortRecord.of(port) for port in segment.inputs],
            outputs=[PortRecord.of(port) for port in segment.outputs],
            sram_bytes=segment.compiler.sram_bytes,
            compiler_flags=list(segment.compiler.flags),
            compiler_files=dict(segment.compiler.files),
            entry=segment.entry,
        )

    def segment(self, data: bytes) -> Segment:
        inputs, outputs = (tuple(each.port() for each in ports) for ports in (self.inputs, self.outputs))
        compiler = CompilerOptions(
            self.sram_bytes, tuple(self.compiler_flags), tuple(self.compiler_files.items())
        )
        return Segment(self.format, data, inputs, outputs, compiler, entry=self.entry)


def _name_of(value: object, kinds: Mapping[str, type]) -> Any:
    """A subclass that is not listed must not be stored as its base, which converts differently."""
    for name, kind in kinds.items():
        if type(value) is kind:
            return name
    raise TypeError(f"{type(value).__name__} has no stored form")
