"""The names of a model's outputs, and the choice among them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

from ..source import output_positions

_Output = TypeVar("_Output")


@dataclass(frozen=True)
class Kept:
    """The outputs to keep. Only a trace or a run tells which there are."""

    choices: tuple[tuple[str | int, ...], ...] = ()
    """Each chooses among those that the one before it left."""

    def narrowed(self, wanted: Sequence[str | int]) -> "Kept":
        return Kept((*self.choices, tuple(wanted)))

    def among(self, outputs: Sequence[_Output]) -> list[tuple[str, _Output]]:
        """Each with the name that it has in the whole model."""
        named = [(f"output_{i}" if len(outputs) > 1 else "output", x) for i, x in enumerate(outputs)]
        for wanted in self.choices:
            named = [named[i] for i in output_positions(wanted, [name for name, _ in named])]
        return named
