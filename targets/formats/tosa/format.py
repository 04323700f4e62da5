"""The record of TOSA."""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence

from hilt.passes.base.capabilities import Capabilities
from hilt.passes.base.errors import Refusal, UnsupportedModel
from hilt.passes.base.program import Array, Origins, Segment
from hilt.passes.cutting import Cutter

from ..format import Format, Piece
from ..reference import Reference
from .reference import TOOL, run_tosa

_REFERENCE = Reference(TOOL, run_tosa, allowed_steps=0, package="tosa-tools")


class _Tosa(Format):
    name, title, suffix, lowered_suffix = "tosa", "TOSA", "tosa", "tosa"

    def describe(self, is_quantized: bool) -> str:
        return f"TOSA of the {'integer' if is_quantized else 'floating-point'} profile"

    def usual_target(self, is_quantized: bool) -> str:
        return "tosa-int" if is_quantized else "tosa-fp"

    def reference(self, segment: Segment, model_name: str) -> Reference:
        return _REFERENCE

    def require_fit(self, segment: Segment, capabilities: Capabilities, model_name: str) -> None:
        super().require_fit(segment, capabilities, model_name)
        reason = "integer targets take no floats, and hilt does not quantize a .tosa; run it on tosa-fp"
        refusals = [
            Refusal(op=f"{port.device_dtype} {kind}", node=port.name, reason=reason)
            for kind, ports in (("input", segment.inputs), ("output", segment.outputs))
            for port in ports
            if port.device_dtype.kind == "f" and capabilities.profile == "int"
        ]
        if refusals:
            raise UnsupportedModel(capabilities.target, refusals)

    def cutter(self, segment: Segment, inputs: Sequence[Array]) -> Cutter:
        from .cutter import TosaCutter

        return TosaCutter(segment, inputs)

    def origins(self, segment: Segment) -> Origins:
        from .cutter import origins_in

        return segment.origins or origins_in(segment.data)

    def unkept_variables(self, data: bytes) -> list[str]:
        from hilt.passes.frontends.tosa.file import TosaFile

        return TosaFile(data).written_variables()

    def pieces(self, data: bytes) -> Iterator[Piece]:
        from hilt.passes.frontends.tosa.file import TosaFile

        return (Piece(operator.op, operator.node, graphs) for operator, graphs in TosaFile(data).pieces())

    def first_refused(self, data: bytes, is_refused: Callable[[bytes], bool]) -> tuple[str, str] | None:
        from hilt.passes.frontends.tosa.file import TosaFile

        graphs = TosaFile(data).beginnings()
        index = bisect_left(graphs, True, key=lambda each: is_refused(each[1]()))
        return next(((operator.op, operator.node) for operator, _ in graphs[index:]), None)

    def with_outputs_copied(self, data: bytes) -> bytes:
        from hilt.passes.frontends.tosa.file import copy_passed_through

        return copy_passed_through(data)


TOSA = _Tosa()
