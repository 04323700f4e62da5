"""Reads a data set one sample at a time, and fills the deployment's batches with them."""

import sys
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from typing import Any

import numpy as np

from hilt.passes.base.errors import InputError
from hilt.passes.base.program import Array, Program
from hilt.passes.frontends.arrays import numpy_of
from hilt.passes.frontends.samples import SampleForm, split_sample
from hilt.passes.frontends.source import GraphSource, Source

MAX_SAMPLES = 10_000_000

_PAIRS = "(sample, label) pairs"


@dataclass(frozen=True)
class Sample:
    index: int
    inputs: Sequence[Array]
    label: Any


@dataclass(frozen=True)
class DeferredData:
    """Pairs that can be read only once the shape of one sample is known, as those of files."""

    read: Callable[[SampleForm], Iterable[Any]]


def form_of(source: Source, program: Program, example: Sequence[Array]) -> SampleForm:
    """The first axis is a batch if every input and output has it, with one length."""
    if not program.output_names:
        raise InputError(f"{source.name} has no outputs, so there is nothing to score")
    kept = len(source.state) if isinstance(source, GraphSource) else 0
    whole, example = example, example[: len(example) - kept]
    lengths = {len(array) if array.ndim > 1 else 0 for array in example}
    if len(lengths) != 1 or (batch := lengths.pop()) < 2:
        return SampleForm(example)
    is_split = len(program.segments) > 1 and isinstance(source, GraphSource)
    outputs = source.run(whole) if is_split else (program.file or program.segments[0]).outputs  # type: ignore[union-attr]
    if any(each.shape[:1] != (batch,) for each in outputs[: len(outputs) - kept]):
        return SampleForm(example)
    return SampleForm([array[:1] for array in example], batch)


class DataSet:
    """It can be read once."""

    def __init__(self, data: object, source: Source, form: SampleForm) -> None:
        data = data.read(form) if isinstance(data, DeferredData) else data
        self._source, self._form, self._first_count = source, form, 1
        sampler = getattr(getattr(data, "batch_sampler", None), "sampler", None)
        self._is_batched = getattr(data, "batch_sampler", None) is not None  # as a DataLoader's
        samples = self._reader = self._read(_items(data))
        if (first := next(samples, None)) is None:
            raise InputError(f"data holds no samples (a generator can be read only once); pass {_PAIRS}")
        self._samples = chain([first], samples)
        self.expected_count = _length(sampler) or _length(data) * self._first_count or None
        """For showing progress. It may be off where the data comes in batches."""

    def batches(self) -> Iterator[tuple[list[Sample], Sequence[Array]]]:
        """The samples of each inference, and its inputs. The last sample fills up a short batch."""
        size = self._form.batch
        while samples := list(islice(self._samples, size)):
            rows = [each.inputs for each in samples] + [samples[-1].inputs] * (size - len(samples))
            yield samples, rows[0] if size == 1 else list(map(np.concatenate, zip(*rows, strict=True)))

    def close(self) -> None:
        """Let go of the data's files and a loader's processes, which a traceback would keep."""
        self._reader.close()

    def _read(self, items: Iterable[Any]) -> Generator[Sample, None, None]:
        index = 0
        for number, item in enumerate(items):
            title = partial(_title, number, index)
            values, label = _pair(item, title(0))
            shape, rows = split_sample(self._source, values, self._form, title)
            count = int(np.prod(shape))
            self._is_batched |= count > 1
            if not index:
                self._first_count = count
            labels = _split_label(label, shape or (1,) * self._is_batched, title(0))
            for row, own in zip(rows, labels, strict=True):
                if index == MAX_SAMPLES:
                    raise InputError(f"data has more than {MAX_SAMPLES:,} samples; evaluate on fewer")
                yield Sample(index, row, own)
                index += 1


def _title(item: int, first: int, row: int) -> str:
    return f"sample {first + row}" + (f" (in item {item} of the data)" if item != first + row else "")


def _items(data: Any) -> Iterable[Any]:
    if not isinstance(data, str | bytes | Mapping):
        if isinstance(data, Iterable):
            return data
        if hasattr(data, "__getitem__"):  # a map-style Dataset need not raise IndexError at its end
            return map(data.__getitem__, range(len(data))) if hasattr(data, "__len__") else iter(data)
    raise InputError(
        f"data is of type {type(data).__name__}; pass an iterable of {_PAIRS}, such as zip(samples, labels), "
        "a Dataset or a DataLoader"
    )


def _length(data: Any) -> int:
    try:
        return len(data)
    except (TypeError, NotImplementedError):  # a DataLoader has the method even where its data lacks it
        return 0


def _pair(item: object, title: str) -> Sequence[Any]:
    if not isinstance(item, tuple | list):
        raise InputError(
            f"{title} is of type {type(item).__name__}, and data must yield {_PAIRS}; pass zip(samples, "
            "labels), or the label None for the source's own answer"
        )
    if len(item) != 2:
        raise InputError(
            f"{title} has {len(item)} value(s), and data must yield {_PAIRS}; "
            "several inputs go in a tuple of their own, as in ((a, b), label)"
        )
    return item


def _split_label(label: Any, shape: tuple[int, ...], title: str) -> Iterable[Any]:
    """One for each sample of a batch with these leading axes, as a DataLoader's collation is undone."""
    if not shape:
        return [_plain(label)]
    count = int(np.prod(shape))
    if label is None:
        return [None] * count
    if isinstance(label, Mapping) and label:
        columns = [_split_label(each, shape, title) for each in label.values()]
        return [dict(zip(label, row, strict=True)) for row in zip(*columns, strict=True)]
    if isinstance(label, tuple | list):
        if label and all(_is_column(each, count) for each in label):
            return list(zip(*(_split_label(each, shape, title) for each in label), strict=True))
        if len(label) == count:
            return list(map(_plain, label))
        found = len(label)
    elif isinstance(array := numpy_of(label), np.ndarray) and array.ndim:
        if array.shape[: len(shape)] == shape:
            array = array.reshape(count, *array.shape[len(shape) :])
        if (found := len(array)) == count:
            return map(_plain, array)
    else:
        found = 1
    if count == 1:
        return [_plain(label)]
    raise InputError(
        f"the batch that begins with {title} has {count} samples but {found} label(s); "
        "give one label for each, along a first axis"
    )


def _is_column(value: object, count: int) -> bool:
    """Collation turns the samples' tuples into one list, with a tensor for each of their fields."""
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor) and value.shape[:1] == (count,)


def _plain(label: Any) -> Any:
    """With NumPy's arrays for torch's. They are copies, since a loader may use its buffers again."""
    if type(label) is dict:
        return {key: _plain(each) for key, each in label.items()}
    if type(label) in (tuple, list):
        return type(label)(map(_plain, label))
    array = numpy_of(label)
    return np.array(array)[()] if isinstance(array, np.ndarray) else label
