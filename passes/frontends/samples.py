"""Cuts calibration data and data sets into samples like a model's inputs."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ..base.errors import InputError
from ..base.program import Array
from ..base.samples import Samples
from .arrays import (
    as_array,
    converted_to,
    is_array,
    quantization_of_input,
    refuse_nan,
    shape_text,
)
from .inputs import MAX_DATA_BYTES
from .source import GraphSource, Source, input_name

MAX_CALIBRATION_SAMPLES = 100_000

_STEPS = 4
"""How often the inputs of a model with state are run to calibrate it. The state has no range before a run."""


@dataclass(frozen=True)
class SampleForm:
    """What one sample of a deployment's data is."""

    like: Sequence[Array]
    """An array of its shape and type for each input."""

    batch: int = 1
    """How many of them one run takes, along the inputs' first axis."""

    def leading_axes(self, position: int, shape: tuple[int, ...], label: str) -> tuple[int, ...]:
        """Those of an array for that input which count samples; none for a single one."""
        one = self.like[position].shape
        if one in (shape, (1, *shape)):
            return ()
        if self.batch > 1 and shape[0:1] != (0,) and shape[1:] == (self.batch, *one[1:]):
            return shape[:2]
        return (len(_stack_of(np.broadcast_to(False, shape), one, label)),)


def conform_calibration(
    source: Source, calibration: object, inputs: Sequence[Array], state: Sequence[Array] = ()
) -> Samples:
    """Samples with exactly the shapes and types of `inputs`, which `conform_inputs` returned, and `state`."""
    samples: Iterable[list[Array]] = _calibration_samples(source, calibration, inputs)
    if state and isinstance(source, GraphSource):
        samples = _as_a_stream(source, [*samples] * _STEPS if calibration is None else samples, state)
    return Samples.of(samples)


def _as_a_stream(
    source: GraphSource, samples: Iterable[list[Array]], initial: Sequence[Array]
) -> Iterator[list[Array]]:
    """Each with the state that the one before has left. If that fails, as in a full cache, it is reset."""
    state = initial
    for sample in samples:
        try:
            outputs = source.run([*sample, *state])
        except InputError:
            outputs = source.run([*sample, *(state := initial)])
        yield [*sample, *state]
        state = outputs[-len(initial) :]


def _values_of(source: Source, sample: object, like: Sequence[Array], title: str) -> Sequence[object]:
    if isinstance(source, GraphSource):
        return source.flatten_sample(sample, like, title)
    return sample if isinstance(sample, tuple | list) else (sample,)


def _calibration_samples(
    source: Source, calibration: object, inputs: Sequence[Array]
) -> Iterator[list[Array]]:
    names = [input_name(source, position) for position in range(len(inputs))]
    if calibration is None:
        for name, array in zip(names, inputs, strict=True):
            refuse_nan(array, f"input {name}, which calibrates as no calibration data is given,")
        yield list(inputs)
        return
    if is_array(calibration):
        calibration = [calibration]
    if isinstance(calibration, str | bytes | Mapping) or not isinstance(calibration, Iterable):
        raise InputError(
            f"calibration is of type {type(calibration).__name__}; pass an iterable of samples, "
            "each a tuple like the inputs or one array"
        )

    sample_bytes = max(1, sum(array.nbytes for array in inputs))
    limit = min(MAX_CALIBRATION_SAMPLES, max(1, MAX_DATA_BYTES // sample_bytes))
    total = 0
    for index, sample in enumerate(calibration):
        title = f"calibration sample {index}"
        values = _values_of(source, sample, inputs, title)
        if len(values) != len(inputs):
            raise InputError(
                f"{title} has {len(values)} value(s) but the model takes {len(inputs)} input(s); "
                "make each sample a tuple like the inputs, without labels"
            )
        stacks = []
        for name, value, like in zip(names, values, inputs, strict=True):
            label = f"input {name} of {title}"
            stacks.append(_stack_of(as_array(value, label), like.shape, label))
        counts = {len(stack) for stack in stacks} - {1}
        if len(counts) > 1:
            raise InputError(f"the inputs of {title} hold batches of different sizes; make them equal")
        count = max(counts, default=1)
        if (total := total + count) > limit:
            raise InputError(
                f"calibration has more than {limit:,} samples (the limits are {MAX_CALIBRATION_SAMPLES:,} "
                "samples and 4 GiB); a few hundred are enough"
            )
        for row in range(count):  # one at a time, since a stack may be a whole data set on disk
            arrays = []
            for position, (name, stack, like) in enumerate(zip(names, stacks, inputs, strict=True)):
                label = f"input {name} of {f'row {row} of ' * (len(stack) > 1)}{title}"
                refuse_nan(array := stack[row % len(stack), ...], label)
                arrays.append(converted_to(array, like.dtype, quantization_of_input(source, position), label))
            yield arrays
    if not total:
        raise InputError(
            "calibration holds no samples (a generator can be read only once); "
            "pass some, or leave it out to calibrate on the inputs"
        )


def split_sample(
    source: Source, sample: object, form: SampleForm, title: Callable[[int], str]
) -> tuple[tuple[int, ...], Iterator[list[Array]]]:
    """The axes that count what may be a batch, and each of its samples in new arrays. `title` names one."""
    values = _values_of(source, sample, form.like, title(0))
    if len(values) != len(form.like):
        raise InputError(
            f"{title(0)} has {len(values)} value(s) but the model takes {len(form.like)} input(s); "
            "make each sample one array, or a tuple like the inputs"
        )
    names = [input_name(source, position) for position in range(len(values))]
    stacks, axes = [], set()
    for position, (name, value, like) in enumerate(zip(names, values, form.like, strict=True)):
        array = as_array(value, label := f"input {name} of {title(0)}")
        axes.add(own := form.leading_axes(position, array.shape, label))
        stacks.append(array.reshape(math.prod(own), *like.shape))
    if len({len(stack) for stack in stacks} - {1}) > 1:
        raise InputError(f"the inputs of {title(0)} hold batches of different sizes; make them equal")

    def converted(row: int, position: int) -> Array:
        array, label = stacks[position][row % len(stacks[position]), ...], f"input {names[position]}"
        dtype, scaling = form.like[position].dtype, quantization_of_input(source, position)
        return converted_to(array, dtype, scaling, f"{label} of {title(row)}")

    leading = max(axes, key=lambda each: (math.prod(each), len(each)), default=())
    rows = range(math.prod(leading))
    return leading, ([converted(row, position) for position in range(len(stacks))] for row in rows)


def _stack_of(array: Array, shape: tuple[int, ...], label: str) -> Array:
    """`array` as one or more samples of `shape`, along a new first axis."""
    if shape in (array.shape, (1, *array.shape)):
        return array.reshape(1, *shape)
    if array.size and array.shape[1:] == shape:
        return array
    # The only axis of a vector is as likely to hold features as a batch.
    batched = len(shape) > 1 and array.shape[1:] == shape[1:]
    if array.size and batched and shape[0] and len(array) % shape[0] == 0:
        return array.reshape(-1, *shape)
    raise InputError(
        f"{label} has shape {shape_text(array.shape)} but the input has {shape_text(shape)}; "
        "give that shape, or a whole number of such batches"
    )
