"""A user's model, opened."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir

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
        """A new graph at `graph.OPSET`, with one input per array and the source's outputs, both in order."""

    @abstractmethod
    def run(self, inputs: Sequence[Array]) -> list[Array]:
        """The outputs of the untouched model in its own framework."""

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


def output_positions(wanted: Sequence[str | int], names: Sequence[str]) -> list[int]:
    return [names.index(each) if isinstance(each, str) else range(len(names))[each] for each in wanted]
