"""Turns a `*.hilt.toml` file into its cases, or into a list of all that is wrong with it."""

import re
from collections.abc import Callable, Collection, Iterator
from pathlib import Path

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from hilt.passes.base.errors import ConfigError
from hilt.targets.lab.toml_file import explain, read_toml

from .schema import Case, CaseFile, Explained, KnownFailure, Limits, Surroundings, Table

VERSION = 1
ONLY_CASE = "check"
"""The name of the case of a file that has no [cases]."""

_CASE_NAME = re.compile(r"\w[\w.-]*")  # it is part of a test id, which is typed after -k
_MAX_PROBLEMS_SHOWN = 20
_TABLE_FORMS = {
    "cases": "tables such as [cases.first]",
    "tolerance": "a table such as { max_steps = 1 }",
    "known_failures": 'tables such as { targets = ["corstone-300"], stage = "compiler", reason = "..." }',
}


def read_cases(path: Path, lab_devices: Callable[[], Collection[str]]) -> dict[str, Case]:
    """By name, in the file's order, each with the keys that it takes from the top of the file."""
    table = read_toml(path, "case file", VERSION)
    try:
        file = CaseFile.model_validate(table, context=Surroundings(path.parent, lab_devices))
    except ValidationError as error:
        raise _refusal(path, [_explain(each) for each in error.errors()]) from None
    cases, problems = {}, []
    for name, own in (file.cases or {ONLY_CASE: file}).items():
        cases[name] = _merged(file, own) if file.cases else own
        prefix = f"cases.{name}." if file.cases else ""
        problems += [prefix + problem for problem in _conflicts(cases[name], own)]
        if not _CASE_NAME.fullmatch(name):
            problems.append(f"cases.{name}: rename it with only letters, digits, '_', '.' and '-'")
    if problems:
        raise _refusal(path, problems)
    return cases


def _merged(shared: Case, own: Case) -> Case:
    keys = {key: getattr(own if key in own.model_fields_set else shared, key) for key in Case.model_fields}
    keys["tolerance"] = shared.tolerance.model_copy(update=own.tolerance.model_dump(exclude_unset=True))
    keys["known_failures"] = own.known_failures + shared.known_failures
    return own.model_copy(update=keys)


def _conflicts(case: Case, own: Case) -> Iterator[str]:
    if case.model is None:
        yield 'model: missing; add a line such as model = "kws.tflite"'
    if case.expected and not case.inputs:
        yield "inputs: missing; name the inputs that give the expected outputs"
    if case.inputs and "seed" in own.model_fields_set:
        yield "seed: it is for random inputs, and this case has `inputs`; remove one of the two"
    own_keys = own.model_fields_set
    if not case.samples:
        for key in sorted(own_keys & {"labels", "metric", "max_drop"}):
            yield f"{key}: it is for an evaluation, and this case has no `samples`; name their files"
    elif not case.inputs:
        for key in sorted(own_keys & {"seed", "tolerance"}):
            yield f"{key}: it is for a check, and this case only evaluates; remove it, or add `inputs`"


def _refusal(path: Path, problems: list[str]) -> ConfigError:
    lines = problems[:_MAX_PROBLEMS_SHOWN]
    if len(problems) > len(lines):
        lines.append(f"and {len(problems) - len(lines)} more")
    return ConfigError("\n".join(f"{path}: {line}" for line in lines))


def _explain(error: ErrorDetails) -> str:
    place = error["loc"]
    key = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in place).removeprefix(".")
    in_case = place[0] == "cases" and len(place) > 2
    first, *rest = place[2:] if in_case else place
    owner: tuple[str, type[Table]] = ("a case", Case) if in_case else ("a case file", CaseFile)
    if rest and first in ("tolerance", "known_failures"):
        owner = ("a tolerance", Limits) if first == "tolerance" else ("a known failure", KnownFailure)
    if isinstance(cause := error.get("ctx", {}).get("error"), Explained):
        return f"{key}: {cause}"
    if error["type"] in ("dict_type", "model_type"):
        return f"{key}: must be {_TABLE_FORMS[str(first)]}"
    if error["type"] == "extra_forbidden" and place[-1] in Limits.model_fields:
        return f"{key}: unknown here; write tolerance.{place[-1]}"
    if error["type"] == "extra_forbidden" and place[-1] in (*Case.model_fields, "version"):
        return f"{key}: unknown here; move it above the [header] of this table"
    return f"{key}: {explain(error, owner[0], owner[1].model_fields)}"
