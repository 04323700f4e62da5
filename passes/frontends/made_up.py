"""Inputs for a model that comes without any."""

import math
from collections.abc import Sequence

import numpy as np

from ..base.errors import InputError
from ..base.program import Array
from .arrays import is_floating, quantization_of_input
from .inputs import MAX_DATA_BYTES, check_values, conform_inputs
from .source import GraphSource, InputSpec, Source

Shapes = Sequence[tuple[int, ...]]

_SIZES = (*(2**power for power in range(1, 17)), 3, 28, 224, 16_000)
_MOST_VALUES_TRIED = 2**22
_EMPTY = "its outputs are empty"


def made_up_shapes(source: Source) -> Shapes:
    """Each dynamic dimension is 1, or else the first size that the model takes. A batch stays 1 if it can."""
    if source.inputs is None:
        raise InputError(f"{source.name} does not say what inputs it takes; pass them")
    least = [_shape(spec, 1, 1) for spec in source.inputs]
    for spec, shape in zip(source.inputs, least, strict=True):
        check_values(shape, f"input '{spec.name}'")
    if (
        sum(math.prod(a) * b.dtype.itemsize for a, b in zip(least, source.inputs, strict=True))
        > MAX_DATA_BYTES
    ):
        raise InputError(f"the inputs of {source.name} are over the limit of 4 GiB; make them smaller")
    is_open = any(None in (spec.shape or ()) for spec in source.inputs)
    if not is_open or not isinstance(source, GraphSource) or not (misfit := _misfit(source, least)):
        return least
    sizes = [*((1, size) for size in _SIZES), *((size, size) for size in _SIZES)]
    for shapes in dict.fromkeys(tuple(_shape(spec, *pair) for spec in source.inputs) for pair in sizes):
        is_new = list(shapes) != least and sum(map(math.prod, shapes)) <= _MOST_VALUES_TRIED
        if is_new and not _misfit(source, shapes):
            return shapes
    if misfit == _EMPTY:  # as a detector's may be, whatever the size
        return least
    raise InputError(
        f"hilt found no sizes that {source.name} takes for its dynamic dimensions; give inputs with --input, "
        f"or `inputs` in a case file. With sizes of 1: {misfit}"
    )


def random_inputs(source: Source, rng: np.random.Generator, shapes: Shapes | None = None) -> list[Array]:
    pairs = zip(source.inputs or (), made_up_shapes(source) if shapes is None else shapes, strict=True)
    return [
        _random(spec, shape, quantization_of_input(source, position) is not None, rng)
        for position, (spec, shape) in enumerate(pairs)
    ]


def _shape(spec: InputSpec, batch: int, other: int) -> tuple[int, ...]:
    if spec.shape is None:
        raise InputError(f"the model gives no shape for input '{spec.name}'; pass the inputs")
    sizes = [batch if len(spec.shape) > 1 else other, *[other] * len(spec.shape)]
    if isinstance(spec.valid_values, tuple):
        sizes = [1] * len(spec.shape)
    return tuple(own if size is None else size for size, own in zip(spec.shape, sizes, strict=False))


def _misfit(source: GraphSource, shapes: Shapes) -> str | None:
    """The passes look first, since they hold a model to its limits before native code runs it."""
    from ..transforms.canonicalise import canonicalise

    inputs = conform_inputs(source, random_inputs(source, np.random.default_rng(0), shapes))
    try:
        inputs += source.initial_state(inputs)
        canonicalise(source.import_graph(inputs), inputs)
        outputs = source.run(inputs)
    except InputError as error:
        return str(error)
    except Exception:  # which no other size would cure, and which the lowering will word
        return None
    return None if any(output.size for output in outputs) else _EMPTY


def _random(spec: InputSpec, shape: tuple[int, ...], quantized: bool, rng: np.random.Generator) -> Array:
    values: object
    if isinstance(spec.valid_values, tuple):
        values = np.reshape(spec.valid_values, shape)
    elif is_floating(spec.dtype):
        values = rng.standard_normal(shape, np.float32)
    elif spec.dtype.kind == "b":
        values = rng.integers(0, 2, shape)
    elif spec.valid_values:
        values = rng.integers(spec.valid_values.start, spec.valid_values.stop, shape)
    elif spec.dtype.kind in "iu" and (quantized or spec.dtype.itemsize <= 2):
        limits = np.iinfo(spec.dtype)
        values = rng.integers(limits.min, limits.max, shape, endpoint=True)
    else:
        # Wide integers are counts and divisors more often than signals: small, and never zero.
        values = rng.integers(1, 8, shape)
    return np.asarray(values).astype(spec.dtype)
