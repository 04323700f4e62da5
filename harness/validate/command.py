"""What `hilt validate` prints, and the status that it ends with."""

import shlex
import signal
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from hilt.targets.registry import TargetSpec

from ..text import file_stem
from . import report
from .merge import merge
from .results import Level, Status, Validation
from .run import Validator

_SHOWN = 10
_TROUBLE = (Status.FAILED, Status.DEVICE_FAULT, Status.ERROR)


def validate(
    spec: TargetSpec, operators: Sequence[str], level: Level | None, folder: Path | None, *, resumes: bool
) -> Validation:
    folder = folder or Path("hilt-out", f"validate-{file_stem(spec.requested)}")
    run = Validator(spec, operators, level, folder, resumes=resumes)
    print(run.validation.scope, f"{spec.name} ({spec.description})", sep="\n", flush=True)
    if kept := len(run.validation.outcomes):
        print(f"going on after {kept:,} tests that have a verdict", flush=True)
    try:
        with _stopping_as_on_ctrl_c():
            run.execute()
    finally:
        if run.validation.devices:
            print(*_summary(run.validation, folder), sep="\n", flush=True)
            if run.validation.unfinished:
                print("to go on, run the same command with --resume", flush=True)
    return run.validation


def merge_reports(places: Sequence[Path], folder: Path | None) -> Validation:
    merged = merge(places, folder := folder or Path("hilt-out", "validate-merged"))
    print(merged.scope, *_summary(merged, folder), sep="\n", flush=True)
    return merged


def _summary(validation: Validation, folder: Path) -> Iterator[str]:
    if validation.outcomes:
        yield from ("", *report.table(validation), "")
    troubled = [each for each in validation.outcomes if each.status in _TROUBLE]
    for outcome in troubled[:_SHOWN]:
        yield f"{outcome.test}: {outcome.status.replace('_', ' ')}: {outcome.detail}"
        if outcome.bundle:
            yield f"  replay: hilt replay {shlex.quote(str(folder / outcome.bundle))}"
    if len(troubled) > _SHOWN:
        yield f"and {len(troubled) - _SHOWN:,} more in the report"
    yield from (f"{each['name']}: {each['problem']}" for each in validation.devices if "problem" in each)
    yield from report.beside_model(validation)
    yield report.verdict(validation)
    yield f"report: {folder / report.TEXT_NAME}; send back {_what_to_send(validation, folder)}"


def _what_to_send(validation: Validation, folder: Path) -> str:
    """The folder may also hold the user's models, or bundles with their weights."""
    bundles = [Path(each.bundle) for each in validation.outcomes if each.bundle]
    own = {Path(report.TEXT_NAME), Path(report.JSON_NAME), *bundles}
    if all(path.relative_to(folder) in own or path.is_dir() for path in folder.rglob("*")):
        return "the whole folder"
    return f"only it, {report.JSON_NAME} and the bundles that it names, as the folder holds other files"


@contextmanager
def _stopping_as_on_ctrl_c() -> Iterator[None]:
    """As CI ends a job with SIGTERM."""
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)
