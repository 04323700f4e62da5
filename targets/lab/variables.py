"""`${NAME}` in a lab file's strings."""

import os
import re
from typing import Any

_REFERENCE = re.compile(r"\$\$\{|\$\{([A-Za-z_][A-Za-z0-9_]*)\}")
"""Or the escape. A shell's other forms, such as ${1} and ${NAME:-text}, are plain text."""


def names_in(value: object) -> list[str]:
    """The variables that a key's value uses."""
    return [name for text in strings_in(value) for name in _REFERENCE.findall(text) if name]


def strings_in(value: object) -> list[str]:
    """No key takes strings that are nested more deeply."""
    items = value.values() if isinstance(value, dict) else value if isinstance(value, list) else [value]
    return [item for item in items if isinstance(item, str)]


def expanded(value: Any) -> Any:
    """A key's value, whose variables must be set. Their values are not searched for more."""
    if isinstance(value, dict):
        return {key: _expanded(item) for key, item in value.items()}
    return list(map(_expanded, value)) if isinstance(value, list) else _expanded(value)


def _expanded(item: object) -> object:
    if not isinstance(item, str):
        return item
    return _REFERENCE.sub(lambda found: os.environ[found[1]] if found[1] else "${", item)
