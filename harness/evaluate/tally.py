"""The figures of an evaluation so far, and the few inferences that are worth keeping."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from hilt.passes.base.errors import HiltError, InputError
from hilt.passes.base.program import Array, Port

from ..call import Call
from ..compare.differences import closeness_db, errors, magnitudes
from ..compare.verdict import Verdict
from .metrics import MetricForm, Outputs, metric_of, top_answers
from .samples import Sample
from .score import Score

WORST, FARTHEST = 10, 2


@dataclass(eq=False)
class Inference:
    """One run of the whole program."""

    indices: range
    """Of its samples."""

    call: Call
    """Its runs hold the very outputs that were scored."""

    verdict: Verdict | None = None
    """Against the references, once those have run."""

    is_held: bool = False

    def __str__(self) -> str:
        first, last = self.indices[0], self.indices[-1]
        return f"sample {first}" if first == last else f"the batch of samples {first} to {last}"


class _Highest:
    """Among equals the earliest stay."""

    def __init__(self, count: int) -> None:
        self._count = count
        self.entries: list[tuple[tuple[float, ...], int, Inference]] = []

    def offer(self, key: tuple[float, ...], index: int, inference: Inference) -> None:
        self.entries.append((key, index, inference))
        self.entries.sort(key=lambda entry: entry[0], reverse=True)
        del self.entries[self._count :]


class Tally:
    def __init__(self, metric: MetricForm) -> None:
        self._device, self._source = metric_of(metric), metric_of(metric)
        self._samples, self._has_source = 0, False
        self._agreeing: float | None = 0.0
        self._energies: Array = np.zeros(())
        """Of the signal and of the noise, for each output."""

        self._worst, self._farthest = _Highest(WORST), _Highest(FARTHEST)
        self.has_labels = False

    @property
    def worst(self) -> list[Inference]:
        return [inference for *_, inference in self._worst.entries]

    @property
    def farthest(self) -> list[Inference]:
        """Those with the largest error in one value, where a fault shows that costs none of the metric."""
        return [inference for *_, inference in self._farthest.entries]

    @property
    def chance(self) -> float | None:
        return self._device.chance

    def add(
        self,
        sample: Sample,
        inference: Inference,
        ports: Sequence[Port],
        device: Outputs,
        source: Outputs | None,
    ) -> None:
        with _naming(sample, "source"):
            right = self._source.add(source, sample.label, source) if source else 0.0
        with _naming(sample, "device"):
            loss = right - self._device.add(device, sample.label, source)
        self._samples += 1
        self.has_labels |= sample.label is not None and self._device.name != "cosine"
        if source is None:
            self._worst.offer((loss,), sample.index, inference)
            return
        self._has_source = True
        self._energies = self._energies + np.array(list(map(_energies, device, source)))
        agreement = _agreement(device[0], source[0])
        self._agreeing = None if self._agreeing is None or agreement is None else self._agreeing + agreement
        self._worst.offer((loss, -min(map(closeness_db, device, source))), sample.index, inference)
        self._farthest.offer((max(map(_largest_error, ports, device, source)),), sample.index, inference)

    def score(self) -> Score:
        device, worst = self._device.result(), tuple(index for _, index, _ in self._worst.entries)
        if not self._has_source:
            return Score(device, None, None, None, self._samples, worst, self._device.name)
        agreement = None if self._agreeing is None else self._agreeing / self._samples
        sqnr_db = min(_decibels(signal, noise) for signal, noise in self._energies)
        source = self._source.result()
        return Score(device, source, agreement, sqnr_db, self._samples, worst, self._device.name)


@contextmanager
def _naming(sample: Sample, side: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"sample {sample.index}: {error}") from None
    except HiltError:
        raise
    except Exception as error:
        error.add_note(f"hilt was scoring the {side}'s outputs for sample {sample.index}")
        raise


def _agreement(device: Array, source: Array) -> float | None:
    own, right = top_answers(device), top_answers(source)
    if right is None or not right.size:
        return None
    return 0.0 if own is None or device.shape != source.shape else float(np.mean(own == right))


def _energies(device: Array, source: Array) -> tuple[float, float]:
    """An output of another shape, as after a threshold on the host, counts as lost."""
    signal = float(np.square(magnitudes(source)).sum())
    return signal, float(np.square(errors(device, source)).sum()) if device.shape == source.shape else signal


def _largest_error(port: Port, device: Array, source: Array) -> float:
    """In steps, where the output has them."""
    if device.shape != source.shape:
        return math.inf
    return float(errors(device, source).max(initial=0)) / (
        port.quantization.scale if port.quantization else 1
    )


def _decibels(signal: float, noise: float) -> float:
    if not noise:
        return math.inf
    return 10 * math.log10(signal / noise) if signal / noise > 0 else -math.inf
