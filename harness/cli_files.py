"""The files that the `hilt` command reads and writes."""

import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx_ir as ir

from hilt.passes.errors import HiltError, InputError
from hilt.passes.frontends.inputs import random_inputs
from hilt.passes.frontends.load import load
from hilt.passes.frontends.source import GraphSource, Source
from hilt.passes.program import Array, Program

_RANDOM_SAMPLES = 8


@dataclass(frozen=True)
class Case:
    """A model and the data to try it on."""

    source: Source
    inputs: list[Array]
    calibration: list[tuple[Array, ...]] | None
    description: str

    @property
    def is_lowered(self) -> bool:
        return isinstance(self.source, GraphSource)


def open_case(model: Path, input_files: Sequence[Path], seed: int) -> Case:
    source = load(model)
    if input_files:
        inputs = [read_array(path) for path in input_files]
        return Case(source, inputs, None, f"{model}: inputs from {', '.join(map(str, input_files))}")
    rng = np.random.default_rng(seed)
    inputs = random_inputs(source, rng)
    description = f"{model}: random inputs from seed {seed}"
    if not isinstance(source, GraphSource):
        return Case(source, inputs, None, description)
    # The checked sample is among them so that nothing clips; the others keep small tensors' ranges honest.
    calibration = [tuple(inputs), *(tuple(random_inputs(source, rng)) for _ in range(_RANDOM_SAMPLES - 1))]
    return Case(source, inputs, calibration, f"{description}, calibrated on {_RANDOM_SAMPLES} such samples")


def read_array(path: Path) -> Array:
    if not path.is_file():
        raise InputError(f"{path} is not a file; check the path")
    try:
        # Mapping refuses pickles, and a header that promises more than the file holds.
        return np.array(np.lib.format.open_memmap(path, mode="r"))  # type: ignore[no-untyped-call]
    except OSError as error:
        raise InputError(f"cannot read {path} ({error.strerror}); check its permissions") from None
    except Exception as error:  # the header's parser raises many kinds
        raise InputError(
            f"{path} is not a whole .npy file of numbers ({error}); write one array with numpy.save"
        ) from None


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
