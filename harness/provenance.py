"""What a call was made from, so that a later run can tell what has changed."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import onnx_ir as ir

from hilt.passes.base.cache.encoding import digest
from hilt.passes.base.cache.results import caching
from hilt.passes.base.errors import HiltError
from hilt.passes.base.program import CompilerOptions, Program
from hilt.passes.base.samples import Samples
from hilt.passes.graph.cache_key import describe
from hilt.targets.engine import Engine

from . import records
from .options import KEYWORDS, Options
from .records import CheckRecord

_DIGITS = 12


def is_wanted() -> bool:
    return any(listener.wants_hashes for listener in records.listeners[-1:])


def short_hash(value: object) -> str:
    return digest(value)[:_DIGITS]


def numbers_in(value: object) -> object:
    """What can be hashed of a user's labels or expected outputs."""
    if isinstance(value, Mapping):
        return [(str(key), numbers_in(each)) for key, each in value.items()]
    if isinstance(value, list | tuple):
        return list(map(numbers_in, value))
    with suppress(Exception):  # whatever the user's own type raises
        if not (array := np.asarray(value)).dtype.hasobject:
            return str(array.dtype), array.shape, array.tobytes()
    return None


@dataclass
class Provenance:
    """A deployment's, which each of its calls adds to. It is empty without a report or a history."""

    hashes: dict[str, str] = field(default_factory=dict)
    settings: dict[str, str] = field(default_factory=dict)
    program: Program | None = None
    _calibration: object = None

    def note_options(self, options: Options, compiler: CompilerOptions | None) -> None:
        given: Mapping[str, Any] = options
        named = {
            key: given[key]
            for key, each in KEYWORDS.items()
            if not each.is_model and given[key] != each.default
        }
        if compiler:  # whose flags name no folder
            named |= {
                "compiler_flags": compiler.flags,
                "compiler_files": compiler.files and short_hash(compiler.files),
            }
        named["passes"] = [
            getattr(getattr(x, "function", x), "__name__", type(x).__name__) for x in given["passes"] or ()
        ]
        self.settings |= {key: _text(value) for key, value in named.items() if value}

    def note_graph(self, graph: ir.Model) -> None:
        with suppress(
            OSError, TypeError, ValueError
        ):  # such as a malformed tensor, which a pass will explain
            self.hashes.setdefault("model", short_hash(describe(graph, with_notes=False)))

    def note_file(self, data: bytes) -> None:
        self.hashes["model"] = short_hash(data)

    def note_calibration(self, samples: Samples) -> None:
        self._calibration = [[each.digest for each in row] for row in samples.rows]

    def of_call(self, data: object, limits: Mapping[str, object]) -> "Provenance":
        if not is_wanted():
            return self
        hashes = self.hashes | {"data": short_hash([self._calibration, numbers_in(data)])}
        settings = self.settings | {key: _text(value) for key, value in limits.items() if value is not None}
        return replace(self, hashes=hashes, settings=settings)

    def stamped(self, record: CheckRecord, engine: Engine) -> CheckRecord:
        """With what the engine that has just run adds."""
        hashes = dict(self.hashes)
        if self.program:
            parts = [each for each in self.program.segments if each.on_device]
            hashes["program"] = short_hash([(each.data, each.entry) for each in parts])
            with suppress(HiltError), caching():
                found = [engine.hashes(each) for each in parts]
                hashes |= _joined(found)
        of_lab = {f"lab {key}": _text(value) for key, value in engine.settings.items()}
        return replace(record, hashes=hashes, settings=of_lab | self.settings)


def _joined(found: Sequence[Mapping[str, str]]) -> dict[str, str]:
    each_of = {
        key: list(dict.fromkeys(each[key] for each in found if key in each)) for x in found for key in x
    }
    return {key: short_hash(values) if values[1:] else values[0] for key, values in each_of.items()}


def _text(value: object) -> str:
    if isinstance(value, Mapping):
        return ", ".join(f"{key}={each}" for key, each in value.items())
    return (
        " ".join(map(str, value))
        if isinstance(value, Iterable) and not isinstance(value, str)
        else str(value)
    )
