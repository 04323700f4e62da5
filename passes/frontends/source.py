"""A user's model, opened."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir

from ..base.errors import ConfigError
from ..base.program import Array, Segment


@dataclass(frozen=True)
class InputSpec:
    name: str
    dtype: np.dtype[Any]
    shape: tuple[int | None, ...] | None
    """None stands for a dynamic dimension, or for an unknown rank."""

    valid_values: range | tuple[int, ...] | None = None
    """For making up integers: the range of an index, or the only values that a shape input can hold."""


class GraphSource(ABC):
    """A model that goes through the pass stack."""

    name: str
    framework: str
    """What `run` uses, such as "ONNX Runtime"."""

    inputs: tuple[InputSpec, ...] | None
    """None where the model does not say, as with a `torch.nn.Module`."""

    float_dtype: np.dtype[Any] = np.dtype(np.float32)
    """The type that float inputs get where `inputs` is None."""

    @abstractmethod
    def import_graph(self, inputs: Sequence[Array]) -> ir.Model:
        """A new graph at `graph.OPSET`, with one input per array and the source's outputs, both in order.

        An input whose value it takes as a constant has `meta["folded"]` set.
        """

    @abstractmethod
    def run(self, inputs: Sequence[Array]) -> list[Array]:
        """The outputs of the untouched model in its own framework."""

    def snapshot(self) -> "GraphSource":
        """The model as it is now, where the user could still change it."""
        return self

    def run_in_float64(self, inputs: Sequence[Array]) -> list[Array] | None:
        """As `run`, with all floats widened. None if the framework cannot do that."""
        return None

    def intermediates(self, inputs: Sequence[Array]) -> list[Array]:
        """Every tensor that the framework computes on the way, in any order. Empty if it does not tell."""
        return []


@dataclass(frozen=True)
class ProgramSource:
    """A model that is deployed as it is: quantized TFLite, Vela's output, or TOSA."""

    name: str
    inputs: tuple[InputSpec, ...]
    segment: Segment


Source = GraphSource | ProgramSource

Outputs = Sequence[str | int]


def output_positions(wanted: Outputs, names: Sequence[str]) -> list[int]:
    """Digits are a position only if no output has that name, since a command line has nothing but text."""
    positions = []
    for each in wanted:
        key = int(each) if isinstance(each, str) and each not in names and each.isdecimal() else each
        if key not in names and key not in range(-len(names), len(names)):
            listed = ", ".join(f"{position}: '{name}'" for position, name in enumerate(names))
            raise ConfigError(f"the model has no output {each!r}; give names or positions of these: {listed}")
        positions.append(names.index(key) if isinstance(key, str) else key % len(names))
        if positions[-1] in positions[:-1]:
            raise ConfigError(f"outputs names '{names[positions[-1]]}' twice; name each once")
    return positions
