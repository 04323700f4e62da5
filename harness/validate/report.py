"""The report that a lab sends back: validation.json, and the same for people in validation.md."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from hilt.passes.base.atomic import write_atomically
from hilt.passes.base.own_files import begins_with, json_of_format, require_own

from .. import strict_json
from ..text import encodable
from ..versions import versions
from .causes import CAUSES
from .results import Outcome, Status, Validation
from .suite import TOSA_VERSION

FORMAT_VERSION = 1
JSON_NAME, TEXT_NAME = "validation.json", "validation.md"

_FORMAT = "hilt-validation"
_IS_TEXT = begins_with(rb"# Validation of [^\n]+\n\n`[^\n]+`\n\n[^\n]+\n\nStarted [^\n]+\n\n## Devices\n")
_COMPILER = (Status.NOT_ACCEPTED, Status.COMPILER_BROKE)
_ALWAYS_SHOWN = (Status.PASSED, Status.FAILED, Status.NOT_ACCEPTED)
_LISTED = {
    Status.FAILED: "Wrong results",
    Status.DEVICE_FAULT: "Device faults",
    Status.ERROR: "Errors",
}


def save(validation: Validation, folder: Path) -> None:
    require_own(folder / JSON_NAME, json_of_format(_FORMAT))
    require_own(folder / TEXT_NAME, _IS_TEXT)
    text = strict_json.dumps(_document(validation), indent=1)
    write_atomically(folder / JSON_NAME, f"{text}\n".encode())
    write_atomically(folder / TEXT_NAME, encodable("\n".join([*_page(validation), ""])).encode())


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
    lead = "" if counts[Status.PASSED] else "nothing passed: "
    return f"{lead}{found or 'no test ran'} in {validation.seconds:,.0f} s{ending}"


def _document(validation: Validation) -> dict[str, Any]:
    return {
        "format": _FORMAT,
        "version": FORMAT_VERSION,
        "complete": validation.unfinished is None,
        "unfinished": validation.unfinished,
        "target": validation.target,
        "engine": validation.engine,
        "devices": validation.devices,
        "ran_on": _ran_on(validation),
        "versions": _versions(),
        "scope": validation.scope,
        "started": validation.started,
        "seconds": round(validation.seconds, 1),
        "totals": validation.counts(),
        "operators": {
            operator: {"counts": validation.counts(operator), "compiler": _reasons(validation, operator)}
            for operator in validation.operators
        },
        "causes": {name: CAUSES[name].text for name in _by_cause(validation)},
        "tests": [asdict(outcome) for outcome in validation.outcomes],
    }


def _page(validation: Validation) -> Iterator[str]:
    yield from (f"# Validation of {validation.engine}", "", _code(verdict(validation)), "", validation.scope)
    yield from ("", f"Started {validation.started}.", "", "## Devices")
    for device in validation.devices:
        yield from ("", *(f"- {key}: {_code(value)}" for key, value in device.items()))
    yield from (f"- ran on: {_code(name)}" for name in _ran_on(validation))
    yield from ("", "## Versions", "", *(f"- {name}: {_code(each)}" for name, each in _versions().items()))
    yield from ("", "## Results", "", *table(validation))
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


def _versions() -> dict[str, str]:
    return versions() | {"tosa": TOSA_VERSION}


def _words(status: Status) -> str:
    return status.replace("_", " ")


def _code(text: str) -> str:
    """So that a tool's words are never read as markup."""
    return "`" + re.sub(r"[`\s]+", " ", text).strip() + "`"
