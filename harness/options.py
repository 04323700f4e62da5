"""The keywords of `deploy`. Case-file keys, flags and the cache's key follow from them. No heavy imports."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from types import UnionType
from typing import Annotated, Any, Literal, TypedDict, Union, cast, get_args, get_origin, get_type_hints

from hilt.passes.base.errors import ConfigError
from hilt.passes.user.placement import placed

from .text import did_you_mean
from .triage.diagnosis import STAGES


@dataclass(frozen=True)
class Keyword:
    """How an option is written in a case file or as a flag."""

    purpose: str
    default: object = None
    metavar: str | None = None
    must_be: str = ""
    is_valid: Callable[[Any], bool] = lambda value: True
    """Of one value, also where the option takes a list. For one that is no choice among words."""

    lowers: bool = True
    """Whether it can change what the passes make."""

    holds_flags: bool = False
    """Whether its words are another command's, and may name files."""

    is_model: bool = False
    """Whether it is a path where it is written, and in Python any model."""


def _is_text(value: object) -> bool:
    return isinstance(value, str)


def _is_integer(value: object) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool)


class Options(TypedDict, total=False):
    calibration: Iterable[Any] | None
    kwargs: Mapping[str, Any] | None
    passes: Sequence[Any] | None
    source: Annotated[
        Any,
        Keyword(
            "the model that this one was made from, against which its accuracy is judged",
            metavar="MODEL",
            lowers=False,
            is_model=True,
        ),
    ]
    activations: Annotated[
        Literal["int8", "int16"] | Mapping[str, str],
        Keyword(
            'the type that float activations are quantized to, or one for some layers: {"head.*": "int16"}',
            "int8",
            "TYPE",
        ),
    ]
    fallback: Annotated[
        Literal["host"] | None, Keyword("run the nodes that the target refuses on the host", lowers=False)
    ]
    signature: Annotated[
        str | None,
        Keyword(
            "which one of a .tflite, or which method of a .pte",
            None,
            "NAME",
            "the name of one, as a string",
            _is_text,
        ),
    ]
    outputs: Annotated[
        Sequence[str | int] | None,
        Keyword(
            "the names or positions of the outputs to keep",
            None,
            "OUTPUT",
            "a list of names or positions",
            lambda value: _is_text(value) or _is_integer(value),
        ),
    ]
    sram_bytes: Annotated[
        int | None,
        Keyword(
            "the SRAM that the model may use",
            None,
            "N",
            "a whole number of bytes, above 0",
            lambda value: _is_integer(value) and value > 0,
            lowers=False,
        ),
    ]
    compiler_flags: Annotated[
        Sequence[str],
        Keyword(
            "Vela's own flags, as in --compiler-flags='--optimise=Size'",
            (),
            "FLAGS",
            'a list such as ["--optimise=Size"]',
            _is_text,
            lowers=False,
            holds_flags=True,
        ),
    ]


_HINTS = get_type_hints(Options, include_extras=True)
KEYWORDS: dict[str, Keyword] = {
    name: get_args(hint)[1] for name, hint in _HINTS.items() if get_origin(hint) is Annotated
}
"""Those that can be written in a file."""


def types_of(name: str) -> list[Any]:
    """The types that the option takes beside None."""
    hint = get_args(_HINTS[name])[0]
    is_union = get_origin(hint) in (Union, UnionType)
    return [each for each in get_args(hint) if each is not type(None)] if is_union else [hint]


def choices_of(name: str) -> tuple[str, ...]:
    return tuple(word for each in types_of(name) if get_origin(each) is Literal for word in get_args(each))


def takes_list(name: str) -> bool:
    return any(get_origin(each) is Sequence for each in types_of(name))


def takes_mapping(name: str) -> bool:
    """From names to its choices."""
    return any(get_origin(each) is Mapping for each in types_of(name))


def checked(name: str, value: Any) -> Any:
    """The value in one plain form, or a ConfigError. One item stands for a list of it."""
    keyword = KEYWORDS[name]
    if value is None and (keyword.default is None or takes_list(name)):
        return keyword.default
    if keyword.is_model:
        return value
    if choices := choices_of(name):
        return _chosen(name, value, choices)
    items = list(value) if takes_list(name) and isinstance(value, list | tuple | range) else [value]
    if not all(map(keyword.is_valid, items)) or (not items and keyword.default is None):
        raise ConfigError(f"{name} must be {keyword.must_be}, not {value!r}")
    plain = tuple(each if isinstance(each, str) else int(each) for each in items)
    return plain if takes_list(name) else plain[0]


def _chosen(name: str, value: Any, choices: Sequence[str]) -> Any:
    words = " or ".join([f'"{each}"' for each in choices] + ["None"] * (KEYWORDS[name].default is None))
    if takes_mapping(name) and isinstance(value, Mapping):
        for key, each in value.items():
            if not (_is_text(key) and _is_text(each) and each in choices):
                cure = "; put a name with dots in quotes" * isinstance(each, Mapping)
                raise ConfigError(f"{name} must map names to {words}, not {key!r} to {each!r}{cure}")
        return dict(sorted(value.items())) or KEYWORDS[name].default
    if not (_is_text(value) and value in choices):
        others = ", or map layers' names to those" * takes_mapping(name)
        raise ConfigError(f"{name} must be {words}{others}, not {value!r}")
    return value


def with_defaults(options: Mapping[str, Any]) -> Options:
    for name in options.keys() - _HINTS.keys():
        raise TypeError(
            f"unknown keyword '{name}'{did_you_mean(name, _HINTS)} (there are {', '.join(_HINTS)})"
        )
    values = {name: checked(name, options.get(name, each.default)) for name, each in KEYWORDS.items()}
    return cast(Options, {name: options.get(name) for name in _HINTS} | values)


def options_in(holder: object) -> Options:
    """Those among the attributes of a case, or of a command's arguments."""
    return with_defaults({name: value for name, value in vars(holder).items() if name in KEYWORDS})


def for_passes(options: Mapping[str, Any]) -> dict[str, Any]:
    read = {name: options[name] for name, keyword in KEYWORDS.items() if keyword.lowers}
    if (given := options["passes"]) is None or given in ([], ()):
        return read
    from hilt.passes.pipeline import passes

    return read | {"passes": placed(given, [each.name for each in passes()], STAGES)}
