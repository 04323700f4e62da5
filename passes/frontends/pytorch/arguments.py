"""The arguments of a model's call. Tensors are its inputs, wherever they lie, and the rest are constants."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree as pytree

from hilt.passes.base.errors import ConfigError, InputError
from hilt.passes.base.program import Array

Call = tuple[tuple[Any, ...], dict[str, Any]]

_TENSORS = torch.Tensor, np.ndarray, np.generic
_CONSTANTS = type(None), int, float, complex, str, Enum, torch.dtype, torch.device, torch.Size
_MAX_DEPTH = 32


@dataclass(frozen=True)
class Arguments:
    leaves: Mapping[str, Any]
    """By its path, such as "args[1]['h']", each constant, and `...` for each input."""

    tree: Any

    @classmethod
    def of(cls, args: Sequence[object], kwargs: Mapping[str, object]) -> "Arguments":
        leaves, tree = _flattened(args, kwargs)
        for path, leaf in leaves.items():
            if leaf is not ... and not isinstance(leaf, _TENSORS + _CONSTANTS):
                raise InputError(
                    f"{path} is of type {type(leaf).__name__}; pass tensors, numbers, strings and None, or "
                    "tuples, lists and dicts of them, and give a dataclass to torch.export.register_dataclass"
                )
        return cls({path: ... if isinstance(x, _TENSORS) else x for path, x in leaves.items()}, tree)

    @property
    def paths(self) -> list[str]:
        """Of the inputs."""
        return [path for path, leaf in self.leaves.items() if leaf is ...]

    @property
    def is_flat(self) -> bool:
        return self.paths == [f"args[{index}]" for index in range(len(self.leaves))] and not self.has_empty

    @property
    def has_empty(self) -> bool:
        """Whether an argument is a container with nothing in it."""
        args, kwargs = self.filled([None] * len(self.paths))
        return len(args) + len(kwargs) > len({path.partition("]")[0] for path in self.leaves})

    def filled(self, inputs: Sequence[Any]) -> Call:
        fed = iter(inputs)
        leaves = [next(fed) if leaf is ... else leaf for leaf in self.leaves.values()]
        call: Call = pytree.tree_unflatten(leaves, self.tree)
        return call

    def inputs_in(
        self, args: Sequence[object], kwargs: Mapping[str, object], title: str, like: Sequence[Array] = ()
    ) -> list[object]:
        """Keys may have any order, and a list stands for a tuple.

        A keyword that is left out keeps its constant or, if there is `like`, that input.
        """
        given = _flattened(args, kwargs)[0]
        named = {f"kwargs[{name!r}]" for name in kwargs}
        defaults = dict(self.leaves) | dict(zip(self.paths, like, strict=False))
        for path, value in defaults.items():
            if value is not ... and path.startswith("kwargs") and not path.startswith(tuple(named)):
                given[path] = value
        for path, leaf in self.leaves.items():
            if path not in given:
                raise InputError(f"{title} has no {path}; it needs {self._listed()}")
            if leaf is not ... and repr(given[path]) != repr(leaf):
                found = "a tensor" if isinstance(given[path], _TENSORS) else repr(given[path])
                raise InputError(
                    f"{path} of {title} is {found}, but the model was deployed with {leaf!r}, which is part "
                    "of the program; deploy it again, or pass a tensor there from the start"
                )
        if extra := [path for path in given if path not in self.leaves]:
            raise InputError(
                f"{title} has {extra[0]}, which the model does not take; it needs {self._listed()}"
            )
        return [given[path] for path in self.paths]

    def inputs_in_sample(self, sample: Any, like: Sequence[Array], title: str) -> list[object]:
        first, *others = self._readings(sample)
        for args, kwargs in others:
            with suppress(InputError):
                return self.inputs_in(args, kwargs, title, like)
        return self.inputs_in(*first, title, like)

    def _readings(self, sample: Any) -> Iterator[Call]:
        """The likeliest first, since its error is the one that is shown."""
        args, kwargs = self.filled([None] * len(self.paths))
        is_sequence = isinstance(sample, tuple | list)
        if kwargs and is_sequence and sample and isinstance(sample[-1], Mapping):
            yield tuple(sample[:-1]), dict(sample[-1])
            if len(sample) == 2 and isinstance(sample[0], tuple | list):
                yield tuple(sample[0]), dict(sample[1])
        if kwargs and not args and isinstance(sample, Mapping):
            yield (), dict(sample)
        if is_sequence:
            yield tuple(sample), {}
        yield (sample,), {}

    def _listed(self) -> str:
        return ", ".join(self.leaves) or "nothing"


def checked_keywords(kwargs: object) -> dict[str, Any]:
    if not isinstance(kwargs, Mapping) or not all(isinstance(name, str) for name in kwargs):
        raise ConfigError(
            f"kwargs must map the names of keywords to inputs, and is a {type(kwargs).__name__}"
        )
    return dict(kwargs)


def _flattened(args: Sequence[object], kwargs: Mapping[str, object]) -> tuple[dict[str, Any], Any]:
    call = _plain((tuple(args), checked_keywords(kwargs)), _MAX_DEPTH)
    try:
        pairs, tree = pytree.tree_flatten_with_path(call)
    except ValueError as error:  # a class that is registered without the names of its parts
        raise InputError(f"the inputs cannot be taken apart ({error}); pass tuples, lists or dicts") from None
    return {("args", "kwargs")[path[0].idx] + pytree.keystr(path[1:]): x for path, x in pairs}, tree  # type: ignore[attr-defined]


def _plain(value: Any, depth: int) -> Any:
    """With a dict for each mapping that PyTorch does not know, such as a tokenizer's result."""
    if not depth:
        raise InputError(
            f"the inputs are nested more than {_MAX_DEPTH} deep, or hold themselves; flatten them"
        )
    if type(value) in (tuple, list):
        return type(value)(_plain(each, depth - 1) for each in value)
    if type(value) is dict or (isinstance(value, Mapping) and pytree.tree_is_leaf(value)):
        return {key: _plain(each, depth - 1) for key, each in value.items()}
    return value
