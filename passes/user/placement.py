"""A user's pass, and its place among hilt's. The options load this file, so it imports nothing heavy."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from difflib import get_close_matches
from functools import partial
from typing import Any, Literal

from ..base.errors import ConfigError

FIRST, QUANTIZE = "canonicalise", "quantize"

Relation = Literal["before", "instead_of", "after"]


@dataclass(frozen=True)
class Pass:
    """A function that changes an `onnx_ir.Model` in place, or an `onnx_ir` pass, and where it is to run."""

    function: Callable[[Any], object]
    _: KW_ONLY
    before: str | None = None
    after: str | None = None
    instead_of: str | None = None

    def __post_init__(self) -> None:
        if isinstance(self.function, type):
            raise ConfigError(f"the pass {self.function.__name__} is a class; pass an instance of it")
        if not callable(self.function):
            raise ConfigError(
                f"{self.function!r} is not a pass; give a function of an onnx_ir.Model, or an onnx_ir pass"
            )
        places = [each for each in (self.before, self.after, self.instead_of) if each is not None]
        if len(places) > 1 or not all(isinstance(each, str) for each in places):
            raise ConfigError(
                f"the pass '{self.name}' needs one place; name a stage as before=, after= or instead_of="
            )

    @property
    def name(self) -> str:
        function = self.function
        while isinstance(function, partial) and not hasattr(function, "__name__"):
            function = function.func
        return str(getattr(function, "__name__", type(function).__name__))


@dataclass(frozen=True)
class Placed:
    name: str
    function: Callable[[Any], object]
    relation: Relation
    anchor: str
    """One of hilt's passes."""

    @property
    def is_early(self) -> bool:
        """Whether it sees the graph before anything depends on the target."""
        return self.anchor == FIRST


def placed(given: object, own: Sequence[str], reserved: Sequence[str]) -> tuple[Placed, ...]:
    """Those that share a place are in their order. `own` are hilt's passes, and `reserved` other stages."""
    found: list[Placed] = []
    counts = Counter[str]()
    for item in given if isinstance(given, list | tuple) else [given]:
        each = item if isinstance(item, Pass) else Pass(item)  # type: ignore[arg-type]
        if each.name in (*own, *reserved) and each.name != each.instead_of:
            cure = f', or pass Pass({each.name}, instead_of="{each.name}")' * (each.name in own)
            raise ConfigError(f"hilt has a stage '{each.name}' of its own; rename your pass{cure}")
        counts[each.name] += 1
        name = each.name if counts[each.name] == 1 else f"{each.name}_{counts[each.name]}"
        relation: Relation = "before" if each.before else "instead_of" if each.instead_of else "after"
        anchor, names = getattr(each, relation) or FIRST, [other.name for other in found]
        if anchor in own:
            _require_replaceable(name, relation, anchor)
            found.append(Placed(name, each.function, relation, anchor))
        elif anchor in names and relation != "instead_of":
            index = names.index(anchor)
            place = found[index].relation, found[index].anchor
            found.insert(index + (relation == "after"), Placed(name, each.function, *place))
        else:
            close = "".join(f"; did you mean '{x}'?" for x in get_close_matches(anchor, [*own, *names], n=1))
            raise ConfigError(
                f"the pass '{name}' has {relation}='{anchor}', which is none of hilt's passes{close}\n"
                f"  passes: {', '.join(own)}"
            )
    return tuple(found)


def _require_replaceable(name: str, relation: Relation, anchor: str) -> None:
    if (relation, anchor) == ("instead_of", QUANTIZE):
        raise ConfigError(
            f"the pass '{name}' cannot replace '{QUANTIZE}', since a pass must keep the outputs at float "
            "tolerance; quantize the model first, and check it with source= the float model"
        )
