"""The records of a quantized TFLite model, and of one that Vela has compiled."""

from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from hilt.passes.base.errors import ConfigError
from hilt.passes.base.program import Array, Origins, Segment
from hilt.passes.cutting import Cutter
from hilt.passes.frontends.tflite.model import read_model, tensors_of

from ..format import Format
from ..reference import Reference
from .cutter import TfliteCutter
from .reference import LITERT, LITERT_FOR_UINT8, TFLITE_MICRO, tflite_reference


class _Tflite(Format):
    name, title, suffix = "tflite", "quantized TFLite", "tflite"
    keeps_variables = True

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
        return any(tensor.is_variable for tensor in tensors_of(segment.data))

    def part_numbers(self, segment: Segment) -> Sequence[Array | None]:
        from hilt.passes.frontends.tflite.output_parts import part_numbers

        return part_numbers(segment.data)


class _Vela(_Tflite):
    name, suffix, is_compiled = "vela", "vela.tflite", True

    def reference(self, segment: Segment, model_name: str) -> None:
        return None

    def cutter(self, segment: Segment, inputs: Sequence[Array]) -> None:
        return None


def _computes_in_uint8(segment: Segment) -> bool:
    """As models from TensorFlow 1 do. TFLite Micro has no kernels for that."""
    if all(port.device_dtype != np.uint8 for port in segment.inputs + segment.outputs):
        return False
    return all(tensor.type not in ("int8", "int16") for tensor in tensors_of(segment.data))


TFLITE, VELA = _Tflite(), _Vela()
