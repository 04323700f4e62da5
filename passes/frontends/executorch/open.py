"""A .pte or .bpte file as a source."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from hilt.passes.base.errors import ConfigError
from hilt.passes.base.program import Array, Port, Segment

from ..source import Case, InputSpec, Outputs, ProgramSource, output_positions
from .file import BundleFile, PteFile
from .plan import Plan
from .tables import Malformed, parsing
from .values import Tensor

_USUAL = "forward"


def open_program(path: Path, data: bytes, method: str | None, outputs: Outputs | None) -> ProgramSource:
    with parsing(path):
        bundle = BundleFile(path, memoryview(data)) if path.suffix.lower() == ".bpte" else None
        data = bytes(bundle.program) if bundle else data
        file = PteFile(path, memoryview(data))
        plan = Plan(file, method := _chosen(path, file.method_names, method))
        inputs, ports = (tuple(port for port, _ in each) for each in (plan.inputs, plan.outputs))
        names = [port.name for port in ports]
        kept = output_positions(outputs, names) if outputs else range(len(ports))
        cases = [
            Case(_arrays(given, inputs), [_arrays(expected, ports)[n] for n in kept] if expected else None)
            for given, expected in (bundle.cases(method) if bundle else ())
        ]
    ports = tuple(replace(ports[n], position=position) for position, n in enumerate(kept))
    specs = tuple(InputSpec(port.name, port.dtype, port.shape) for port in inputs)
    return ProgramSource(path.stem, specs, Segment("pte", data, inputs, ports, entry=method), cases=cases)


def _chosen(path: Path, names: Sequence[str], wanted: str | None) -> str:
    if not names:
        raise Malformed("it has no method")
    if (name := (names[0] if len(names) == 1 else _USUAL) if wanted is None else wanted) not in names:
        raise ConfigError(
            f"{path} has no method {name!r}; name one of {', '.join(map(repr, names))} "
            "with `signature` (--signature)"
        )
    return name


def _arrays(tensors: Sequence[Tensor], ports: Sequence[Port]) -> list[Array]:
    if [(x.dtype, x.shape) for x in tensors] != [(port.dtype, port.shape) for port in ports]:
        raise Malformed("one of its cases does not fit the method's ports")
    return [x.logical(x.first_value()) for x in tensors]
