"""Files that hold many samples, for calibration or an evaluation. They are read one sample at a time."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, repeat
from pathlib import Path
from typing import Any

import numpy as np

from hilt.passes.base.errors import InputError
from hilt.passes.base.program import Array, Port
from hilt.passes.frontends.samples import SampleForm
from hilt.passes.frontends.source import InputSpec

from .arrays import Files, Slot, find_arrays
from .raw_types import RawTypes
from .stored import StoredArray, is_archive

Sample = tuple[Array, ...]

_LABELS = Slot("labels", np.dtype(np.int64), (None,))


@dataclass(frozen=True)
class SampleFiles:
    names: Sequence[str]
    groups: Sequence[Sequence[StoredArray]]
    """Each has an array for each input."""

    scaled: Mapping[int, Port]
    """By position, the inputs whose files may hold the integers that the device stores."""

    @classmethod
    def find(
        cls,
        items: Sequence[Files],
        slots: Sequence[Slot],
        types: RawTypes,
        key: str,
        scaled: Mapping[int, Port] | None = None,
    ) -> "SampleFiles":
        """`key` is that of the case file, and the command's flag."""
        groups = []
        for files in (each for item in items for each in _groups_in(item, len(slots))):
            try:
                groups.append(find_arrays(files, slots, "input", types, f"{key}_type"))
            except InputError as error:
                nesting = (
                    f"\n  the files of each sample go in a list of their own, or after a --{key} of their own"
                )
                raise InputError(f"{key}: {error}{nesting * (len(slots) not in (1, len(files)))}") from None
        return cls([slot.name for slot in slots], groups, scaled or {})

    def first(self, specs: Sequence[InputSpec]) -> list[Array]:
        """Inputs to deploy the model for. An open axis takes its length from the file, or 1 for a batch."""
        arrays = []
        for position, (spec, stored) in enumerate(zip(specs, self.groups[0], strict=True)):
            if not all(stored.shape):
                raise InputError(f"{stored.path} holds no samples for input '{spec.name}'; save some")
            shape = _shape_for(spec, stored.shape)
            (values,) = stored.pieces((min(math.prod(shape), math.prod(stored.shape)),), 1)
            arrays.append(self._in_source_type(position, np.resize(values, shape)))
        return arrays

    def count(self, form: SampleForm) -> int:
        return sum(max(self._counts(group, form), default=1) for group in self.groups)

    def read(self, form: SampleForm) -> Iterator[Sample]:
        for group in self.groups:
            most, columns = max(counts := self._counts(group, form), default=1), []
            for stored, like, count in zip(group, form.like, counts, strict=True):
                pieces = stored.pieces(like.shape, count)
                columns.append(pieces if count == most else repeat(next(pieces), most))
            for sample in zip(*columns, strict=True):
                yield tuple(self._in_source_type(*each) for each in enumerate(sample))

    def _counts(self, group: Sequence[StoredArray], form: SampleForm) -> list[int]:
        """An array with a single sample goes with each sample of the others."""
        counts = [
            math.prod(form.leading_axes(position, stored.shape, f"input '{name}' in {stored.path}"))
            for position, (name, stored) in enumerate(zip(self.names, group, strict=True))
        ]
        if len(set(counts) - {1}) > 1:
            found = ", ".join(f"{n:,} in {each.path}" for n, each in zip(counts, group, strict=True))
            raise InputError(f"the inputs hold different numbers of samples ({found}); make them equal")
        return counts

    def _in_source_type(self, position: int, array: Array) -> Array:
        port = self.scaled.get(position)
        return port.from_device(array) if port and array.dtype == port.device_dtype else array


def find_labels(files: Sequence[Path], types: RawTypes) -> list[StoredArray]:
    try:
        return [find_arrays([path], [_LABELS], "label", types, "labels_type")[0] for path in files]
    except InputError as error:
        raise InputError(f"labels: {error}") from None


class LabelledFiles:
    """(sample, label) pairs. Without files of labels, each label is None."""

    def __init__(self, samples: SampleFiles, labels: Sequence[StoredArray], form: SampleForm) -> None:
        self._samples, self._form, self._count = samples, form, samples.count(form)
        self._labels = [replace(each, shape=each.shape or (1,)) for each in labels]
        found = sum(each.shape[0] for each in self._labels)
        if labels and found != self._count:
            paths = ", ".join(str(each.path) for each in labels)
            raise InputError(
                f"there are {self._count:,} samples but {found:,} labels in {paths}; "
                "save one label for each sample, along the first axis"
            )

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[tuple[Sample, Any]]:
        labels = chain.from_iterable(each.pieces(each.shape[1:], each.shape[0]) for each in self._labels)
        samples = self._samples.read(self._form)
        return zip(samples, labels if self._labels else repeat(None, self._count), strict=True)


def _groups_in(files: Files, input_count: int) -> list[Files]:
    """Files that each stand for all the inputs, as a shell's pattern gives them, are each a group."""
    if isinstance(files, Mapping) or not (input_count == 1 or all(map(is_archive, files))):
        return [files]
    return [[path] for path in files]


def _shape_for(spec: InputSpec, stack: tuple[int, ...]) -> tuple[int, ...]:
    if spec.shape is None:
        return (1, *stack[1:])
    rank = len(spec.shape)
    found = stack[1:] if len(stack) == rank + 1 else (1, *((1,) * rank + stack)[len(stack) + 1 :])
    return tuple(own if wanted is None else wanted for wanted, own in zip(spec.shape, found, strict=False))
