"""Writes what was checked, ready to ship."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from hilt.passes.base.errors import ConfigError, InputError
from hilt.passes.base.program import Array, Program, Segment
from hilt.passes.frontends.source import GraphSource, Source
from hilt.passes.lowering import Lowering
from hilt.targets.formats import format_of

from ..session import Session
from ..text import file_stem, first_few
from ..versions import versions
from . import manifest
from .case_file import SUFFIX, case_file
from .folder import write_folder
from .vector import expected_outputs, raw_files

_MAX_NODES_SHOWN = 5


def save(
    folder: str | os.PathLike[str],
    session: Session,
    source: Source,
    program: Program,
    lowering: Lowering | None,
    example: Sequence[Array],
) -> Path:
    """The test vector is `example`, with the host reference's outputs for it."""
    path, segment = _as_path(folder), _only_segment(program, source.name)
    reference = format_of(segment).reference(segment, source.name)
    if reference is None:
        raise ConfigError(
            f"cannot save {source.name}: it is already compiled, so no host reference can give its test "
            "vector; ship the file as it is, or save the model that it was compiled from"
        )
    if lowering:
        lowering.require_exact_integers()
    arrays = [port.to_device(example[port.position]) for port in segment.inputs]
    inputs = raw_files("input", arrays)
    expected = raw_files("expected", expected_outputs(segment, arrays, reference))

    artifact, platform = session.engine.artifact(segment), session.spec.platform.name
    stem = file_stem(source.name) if re.search(r"\w", source.name, re.ASCII) else "model"
    model, case = stem + artifact.suffix, stem + SUFFIX
    keys = {"model": model, "manifest": manifest.NAME, "inputs": list(inputs), "expected": list(expected)}
    limits = {"tolerance.max_steps": reference.allowed_steps} if reference.allowed_steps else {}
    files = {model: artifact.data, **inputs, **expected}
    files[case] = case_file(platform, {**keys, **artifact.options, **limits})
    record = {
        "source": source.name,
        "platform": platform,
        "model": model,
        "case_file": case,
        "compiler": artifact.compiler,
        "inputs": list(map(manifest.port_record, segment.inputs, inputs)),
        "outputs": list(map(manifest.port_record, segment.outputs, expected)),
        "has_state": format_of(segment).has_state(segment),
        "carried": _carried(segment, source, len(example)),
        "reference": {"name": reference.name, "max_steps": reference.allowed_steps},
        "versions": {name: version for name, version in versions().items() if name != "os"},
        "sha256": {name: manifest.checksum(data) for name, data in files.items()},
    }
    write_folder(path, files, record)
    return path / model


def _carried(segment: Segment, source: Source, inputs: int) -> list[dict[str, int]]:
    """The ports of a module's buffers: the application copies each output to its input for the next run."""
    count = len(source.state) if isinstance(source, GraphSource) else 0
    return [
        {"output": len(segment.outputs) - (inputs - port.position), "input": index}
        for index, port in enumerate(segment.inputs)
        if port.position >= inputs - count
    ]


def _as_path(folder: object) -> Path:
    text = os.fsdecode(folder) if isinstance(folder, str | os.PathLike) else ""
    if not text or "\0" in text:  # an empty one is probably an unset variable
        raise InputError(f"cannot save to {folder!r}; give the path of a folder, such as 'build/model'")
    return Path(text)


def _only_segment(program: Program, name: str) -> Segment:
    segment, *others = [program.file] if program.file else program.segments
    if (others or program.host_nodes) and not program.file:
        nodes = first_few([f"{each.node} ({each.op})" for each in program.host_nodes], _MAX_NODES_SHOWN)
        raise ConfigError(
            f'cannot save {name}: fallback="host" runs {nodes} on the host, so no one file holds the model; '
            "change those nodes or cut them off, or save each of the device's parts as a model of its own"
        )
    if not (segment.inputs and segment.outputs):
        raise ConfigError(
            f"cannot save {name}: no output of it depends on an input, so it can have no test vector; "
            "check the model, and `outputs` if you pass that"
        )
    return segment
