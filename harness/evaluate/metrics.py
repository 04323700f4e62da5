"""The forms of `metric`. Each is measured once for the device and once for the source."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from copy import deepcopy
from numbers import Real
from reprlib import repr as short
from typing import Any, Protocol

import numpy as np

from hilt.passes.base.errors import ConfigError, InputError
from hilt.passes.base.program import Array
from hilt.passes.frontends.arrays import numpy_of
from hilt.passes.frontends.files import first_line

from ..text import did_you_mean
from .score import METRICS

Outputs = Sequence[Array]
"""One sample's, in real values."""

_ROUNDING = 1e-9
"""Of a mean, and far below one sample's share of it."""


class Accumulator(Protocol):
    def update(self, outputs: Any, label: Any, /) -> object: ...

    def compute(self) -> Any: ...


MetricForm = str | Callable[[Any, Any], Any] | Accumulator


class Metric(ABC):
    """Of one side. Higher is better."""

    name: str
    chance: float | None = None
    """What guessing would score, where that is known."""

    @abstractmethod
    def add(self, outputs: Outputs, label: Any, source: Outputs | None) -> float:
        """Returns the sample's own value, or 0 where it has none."""

    @abstractmethod
    def result(self) -> float: ...


def metric_of(form: Any) -> Metric:
    """A fresh one."""
    if isinstance(form, str):
        if form not in METRICS:
            raise ConfigError(
                f"unknown metric '{form}'{did_you_mean(form, METRICS)} (there are {', '.join(METRICS)}, "
                "and in Python a function of (outputs, label))"
            )
        return _Cosine() if form == "cosine" else _TopK(int(form.removeprefix("top")))
    if isinstance(form, type):
        raise ConfigError(f"metric is the class {form.__name__}; pass an object of it: {form.__name__}()")
    if hasattr(form, "update") and hasattr(form, "compute"):
        return _Accumulated(form)
    if callable(form):
        return _Function(form)
    raise ConfigError(
        f"metric must be {', '.join(map(repr, METRICS))}, a function of (outputs, label), or an object with "
        f"update(outputs, label) and compute(), not {short(form)}"
    )


def has_dropped(device: float, source: float, max_drop: float) -> bool:
    """In floats, 0.73 - 0.72 is more than 0.01."""
    return source - device > max_drop + _ROUNDING * max(abs(source), abs(device))


def top_answers(output: Array) -> Array | None:
    """Of equal scores the first wins, as in argmax. -1 stands for NaN. None for a single real number."""
    if _holds_answers(output):
        return output.squeeze()
    if output.size < 2:
        return None
    scores = output.squeeze()
    return np.where(np.isnan(scores).any(axis=-1), -1, scores.argmax(axis=-1))


class _Mean(Metric):
    _sum, _count = 0.0, 0

    def add(self, outputs: Outputs, label: Any, source: Outputs | None) -> float:
        value = self._value(outputs, label, source)
        self._sum, self._count = self._sum + value, self._count + 1
        return value

    def result(self) -> float:
        return _number(self._sum / self._count, f"the mean of {self.name}")

    @abstractmethod
    def _value(self, outputs: Outputs, label: Any, source: Outputs | None) -> float: ...


class _TopK(_Mean):
    """On the first output, whose last axis that is longer than 1 holds the classes."""

    def __init__(self, k: int) -> None:
        self.name, self._k = f"top{k}", k

    def _value(self, outputs: Outputs, label: Any, source: Outputs | None) -> float:
        own, judged = outputs[0], (source or outputs)[0]
        is_answer, scores = _holds_answers(judged), own.squeeze()
        classes = 1 if is_answer or judged.size < 2 else judged.squeeze().shape[-1]
        if classes <= self._k and not (is_answer and self._k == 1):
            raise ConfigError(
                f"{self.name} needs scores for more than {self._k} class(es), and the model's first output "
                f"is {judged.dtype}{list(judged.shape)}; choose another metric, or use `outputs`"
            )
        if source and np.isnan(judged).any():
            raise InputError("the source gives NaN for it; correct the sample or leave it out")
        answers = top_answers(judged)
        assert answers is not None
        if label is None:
            _require_source(source, "a label of None")
        else:
            answers = self._classes(label, answers, None if is_answer else classes)
        if own.shape != judged.shape:
            return 0.0
        if is_answer:
            return float(np.mean(scores == answers))
        self.chance = self._k / classes
        right = np.take_along_axis(scores, answers[..., None], axis=-1)
        ahead = (scores > right) | ((scores == right) & (np.arange(classes) < answers[..., None]))
        return float(np.mean((ahead.sum(axis=-1) < self._k) & ~np.isnan(scores).any(axis=-1)))

    def _classes(self, label: Any, like: Array, count: int | None) -> Array:
        try:
            array = np.asarray(label)
        except ValueError:  # a ragged list
            array = np.asarray(None)
        is_whole = array.dtype.kind in ("iu", "iub")[like.dtype == bool] or (
            array.dtype.kind == "f" and bool(np.all(np.isfinite(array) & (array == np.rint(array))))
        )
        if array.dtype.kind in "iubf" and array.squeeze().shape != like.shape:
            wanted = f"class indices of shape {list(like.shape)}" if like.ndim else "one class index"
            raise InputError(
                f"its label has shape {list(array.shape)}, and {self.name} takes {wanted}; "
                "of a one-hot label, pass the argmax"
            )
        if not is_whole:
            raise InputError(
                f"its label is {short(array.tolist() if array.dtype != object else label)}, and {self.name} "
                "takes the index of a class; pass a whole number, or a metric of your own"
            )
        if count and (outside := (array < 0) | (array >= count)).any():
            raise InputError(
                f"its label is {array[outside].flat[0]}, and the model has {count} classes; "
                f"number them from 0 to {count - 1}, in the order of the model's scores"
            )
        return array.squeeze().astype(np.int64)


class _Cosine(_Mean):
    """Of the output that is least like the source's."""

    name = "cosine"

    def _value(self, outputs: Outputs, label: Any, source: Outputs | None) -> float:
        source = _require_source(source, "cosine")
        if any(np.isnan(each).any() for each in source):
            raise InputError("the source gives NaN for it; correct the sample or leave it out")
        return min(map(_cosine, outputs, source))


class _Function(_Mean):
    def __init__(self, function: Callable[[Any, Any], Any]) -> None:
        name = str(getattr(function, "__name__", type(function).__name__))
        self.name, self._function = _own_name(name), function

    def _value(self, outputs: Outputs, label: Any, source: Outputs | None) -> float:
        hint = " (for a label of None it gets the source's outputs)" * (label is None)
        return _number(self._function(*_arguments(outputs, label, source)), self.name + hint)


class _Accumulated(Metric):
    def __init__(self, original: Any) -> None:
        self.name = _own_name(type(original).__name__)
        try:
            self._own = own = deepcopy(original)
        except Exception as error:  # the user's class may raise anything
            raise ConfigError(
                f"the device and the source each need a copy of the metric {self.name}, and copy.deepcopy "
                f"fails ({first_line(error)}); give it a __deepcopy__, or pass a function"
            ) from None
        # With one state for both sides, the two would always score the same.
        if own is original or own.update is original.update or _has_mutable_class_state(original):
            raise ConfigError(
                f"the device and the source each need a copy of the metric {self.name}, and its copies could "
                "share their state; write it as a class that sets its lists and counts in __init__"
            )
        if callable(reset := getattr(own, "reset", None)):
            reset()

    def add(self, outputs: Outputs, label: Any, source: Outputs | None) -> float:
        self._own.update(*_arguments(outputs, label, source))
        return 0.0

    def result(self) -> float:
        return _number(self._own.compute(), f"{self.name}.compute()")


def _has_mutable_class_state(metric: object) -> bool:
    """Such as `values = []` in the class's body, which no copy of an object copies."""
    own = getattr(metric, "__dict__", {})
    used = {name for each in ("update", "compute") for name in _names_in(getattr(metric, each))}
    return any(
        name in used and name not in own and type(value) in (list, dict, set) and not value
        for kind in type(metric).__mro__
        for name, value in vars(kind).items()
    )


def _names_in(method: object) -> Sequence[str]:
    return getattr(getattr(method, "__code__", None), "co_names", ())


def _own_name(name: str) -> str:
    """A baseline must not take the user's metric for one of hilt's."""
    return "metric" if name == "<lambda>" else f"{name}()" if name in METRICS else name


def _arguments(outputs: Outputs, label: Any, source: Outputs | None) -> tuple[list[Array], Any]:
    """Copies, since the user's code may change them, and both sides and the references still need them."""
    label = list(_require_source(source, "a label of None")) if label is None else label
    return [each.copy() for each in outputs], deepcopy(label)


def _require_source(source: Outputs | None, what: str) -> Outputs:
    if source is None:
        raise ConfigError(
            f"{what} needs the source's outputs, and nothing can run this model on the host; "
            "give labels and a metric of them, or evaluate the model that it was made from"
        )
    return source


def _holds_answers(output: Array) -> bool:
    """As after an ArgMax. Narrow integers are the scores of a model whose scales are not known."""
    return output.dtype.kind in "iub" and (output.size == 1 or output.dtype.itemsize >= 4)


def _cosine(actual: Array, expected: Array) -> float:
    if actual.shape != expected.shape:
        return 0.0
    counted = ~(np.isinf(expected) & (actual == expected))  # such as masks
    a, b = actual[counted].astype(np.float64), expected[counted].astype(np.float64)
    if np.array_equal(a, b):
        return 1.0
    norms = float(np.linalg.norm(a) * np.linalg.norm(b))
    return min(float(a @ b) / norms, 1.0) if 0 < norms < math.inf else 0.0


def _number(value: Any, origin: str) -> float:
    value = numpy_of(value)
    if isinstance(value, np.ndarray) and value.size == 1:
        value = value.flat[0]
    if not isinstance(value, Real | np.bool_):
        found = f"an array of shape {list(value.shape)}" if isinstance(value, np.ndarray) else short(value)
        raise InputError(f"{origin} gave {found}; return one number, the higher the better")
    if not math.isfinite(value):
        raise InputError(f"{origin} gave {value}; return a finite number, or leave such samples out")
    # float32's 0.73 is 0.73000002, which would tip a drop of just the allowed size.
    return float(str(value)) if isinstance(value, np.floating) else float(value)
