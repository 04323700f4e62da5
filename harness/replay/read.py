"""Opens a bundle, and checks all of it before anything runs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from hilt.passes.base.errors import ConfigError
from hilt.passes.base.program import Array, Port

from ..compare.run import Answer, Run, Sizes
from ..compare.verdict import Verdict
from ..tolerance import Tolerance
from .archive import MANIFEST, Archive, Damaged, digest, open_archive
from .arrays import from_npy
from .manifest import AnswerRecord, ArrayRecord, Manifest, RunRecord, Scope, SizesRecord, parse_manifest

MAX_EARLIER_RUNS = 1_000_000


@dataclass(frozen=True)
class Bundle:
    manifest: Manifest
    tolerance: Tolerance
    runs: Mapping[Scope, Run]
    log: str


def read_manifest(path: Path) -> Manifest:
    with open_archive(path) as archive:
        return parse_manifest(path, archive.read(MANIFEST))


def read_bundle(path: Path) -> Bundle:
    """Raises an InputError with the cause and the cure."""
    with open_archive(path) as archive:
        manifest = parse_manifest(path, archive.read(MANIFEST))
        if not manifest.trials:
            raise Damaged("it holds no program")
        members, tolerance = _Members(archive, manifest.files), _tolerance(manifest)
        runs = {scope: members.run(record) for scope, record in manifest.trials.items()}
        for run in runs.values():
            try:
                _ = Verdict(run, tolerance).failed
            except (ArithmeticError, TypeError, ValueError) as error:
                raise Damaged(f"its outputs and their ports do not fit together ({error})") from None
        return Bundle(manifest, tolerance, runs, members.read(manifest.log_file).decode(errors="replace"))


def _tolerance(manifest: Manifest) -> Tolerance:
    record = manifest.tolerance
    sqnr_db = None if record.min_sqnr_db is None else float(record.min_sqnr_db)
    try:
        return Tolerance(record.max_steps, sqnr_db, record.rtol, record.atol)
    except ConfigError as error:
        raise Damaged(str(error)) from None


class _Members:
    def __init__(self, archive: Archive, digests: Mapping[str, str]) -> None:
        self._archive, self._digests = archive, digests
        self._taken: set[str] = set()

    def read(self, name: str) -> bytes:
        """Each only once, so that the limit on the zip also bounds the memory."""
        if name in self._taken:
            raise Damaged(f"the manifest uses {name!r} twice")
        self._taken.add(name)
        data = self._archive.read(name)
        if digest(data) != self._digests.get(name):
            raise Damaged(f"{name!r} has changed since the bundle was written")
        return data

    def run(self, record: RunRecord) -> Run:
        segment = record.program.segment(self.read(record.program_file))
        ports, runs = tuple(each.port() for each in record.ports), record.earlier_runs
        if not ports or list(map(_form, ports)) != list(map(_form, segment.outputs)):
            raise Damaged(f"the outputs that were compared are not those of {record.program_file!r}")
        if len(record.unwritten) != len(ports):
            raise Damaged("the counts of unwritten values are not one per output")
        answers = record.reference, record.source, record.given, record.original, record.silicon
        if not (any(answers) or any(record.unwritten)):
            raise Damaged("it holds no expected outputs")
        if runs > MAX_EARLIER_RUNS:
            raise Damaged(f"it has {runs:,} earlier runs, and a bundle's limit is {MAX_EARLIER_RUNS:,}")

        if len(record.sizes) not in (0, len(ports)):
            raise Damaged("the sizes are not one per output")

        stored = [_form(port) for port in ports]
        shaped: list[_Form] = [(None, port.shape) for port in ports]
        # That the source gives another shape is one way to mismatch.
        unknown: list[_Form] = [(None, None)] * len(ports)
        run = Run(
            engine=record.engine,
            ports=ports,
            outputs=self._arrays("actual outputs", record.actual, stored),
            reference=self._answer(record.reference, stored),
            source=self._answer(record.source, unknown),
            expected=self._answer(record.given, shaped),
            sizes={index: self._sizes(each, shaped[index]) for index, each in enumerate(record.sizes)},
            silicon=self._answer(record.silicon, stored),
            float_graph=self._answer(record.float_graph, unknown),
            quantized_graph=self._answer(record.quantized_graph, shaped),
            in_float64=self._answer(record.in_float64, unknown),
            at_near_ties=self._answer(record.at_near_ties, unknown),
            original=self._answer(record.original, unknown),
            source_precision=record.source_precision,
            original_precision=record.original_precision,
            allowed_steps=record.allowed_steps,
            quantized=record.quantized,
            after_quantization=frozenset(record.after_quantization),
            precision=record.precision,
            is_segment=record.is_segment,
            is_reference=record.engine in ("tosa-int", "tosa-fp") and not record.reference,
            unwritten={index: count for index, count in enumerate(record.unwritten) if count},
        )
        inputs = self._arrays("inputs", record.inputs, [_form(port) for port in segment.inputs])
        forms = [(port.device_dtype.name, (runs, *port.shape)) for port in segment.inputs if runs]
        stacks = self._arrays("earlier inputs", record.earlier, forms)
        earlier = [[each[index, ...] for each in stacks] for index in range(runs)]
        return replace(run, segment=segment, inputs=inputs, earlier=earlier)

    def _sizes(self, record: SizesRecord, form: "_Form") -> Sizes:
        return Sizes(**{name: each and self._arrays("sizes", [each], [form])[0] for name, each in record})

    def _answer(self, record: AnswerRecord | None, forms: Sequence["_Form"]) -> Answer | None:
        if record is None:
            return None
        return Answer(record.name, self._arrays("expected outputs", record.outputs, forms), record.caveat)

    def _arrays(self, what: str, records: Sequence[ArrayRecord], forms: Sequence["_Form"]) -> list[Array]:
        if len(records) != len(forms):
            raise Damaged(f"it lists {len(records)} {what} where the program has {len(forms)}")
        for record, (dtype, shape) in zip(records, forms, strict=True):
            if dtype not in (None, record.dtype) or shape not in (None, tuple(record.shape)):
                raise Damaged(
                    f"{record.file!r} is listed as {record.dtype}{record.shape}, "
                    f"but the program has {dtype or ''}{list(shape or ())}"
                )
        return [from_npy(self.read(record.file), record) for record in records]


_Form = tuple[str | None, tuple[int, ...] | None]
"""The type and the shape that an array must have. None allows any."""


def _form(port: Port) -> _Form:
    return port.device_dtype.name, port.shape
