"""The report that a lab sends back: validation.json, and the same for people in validation.md."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

from hilt.passes.base.atomic import write_atomically
from hilt.passes.base.errors import ConfigError
from hilt.passes.base.own_files import begins_with, json_of_format, require_own

from .. import strict_json
from ..text import counted, encodable, first_few
from .causes import CAUSES
from .results import Outcome, Status, Validation

FORMAT_VERSION = 2
JSON_NAME, TEXT_NAME = "validation.json", "validation.md"

FORMAT = "hilt-validation"
_IS_TEXT = begins_with(rb"# Validation of [^\n]+\n\n[^\n]+\n\n[^\n]+\n\nStarted [^\n]+\n\n## Devices\n")
_COMPILER = (Status.NOT_ACCEPTED, Status.COMPILER_BROKE)
_ALWAYS_SHOWN = (Status.PASSED, Status.FAILED, Status.NOT_ACCEPTED)
_MOST_NAMED = 20
_LISTED = {
    Status.FAILED: "Wrong results",
    Status.DEVICE_FAULT: "Device faults",
    Status.ERROR: "Errors",
}


def require_room(folder: Path) -> None:
    with _writing_in(folder):
        folder.mkdir(parents=True, exist_ok=True)
        require_own(folder / JSON_NAME, json_of_format(FORMAT))
        require_own(folder / TEXT_NAME, _IS_TEXT)


def save(validation: Validation, folder: Path) -> None:
    require_room(folder)
    text = strict_json.dumps(_document(validation), indent=1)
    with _writing_in(folder):
        write_atomically(folder / JSON_NAME, f"{text}\n".encode())
        write_atomically(folder / TEXT_NAME, encodable("\n".join([*_page(validation), ""])).encode())


@contextmanager
def _writing_in(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ConfigError(
            f"cannot write the report in {folder}: {error.strerror}; choose a folder with --output"
        ) from error


def table(validation: Validation) -> list[str]:
    """Markdown that lines up in a terminal too."""
    totals = validation.counts()
    shown = [status for status in Status if totals[status] or status in _ALWAYS_SHOWN]
    counts = {each: validation.counts(each) for each in _reached(validation)} | {"total": totals}
    rows = [
        ["operator", "tests", *map(_words, shown)],
        *(
            [name, str(sum(row.values())), *(str(row[each]) for each in shown)]
            for name, row in counts.items()
        ),
    ]
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    rows.insert(1, ["-" * first, *(":".rjust(width, "-") for width in widths)])
    return [f"| {' | '.join([name.ljust(first), *map(str.rjust, cells, widths)])} |" for name, *cells in rows]


def verdict(validation: Validation) -> str:
    counts = validation.counts()
    found = ", ".join(f"{count:,} {_words(status)}" for status, count in counts.items() if count)
    ending = f"; INCOMPLETE: {validation.unfinished}" if validation.unfinished else ""
    lead = "" if validation.is_whole else "PARTIAL: "
    lead += "" if counts[Status.PASSED] else "nothing passed: "
    return f"{lead}{found or 'no test ran'} in {validation.seconds:,.0f} s{ending}"


def beside_model(validation: Validation) -> Iterator[str]:
    """So that a lab can tell which counts are normal."""
    if not (counts := _on_model(validation)):
        return
    found = ", ".join(f"{count:,} {_words(status)}" for status, count in counts.items() if count)
    yield f"The same tests on hilt's Ethos-U model: {found}."
    differing = [each.test for each in validation.outcomes if each.on_model not in (None, each.status)]
    named = first_few(differing, _MOST_NAMED)
    yield (
        f"The device differs from that in {counted(len(differing), 'test')}: {named}."
        if differing
        else "The device's result is the same in every test, so its refusals and known causes are normal."
    )


def _on_model(validation: Validation) -> dict[Status, int]:
    found = Counter(each.on_model for each in validation.outcomes if each.on_model)
    return {status: found[status] for status in Status if found}


def _document(validation: Validation) -> dict[str, Any]:
    return {
        "format": FORMAT,
        "version": FORMAT_VERSION,
        "scope": validation.scope,
        "selection": {
            key: getattr(validation, key) for key in ("level", "operators", "offered", "applies", "done")
        },
        "complete": validation.is_whole and validation.unfinished is None,
        "unfinished": validation.unfinished,
        "target": validation.target,
        "engine": validation.engine,
        "devices": validation.devices,
        "ran_on": _ran_on(validation),
        "versions": validation.versions,
        "started": validation.started,
        "seconds": round(validation.seconds, 1),
        "totals": validation.counts(),
        "totals_on_model": _on_model(validation) or None,
        "operators": {
            operator: {"counts": validation.counts(operator), "compiler": _reasons(validation, operator)}
            for operator in validation.operators
        },
        "causes": {name: CAUSES[name].text for name in _by_cause(validation)},
        "tests": [asdict(outcome) for outcome in validation.outcomes],
    }


def _page(validation: Validation) -> Iterator[str]:
    yield from (f"# Validation of {validation.engine}", "", validation.scope, "", _code(verdict(validation)))
    yield from ("", f"Started {validation.started}.", "", "## Devices")
    for device in validation.devices:
        yield from ("", *(f"- {key}: {_code(value)}" for key, value in device.items()))
    yield from (f"- ran on: {_code(name)}" for name in _ran_on(validation))
    yield from (
        "",
        "## Versions",
        "",
        *(f"- {name}: {_code(each)}" for name, each in validation.versions.items()),
    )
    yield from ("", "## Results", "", *table(validation))
    yield from (part for line in beside_model(validation) for part in ("", line))
    if waiting := [each for each in validation.operators if each not in _reached(validation)]:
        yield from ("", f"No test ran for: {', '.join(waiting)}.")
    for status, heading in _LISTED.items():
        if outcomes := [each for each in validation.outcomes if each.status == status]:
            yield from ("", f"## {heading}", *_details(outcomes))
    for name, outcomes in _by_cause(validation).items():
        yield from ("", f"## Explained: {name}", "", CAUSES[name].text, *_details(outcomes))
    reasons = [
        f"- {operator}, {each['tests']} {_words(each['status'])}: {_code(each['reason'])}"
        for operator in validation.operators
        for each in _reasons(validation, operator)
    ]
    if reasons:
        yield from ("", "## What the compiler did not take", "", *reasons)


def _details(outcomes: Sequence[Outcome]) -> Iterator[str]:
    for outcome in outcomes:
        replay = [f"replay: hilt replay {outcome.bundle}"] if outcome.bundle else []
        yield from ("", f"{_code(outcome.test)}:", "")
        yield from (f"    {line}" for line in (*outcome.detail.splitlines(), *replay))


def _reasons(validation: Validation, operator: str) -> list[dict[str, Any]]:
    found = Counter(
        (each.status, each.detail.partition("\n")[0].removesuffix("; its log ends:"))
        for each in validation.outcomes
        if each.operator == operator and each.status in _COMPILER
    )
    return [{"status": status, "reason": why, "tests": n} for (status, why), n in found.most_common()]


def _by_cause(validation: Validation) -> dict[str, list[Outcome]]:
    groups: dict[str, list[Outcome]] = {}
    for outcome in validation.outcomes:
        if outcome.cause:
            groups.setdefault(outcome.cause, []).append(outcome)
    return groups


def _reached(validation: Validation) -> list[str]:
    return list(dict.fromkeys(each.operator for each in validation.outcomes))


def _ran_on(validation: Validation) -> list[str]:
    return sorted({each.device for each in validation.outcomes if each.device})


def _words(status: Status) -> str:
    return status.replace("_", " ")


def _code(text: str) -> str:
    """So that a tool's words are never read as markup."""
    return "`" + re.sub(r"[`\s]+", " ", text).strip() + "`"
