"""A user's model, opened."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir

from ..base.capabilities import Precision
from ..base.errors import ConfigError, Refusal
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

    precision: Precision = "fp32"
    """What the model computes in where its graph has float32. Known once it has been imported."""

    state: Sequence[str] = ()
    """The names of the tensors that it keeps from run to run, known after `initial_state`.

    They are its graph's last inputs and, as the run leaves them, its last outputs. So too for `run`.
    """

    unkept_state: Refusal | None = None
    """Why the program holds only for the model's first run, if that is so."""

    def taking(self, args: Sequence[object], kwargs: Mapping[str, object]) -> "GraphSource":
        """The model as it is called with arguments like these."""
        return self

    def flatten(self, args: Sequence[object], kwargs: Mapping[str, object]) -> Sequence[object]:
        """The value of each input among the arguments of a call."""
        return positional(self, args, kwargs)

    def flatten_sample(self, sample: object, like: Sequence[Array], title: str) -> Sequence[object]:
        """The same for a sample of data. `like` stands in for what a sample may leave out."""
        return sample if isinstance(sample, tuple | list) else (sample,)

    def unflatten(self, inputs: Sequence[Array]) -> tuple[Sequence[object], Mapping[str, object]]:
        """The arguments of a call with these inputs."""
        return inputs, {}

    def input_names(self) -> Sequence[str]:
        """Empty if it has none for them."""
        return [spec.name for spec in self.inputs or ()]

    def held(self, position: int, array: Array, label: str) -> Array:
        """An input in the type that the graph has for it."""
        return array

    def presented(self, outputs: Sequence[Array]) -> list[Array]:
        """The graph's outputs as the model returns them."""
        return list(outputs)

    def initial_state(self, inputs: Sequence[Array]) -> list[Array]:
        return []

    def stepper(self) -> Callable[[Sequence[Array]], list[Array]]:
        """As `run` without the state, which this function keeps as the model itself would."""
        return self.run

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


class Case(NamedTuple):
    inputs: Sequence[Array]
    expected: Sequence[Array] | None


@dataclass(frozen=True)
class ProgramSource:
    """A model that is deployed as it is: quantized TFLite, Vela's output, ExecuTorch's, or TOSA."""

    name: str
    inputs: tuple[InputSpec, ...]
    segment: Segment
    """The whole file."""

    cases: Sequence[Case] = field(default=(), kw_only=True)
    """Those that the file brings along."""


Source = GraphSource | ProgramSource

Outputs = Sequence[str | int]


def positional(source: Source, args: Sequence[object], kwargs: Mapping[str, object]) -> Sequence[object]:
    if kwargs:
        raise ConfigError(
            f"{source.name} is no PyTorch model, so it takes no `kwargs`; pass its inputs in order"
        )
    return args


def input_name(source: Source, position: int) -> str:
    """For messages: in quotes, or else its position."""
    if isinstance(source, ProgramSource):
        names = [spec.name for spec in source.inputs]
    else:
        names = [*own, *source.state] if (own := source.input_names()) else []
        if source.inputs is None and position < len(names):  # a path, which has its own quotes
            return names[position]
    return f"'{names[position]}'" if position < len(names) else str(position)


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
