"""The records of a quantized TFLite model, and of one that Vela has compiled."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from hilt.passes.base.errors import ConfigError, InputError
from hilt.passes.base.program import Array, Origins, Program, Segment
from hilt.passes.base.worker import run_isolated
from hilt.passes.cutting import Cutter
from hilt.passes.frontends.tflite.edit import keep_part
from hilt.passes.frontends.tflite.model import read_model, tensors_of
from hilt.passes.frontends.tflite.parts import OF_VARIABLES, is_plain, parts_of

from ..format import Format, Piece
from ..reference import Reference
from . import mixed
from .cutter import TfliteCutter
from .reference import LITERT, LITERT_FOR_UINT8, TFLITE_MICRO, last_of_runs, tflite_reference


class _Tflite(Format):
    name, title, suffix = "tflite", "quantized TFLite", "tflite"
    keeps_variables = True
    compiled_as: str | None = "vela"

    def describe(self, is_quantized: bool) -> str:
        return "a quantized .tflite"

    def usual_target(self, is_quantized: bool) -> str:
        return "corstone-300:model"

    def reference(self, segment: Segment, model_name: str) -> Reference | None:
        if not _computes_in_uint8(segment):
            return tflite_reference()
        if not find_spec("ai_edge_litert"):
            raise ConfigError(
                f"checking the uint8 model {model_name} needs LiteRT: pip install 'pytest-hilt[tflite]'"
            )
        return LITERT_FOR_UINT8

    def second_reference(self, first: Reference) -> Reference | None:
        return LITERT if first is TFLITE_MICRO and find_spec("ai_edge_litert") else None

    def cutter(self, segment: Segment, inputs: Sequence[Array]) -> Cutter | None:
        return TfliteCutter(segment, inputs)

    def origins(self, segment: Segment) -> Origins:
        graph = read_model(Path("model.tflite"), segment.data).main
        return tuple((operator.name, operator.op) for operator in graph.operators)

    def has_state(self, segment: Segment) -> bool:
        return _has_state(segment.data, is_whole=not segment.entry)

    def pieces(self, data: bytes) -> Iterator[Piece]:
        graph = read_model(Path("model.tflite"), data).main
        for number, each in enumerate(graph.operators):
            reads = [n for n in dict.fromkeys(each.inputs) if graph.computed((n,))]
            if each.op not in OF_VARIABLES and not each.is_custom:
                yield Piece(each.op, each.name, [keep_part(data, reads, each.outputs, [number])])

    def intermediates(self, segment: Segment, runs: Sequence[Sequence[Array]]) -> Mapping[str, Array]:
        graph = read_model(Path("model.tflite"), segment.data).main
        taps = [n for each in graph.operators for n in each.outputs if is_plain(graph.tensors[n])]
        data = keep_part(segment.data, graph.inputs, taps, range(len(graph.operators)))
        outputs: list[Array] = run_isolated(
            last_of_runs, data, list(map(list, runs)), len(taps), tool=TFLITE_MICRO.name
        )
        names = [graph.tensors[n].name for n in taps]
        counts = Counter(names)
        return {
            name if counts[name] == 1 else f"#{n}": x for n, name, x in zip(taps, names, outputs, strict=True)
        }

    def part_numbers(self, segment: Segment) -> Sequence[Array | None]:
        from hilt.passes.frontends.tflite.output_parts import part_numbers

        return part_numbers(segment.data)


class _Vela(_Tflite):
    name, suffix, is_compiled = "vela", "vela.tflite", True
    compiled_as = None

    def origins(self, segment: Segment) -> Origins:
        return segment.origins or super().origins(segment)

    def parts(self, segment: Segment) -> Program | None:
        return None if segment.entry else mixed.program_for(segment)

    def narrowed(self, segment: Segment) -> bytes:
        if not segment.entry:
            return segment.data
        parts = parts_of(segment.data)
        if segment.entry not in map(str, parts.by_number):
            raise InputError(f"the program has no operator {segment.entry!r}; write the bundle again")
        return parts.narrowed(int(segment.entry))

    def run_on_host(self, segment: Segment, inputs: Sequence[Array]) -> Sequence[Array]:
        return mixed.run_on_host(segment, inputs)

    def known_fault(self, segment: Segment) -> str | None:
        return mixed.misordered_read(segment.data)

    def reference(self, segment: Segment, model_name: str) -> None:
        return None

    def cutter(self, segment: Segment, inputs: Sequence[Array]) -> None:
        return None


def _computes_in_uint8(segment: Segment) -> bool:
    """As models from TensorFlow 1 do. TFLite Micro has no kernels for that."""
    if all(port.device_dtype != np.uint8 for port in segment.inputs + segment.outputs):
        return False
    return all(tensor.type not in ("int8", "int16") for tensor in tensors_of(segment.data))


@lru_cache(maxsize=2)
def _has_state(data: bytes, *, is_whole: bool) -> bool:
    return any(each.is_variable or (each.type == "resource" and is_whole) for each in tensors_of(data))


TFLITE, VELA = _Tflite(), _Vela()
