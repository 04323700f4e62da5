"""From a file that is deployed as it is to its program: the file as one segment, or its parts."""

from dataclasses import replace

from hilt.passes.base.errors import UnsupportedModel
from hilt.passes.base.program import CompilerOptions, Program, Segment

from .engine import Engine
from .formats import format_of

_TRY_FALLBACK = (
    'Pass fallback="host" (--fallback host) to leave these operators to the CPU, as on a board, '
    "or change or cut them off."
)


def program_for(file: Segment, input_count: int, engine: Engine, *, may_fall_back: bool = True) -> Program:
    whole = Program.whole(file, input_count)
    if not engine.runtime:
        return parts_of(file, engine, may_fall_back=may_fall_back) or whole
    engine.prepare(file)
    floats = frozenset(port.position for port in file.outputs if port.device_dtype.kind == "f")
    try:
        parts = parts_of(file, engine, may_fall_back=may_fall_back)
    except UnsupportedModel as error:
        if error.target != "hilt":
            raise
        parts = None  # The runtime may have kernels that the host lacks.
    return replace(whole, after_quantization=floats, within=parts)


def parts_of(file: Segment, engine: Engine, *, may_fall_back: bool = True) -> Program | None:
    """A compiled file has chosen what runs on the CPU. Any other needs leave for that."""
    form = format_of(file)
    if form.compiled_as is None:
        return form.parts(file)
    try:
        engine.prepare(file)
        if not engine.runtime:
            return None
    except UnsupportedModel:
        pass  # and `artifact` raises it again, unless the compiler can split the file
    artifact = engine.artifact(file)
    if artifact.on_cpu and not may_fall_back:
        raise UnsupportedModel(engine.name, artifact.on_cpu, _TRY_FALLBACK)
    placement = CompilerOptions(
        artifact.options.get("sram_bytes"), tuple(artifact.options["compiler_flags"]), must_fit=False
    )
    compiled = replace(file, format=form.compiled_as, data=artifact.data, compiler=placement)
    program = format_of(compiled).parts(compiled)
    return program and replace(
        program, file=file, host_nodes=tuple(artifact.on_cpu), metrics=artifact.metrics
    )
