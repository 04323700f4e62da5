"""From a file that is deployed as it is to its program: the file as one segment, or its parts."""

from dataclasses import replace

from hilt.passes.base.errors import UnsupportedModel
from hilt.passes.base.program import CompilerOptions, Program
from hilt.passes.frontends.source import ProgramSource
from hilt.targets.engine import Engine
from hilt.targets.formats import format_of

_TRY_FALLBACK = (
    'Pass fallback="host" (--fallback host) to leave these operators to the CPU, as on a board, '
    "or change or cut them off."
)


def program_for(source: ProgramSource, engine: Engine, *, may_fall_back: bool = True) -> Program:
    """A compiled file has chosen what runs on the CPU. Any other needs leave for that."""
    file, form = source.segment, format_of(source.segment)
    if program := form.parts(file):
        return program
    if form.compiled_as is None:
        return Program.whole(file, len(source.inputs))
    try:
        engine.prepare(file)
        return Program.whole(file, len(source.inputs))
    except UnsupportedModel:
        artifact = engine.artifact(file)  # which raises again, unless the compiler can split the file
    if artifact.on_cpu and not may_fall_back:
        raise UnsupportedModel(engine.name, artifact.on_cpu, _TRY_FALLBACK)
    placement = CompilerOptions(
        artifact.options.get("sram_bytes"), tuple(artifact.options["compiler_flags"]), must_fit=False
    )
    compiled = replace(file, format=form.compiled_as, data=artifact.data, compiler=placement)
    program = format_of(compiled).parts(compiled)
    assert program is not None
    return replace(program, file=file, host_nodes=tuple(artifact.on_cpu), metrics=artifact.metrics)
