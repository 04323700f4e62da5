"""What the user gave to a `--target` that another plugin owns, and which of it is meant for hilt."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from difflib import get_close_matches

import pytest

from hilt.targets.platforms import platforms, why_unusable

_MISSPELT = 0.8
"""How like a lab device's name another must be, to be refused rather than passed over."""


def given_names(config: pytest.Config, parser: pytest.Parser, typed: Sequence[str]) -> list[str]:
    """`typed` has each --target of the command line, of which its owner may keep only the last.

    The parsed value also has what came by a short flag or from an @file.
    """
    values, parsed = list(typed), config.getoption("--target", None)
    if parsed is not None and parsed is not config.getoption("hilt_target"):
        with suppress(pytest.UsageError):  # another option is required
            defaults, options = vars(parser.parse_known_args([])), vars(config.option)
            if any(options.get(key) is parsed and default != parsed for key, default in defaults.items()):
                values += map(str, parsed) if isinstance(parsed, list | tuple) else [str(parsed)]
    return list(dict.fromkeys(name.strip() for value in values for name in value.split(",") if name.strip()))


def is_meant_for_hilt(name: str, devices: Collection[str]) -> bool:
    """Such a name is run or refused, or the default would stand in for it."""
    base = name.lower().partition(":")[0]
    is_device = get_close_matches(base, [each.lower() for each in devices], n=1, cutoff=_MISSPELT)
    return (
        base in platforms() or base.startswith(("corstone", "tosa")) or bool(is_device or why_unusable(base))
    )
