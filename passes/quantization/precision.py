"""Which layers the user wants in 16 bits."""

import re
from collections.abc import Collection, Iterable, Mapping
from difflib import get_close_matches

import onnx_ir as ir

from ..base.errors import ConfigError
from ..base.printable import printable
from ..graph.provenance import folded_names, source_of

Activations = str | Mapping[str, str]
"""A type for all layers, or one for each pattern of names."""

_NEAREST = 3


def in_16_bits(activations: Activations, names: Iterable[str]) -> set[str]:
    """Of several patterns that match a name, the one that spells out most of it counts, and then int16."""
    if isinstance(activations, str):
        return set(names) if activations == "int16" else set()
    patterns = [
        (_compiled(key), len(key.replace("*", "")), kind) for key, kind in activations.items() if "*" in key
    ]

    def is_wide(name: str) -> bool:
        if name in activations:
            return activations[name] == "int16"
        found = ((length, kind == "int16") for pattern, length, kind in patterns if pattern.fullmatch(name))
        return max(found, default=(0, False))[1]

    return set(filter(is_wide, set(names)))


def wide_layers(graph: ir.Graph, activations: Activations) -> set[str]:
    """The names on a lowered graph's nodes. A layer is wide if one that was folded into it is."""
    pairs = folded_names(graph) | {(name, name) for name, _ in map(source_of, graph)}
    wide = in_16_bits(activations, (name for name, _ in pairs))
    return {into for name, into in pairs if name in wide}


def layer_names(model: ir.Model) -> dict[str, None]:
    """In order."""
    graphs = [model.graph, *(function.graph for function in model.functions.values())]
    return dict.fromkeys(source_of(node)[0] for graph in graphs for node in graph.all_nodes())


def unmatched(activations: Activations, names: Collection[str]) -> list[str]:
    keys = () if isinstance(activations, str) else (key for key in activations if key not in names)
    return [key for key in keys if key != "*" and not any(map(_compiled(key).fullmatch, names))]


def require_matches(activations: Activations, names: Collection[str], model: str) -> None:
    for key in unmatched(activations, names):
        if inside := next((name for name in names if re.match(re.escape(key) + r"[./]", name)), None):
            cure = f"for the layers inside it, write '{inside[: len(key) + 1]}*'"
        else:
            nearest = get_close_matches(key.replace("*", ""), names, _NEAREST, cutoff=0)
            cure = f"the nearest names are {', '.join(map(repr, nearest))}"
        raise ConfigError(
            printable(
                f"activations: '{key}' matches no layer of {model}; {cure} (`hilt check --layers` lists them)"
            )
        )


def _compiled(pattern: str) -> re.Pattern[str]:
    """Only `*` is special, since names hold brackets. Atomic groups keep many stars from taking long."""
    first, *rest = map(re.escape, pattern.split("*"))
    middle = "".join(f"(?>.*?{part})" for part in rest[:-1])
    return re.compile(first + middle + (f".*{rest[-1]}" if rest else ""), re.DOTALL)
