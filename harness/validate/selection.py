"""Which tests apply to a target, and which of them the user has asked for."""

from collections.abc import Sequence

from hilt.passes.base.errors import ConfigError
from hilt.targets.registry import TargetSpec

from ..text import did_you_mean
from . import suite


def profile_of(spec: TargetSpec) -> tuple[str | None, str]:
    """The profile whose conformance tests apply, if any, and that in words."""
    if spec.create().is_reference:
        return None, "Only the zoo applies: this engine is the reference model that judges conformance tests."
    if not spec.capabilities.takes_tosa:
        return None, "Only the zoo applies: this engine runs ONNX graphs, not TOSA."
    if spec.capabilities.profile == "int":
        return suite.PROFILE, "The zoo and the conformance tests of TOSA's integer profile apply."
    return "tosa-pro-fp", (
        "The zoo applies, and those conformance tests that TOSA's floating-point profile shares with the "
        "integer one. Only the zoo tests floating-point arithmetic."
    )


def choose(given: Sequence[str], known: list[str], scope: str) -> list[str]:
    names = [name.strip().lower() for value in given for name in value.split(",") if name.strip()]
    if given and not names:
        raise ConfigError(f"--operator is empty; choose from {', '.join(known)}")
    for name in names:
        if name not in known:
            suggestion = did_you_mean(name, known)
            raise ConfigError(
                f"there are no tests of '{name}'{suggestion}\n  {scope}\n  operators: {', '.join(known)}"
            )
    return list(dict.fromkeys(names)) or known
