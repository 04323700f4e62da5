"""The engine of `tosa-int` and `tosa-fp`. The plugin loads this file for its header: no heavy imports."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from hilt.passes.base.capabilities import Capabilities
from hilt.targets.engine import Connections, DeviceSpec, Engine, Execution

if TYPE_CHECKING:
    from hilt.passes.base.program import Array, Segment


class ReferenceEngine(Engine):
    worker_modules = ("hilt.targets.formats.tosa.reference", "tosa_tools.tosa_reference_model")
    is_reference = runs_in_worker = True

    def __init__(self, spec: DeviceSpec, connections: Connections | None = None) -> None:
        super().__init__(spec)
        is_integer = self.name == "tosa-int"
        self.capabilities = Capabilities(self.name, "int" if is_integer else "fp")
        self.description = (
            f"the TOSA reference model, {'integer' if is_integer else 'floating-point'} profile"
        )

    def run(self, segment: Segment, inputs: Sequence[Array]) -> Execution:
        from hilt.targets.formats.tosa.reference import run_tosa

        return Execution(run_tosa(segment, inputs))
