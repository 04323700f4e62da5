"""The test vector of a saved model. No device has a say in it."""

import warnings
from collections.abc import Sequence

from hilt.passes.base.errors import ToolError
from hilt.passes.base.program import Array, Segment
from hilt.targets.formats import format_of
from hilt.targets.formats.reference import Reference

from ..compare.differences import steps_between

_LEVEL_OF_USER = 4


def expected_outputs(segment: Segment, inputs: Sequence[Array], reference: Reference) -> list[Array]:
    """From a model's initial state. It warns if a second reference disputes them."""
    outputs = reference.run_cached(segment, inputs)
    if not (second := format_of(segment).second_reference(reference)):
        return outputs
    try:
        pairs = zip(outputs, second.run_cached(segment, inputs), strict=True)
    except ToolError:
        return outputs
    apart = max(int(steps_between(*pair).max(initial=0)) for pair in pairs)
    if apart > second.allowed_steps:
        warnings.warn(
            f"the test vector is from {reference.name}, and {second.name} are {apart} steps from it, so the "
            "saved folder may fail on a sound device; run pytest on it before you ship it",
            stacklevel=_LEVEL_OF_USER,
        )
    return outputs


def raw_files(role: str, arrays: Sequence[Array]) -> dict[str, bytes]:
    """By file name, the bytes as the device holds them. Ports go by number, since a name may be any text."""
    return {
        f"{role}_{number}.bin": array.astype(array.dtype.newbyteorder("<")).tobytes()
        for number, array in enumerate(arrays)
    }
