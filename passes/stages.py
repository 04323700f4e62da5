"""The graph after each pass of a lowering, for the user to look at."""

from dataclasses import dataclass, field
from functools import cached_property

import onnx
import onnx_ir as ir

from .base.cache.encoding import digest
from .graph.cache_key import describe
from .graph.host import to_proto


@dataclass(frozen=True)
class Stage:
    """What one pass did."""

    _before: ir.Model = field(repr=False)
    _after: ir.Model = field(repr=False)

    @cached_property
    def changed(self) -> bool:
        return digest(describe(self._before)) != digest(describe(self._after))

    @property
    def model(self) -> onnx.ModelProto:
        """The graph after the pass, with the definitions of the `hilt` ops in it."""
        return to_proto(self._after.clone())

    def __repr__(self) -> str:
        return f"Stage(changed={self.changed})"


class StageLog:
    """An observer of the passes. Its copies share their weights."""

    def __init__(self, imported: ir.Model) -> None:
        self.stages: dict[str, Stage] = {}
        self._last = imported.clone()

    def __call__(self, name: str, model: ir.Model) -> None:
        """A name comes again if hilt has then lowered what a user's pass left."""
        before, self._last = self._last, model.clone()
        self.stages.setdefault(name, Stage(before, self._last))
