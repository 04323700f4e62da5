"""One run of a whole program, with what belongs to that run and to no other."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from hilt.passes.base.program import Array

from .compare.run import Answer, Run


@dataclass(eq=False)
class Call:
    """It can be judged again later, without another run."""

    inputs: Sequence[Array]
    given: Sequence[object] = ()
    """The inputs as the user gave them, where they may have been quantized since."""

    runs: list[Run] = field(default_factory=list)
    """The device's so far, one for each segment."""

    state: Sequence[Array] | None = None
    """The model's, as the run found it."""

    is_followed: bool = False
    """Whether the models on the host have made this run too."""

    own: Sequence[Array] | None = None
    original: Answer | None = None
    """By position, the outputs of the model with a state of its own, and of its `source`."""
