"""The files that `hilt lower` writes."""

import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import onnx_ir as ir

from hilt.passes.errors import HiltError, InputError
from hilt.passes.program import Program


class Stages:
    """Gathers a lowering's files in a scratch folder."""

    def __init__(self, scratch: Path, stem: str) -> None:
        self._scratch = scratch
        self._stem = stem
        self.files: list[Path] = []

    def add_graph(self, pass_name: str, graph: ir.Model) -> None:
        from hilt.passes.host import to_proto

        name = re.sub(r"\W+", "_", pass_name)
        self._add(f"{self._stem}.{len(self.files):02}-{name}.onnx", to_proto(graph).SerializeToString())

    def add_program(self, program: Program) -> None:
        self._add(f"{self._stem}.{'program.onnx' if program.format == 'onnx' else 'tosa'}", program.data)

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
    written = [file.replace(folder / file.name) for file in files]
    own_name = re.compile(rf"{re.escape(stem)}\.\d\d+-\w+\.onnx")
    for stale in {path for path in folder.iterdir() if own_name.fullmatch(path.name)} - set(written):
        stale.unlink()
    for path in written:
        print(f"wrote {path}")
