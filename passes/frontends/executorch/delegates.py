"""A delegate as a segment for the device."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from hilt.passes.base.errors import Refusal, UnsupportedModel
from hilt.passes.base.program import Array, Port, Segment

from ..tosa.open import open_tosa
from .ethosu import Place, read_stream, self_contained
from .file import Delegate
from .tables import Malformed
from .values import Tensor, tensors_in

Unpacker = Callable[[Array], Array]

_MISFIT = "the ports of a delegate are not those of its call"


def segment_of(
    call: Delegate, named: Mapping[str, memoryview], origin: tuple[str, str]
) -> tuple[Segment, Sequence[Tensor], Sequence[Unpacker | None]]:
    """With the tensor of each port, and for each output what makes that tensor of it, if they differ."""
    tensors = tensors_in(list(call.arguments))
    if call.backend == "EthosUBackend":
        segment, unpackers = _ethosu(self_contained(call.data, named, call.specs), tensors)
        return replace(segment, origins=(origin,)), tensors, unpackers
    if call.backend == "TOSABackend":
        segment = open_tosa(Path(f"{origin[0]}.tosa"), bytes(call.data)).segment
        forms = [(port.device_dtype, math.prod(port.shape)) for port in (*segment.inputs, *segment.outputs)]
        if forms != [(tensor.dtype, tensor.size) for tensor in tensors]:
            raise Malformed(_MISFIT)
        return segment, tensors, [None] * len(segment.outputs)
    reason = "hilt has no engine for this backend, only for EthosUBackend and TOSABackend"
    cure = "Lower the model for one of those, or check the .pt2 that it was made from."
    raise UnsupportedModel("hilt", [Refusal(origin[1], origin[0], reason)], cure)


def _ethosu(data: bytes, tensors: Sequence[Tensor]) -> tuple[Segment, Sequence[Unpacker | None]]:
    stream = read_stream(data)
    count = len(stream.inputs)
    if len(tensors) != count + len(stream.outputs):
        raise Malformed(_MISFIT)
    if any(place.nbytes != x.nbytes for place, x in zip(stream.inputs, tensors, strict=False)):
        raise Malformed(_MISFIT)
    inputs = tuple(map(partial(_port, "input"), range(count), stream.inputs, tensors))
    outputs = tuple(
        map(partial(_port, "output"), range(len(stream.outputs)), stream.outputs, tensors[count:])
    )
    return Segment("ethosu", data, inputs, outputs), list(map(_unpacker, stream.outputs, tensors[count:]))


def _port(role: str, position: int, place: Place, tensor: Tensor) -> Port:
    if place.itemsize != tensor.dtype.itemsize:
        raise Malformed(_MISFIT)
    shape = (
        tuple(tensor.shape[axis] for axis in tensor.order) if place.nbytes == tensor.nbytes else place.shape
    )
    return Port(f"{role}_{position}", position, shape, tensor.dtype, tensor.dtype)


def _unpacker(place: Place, tensor: Tensor) -> Unpacker | None:
    """The runtime drops what pads the last axis, and widens 4-bit values."""
    if place.nbytes == tensor.nbytes:
        return None
    length, rest = divmod(tensor.size, math.prod(place.shape[:-1]))
    if not rest and length < place.shape[-1]:
        return lambda stored: stored[..., :length]
    if not rest and length == 2 * place.shape[-1] and tensor.dtype == np.int8:
        return lambda stored: np.stack([stored << 4 >> 4, stored >> 4], -1)
    raise Malformed(_MISFIT)
