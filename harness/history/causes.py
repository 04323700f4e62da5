"""What else differs between two results of one test."""

from collections.abc import Iterator

from .entries import Entry, Run

NOTHING = "nothing"

_NAMED_TOOLS = {"hilt": "hilt", "ethos-u-vela": "Vela"}
_WITHOUT_EFFECT = ("os", "pytest")


def changes_between(old: Entry, new: Entry) -> list[str]:
    """The program and the stream follow from the rest, so they are named only if nothing else is."""
    tools = list(_tools(old.run, new.run))
    found = []
    # A test that stops at a failure has fewer checks, and so other hashes.
    if is_comparable(old, new):
        if _differs(old, new, "model"):
            has_other_importer = any(each.startswith(("hilt", "torch", "onnx")) for each in tools)
            found.append("the model, or how it is imported" if has_other_importer else "the model")
        found += ["the data"] * _differs(old, new, "data")
        found += _settings(old, new)
    found += tools
    found += ["the firmware"] * _differs(old, new, "firmware")
    if _differs(old, new, "device"):
        found.append(f"the device ({old.facts['device']} to {new.facts['device']})")
    if not found and is_comparable(old, new):
        found += [f"the {key}" for key in ("program", "stream") if _differs(old, new, key)][:1]
    return found


def describe_changes(old: Entry, new: Entry) -> str:
    found = ", ".join(changes_between(old, new))
    if is_comparable(old, new) or not (old.facts.get("checks") or new.facts.get("checks")):
        return f"changed: {found or NOTHING}"
    is_hashed = "model" in old.facts and "model" in new.facts
    why = "they made unequal numbers of checks" if is_hashed else "one has no hashes"
    return f"changed: {found or 'nothing else'}; the two runs' models and data cannot be compared, as {why}"


def is_comparable(old: Entry, new: Entry) -> bool:
    return (
        "model" in old.facts and "model" in new.facts and old.facts.get("checks") == new.facts.get("checks")
    )


def _differs(old: Entry, new: Entry, key: str) -> bool:
    return key in old.facts and key in new.facts and old.facts[key] != new.facts[key]


def _settings(old: Entry, new: Entry) -> Iterator[str]:
    for key in dict.fromkeys(key for key in (*old.facts, *new.facts) if key.startswith("=")):
        if (before := old.facts.get(key, "none")) != (after := new.facts.get(key, "none")):
            yield f"{key[1:]} ({before} to {after})"


def _tools(old: Run, new: Run) -> Iterator[str]:
    for name in (name for name in new.versions if name in old.versions and name not in _WITHOUT_EFFECT):
        if (before := old.versions[name]) != (after := new.versions[name]):
            yield f"{_NAMED_TOOLS.get(name, name)} ({before} to {after})"
