"""The files that `hilt lower` writes."""

import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import onnx_ir as ir

from hilt.passes.base.errors import HiltError, InputError
from hilt.passes.base.own_files import require_own
from hilt.passes.base.program import Segment
from hilt.targets.formats import format_of

from .stage_record import StageRecord, checksum

_PROGRAM_SUFFIXES = ("tosa", "program.onnx")


class Stages:
    """Gathers a lowering's files in a scratch folder."""

    def __init__(self, scratch: Path, stem: str) -> None:
        self._scratch = scratch
        self._stem = stem
        self.files: list[Path] = []

    def add_graph(self, pass_name: str, graph: ir.Model) -> None:
        from hilt.passes.graph.host import to_proto

        name = re.sub(r"\W+", "_", pass_name)
        self._add(f"{self._stem}.{len(self.files):02}-{name}.onnx", to_proto(graph).SerializeToString())

    def add_program(self, segment: Segment) -> None:
        self._add(f"{self._stem}.{format_of(segment).lowered_suffix}", segment.data)

    def _add(self, name: str, data: bytes) -> None:
        (self._scratch / name).write_bytes(data)
        self.files.append(self._scratch / name)


@contextmanager
def write_stages(folder: Path, model: Path) -> Iterator[Stages]:
    """Move the files into `folder` at the end, each whole, in place of those of the model's last lowering.

    If a pass fails or refuses the model, the stages before it are kept, as they show why.
    """
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".hilt-", dir=folder) as scratch:
            stages = Stages(Path(scratch), model.stem)
            try:
                yield stages
            except HiltError:
                if stages.files:
                    _publish(stages.files, folder, model.stem)
                raise
            _publish(stages.files, folder, model.stem)
    except OSError as error:
        raise InputError(f"cannot write to {folder} ({error.strerror}); choose another --output") from None


def _publish(files: Sequence[Path], folder: Path, stem: str) -> None:
    """Changes nothing if a file that is not hilt's is in the way."""
    record = StageRecord(folder, stem)
    old, new = record.own_files(), {file.name: checksum(file) for file in files}
    for name in new:
        require_own(folder / name, lambda path: path.name in old or checksum(path) == new[path.name])
    record.write(old, new)  # both, in case this is stopped half way
    for file in files:
        file.replace(folder / file.name)
    programs = {f"{stem}.{suffix}" for suffix in _PROGRAM_SUFFIXES}  # another target's is still of use
    for stale in old.keys() - new.keys() - programs:
        (folder / stale).unlink()
        del old[stale]
    record.write(old | new)
    for name in new:
        print(f"wrote {folder / name}")
