"""The arguments that several commands take, and what they stand for."""

from __future__ import annotations

import argparse
import json
import shlex
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hilt.passes.base.errors import ConfigError
from hilt.targets.lab.discovery import find_lab
from hilt.targets.registry import DEFAULT_TARGET, TargetSpec

from ..case_files.raw_types import RAW_TYPES
from ..errors import Mismatch
from ..options import KEYWORDS, checked, choices_of, options_in, takes_list, takes_mapping, types_of
from ..text import printable

if TYPE_CHECKING:
    from hilt.targets.lab.file import Lab

    from ..case_files.data import CaseData

TARGET_HELP = f"PLATFORM[:ENGINE], or a device of the lab file (default: {DEFAULT_TARGET})"


def add_model_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "model", type=Path, metavar="MODEL", help="an .onnx, .pt2, .pte, .bpte, .tflite or .tosa file"
    )
    add_data_arguments(
        parser,
        "input",
        "an .npy or raw .bin file per input, in order, or one .npz (default: seeded random inputs)",
    )
    add_data_arguments(
        parser,
        "calibration",
        "files as for --input, each with one sample or many; repeat for more (default: the inputs)",
        action="append",
    )
    parser.add_argument("--seed", type=_seed, default=0, help="for the random inputs (default: 0)")


def add_options(parser: argparse.ArgumentParser, names: Iterable[str]) -> None:
    for name in names:
        keyword, how = KEYWORDS[name], dict[str, Any]()
        if keyword.is_model:
            how = {"type": Path}
        elif takes_mapping(name):
            how = {"type": partial(_word_or_mapping, name)}
        elif choices := choices_of(name):
            how = {"type": str.lower, "choices": choices}
        elif keyword.holds_flags:  # argparse would take a word that begins with "-" for its own
            how = {"type": shlex.split, "action": "extend"}
        elif takes_list(name):
            how = {"nargs": "+", "action": "extend"}
        else:
            how = {"type": types_of(name)[0]}
        purpose = keyword.purpose + (f" (default: {keyword.default})" if keyword.default else "")
        flag = f"--{name.replace('_', '-')}"
        parser.add_argument(
            flag, metavar=keyword.metavar, default=keyword.default or None, help=purpose, **how
        )


def add_data_arguments(
    parser: argparse.ArgumentParser, name: str, purpose: str, action: str = "extend"
) -> None:
    parser.add_argument(
        f"--{name}", type=Path, nargs="+", action=action, default=[], metavar="FILE", help=purpose
    )
    parser.add_argument(
        f"--{name}-type",
        type=str.lower,
        choices=RAW_TYPES,
        nargs="+",
        action="extend",
        default=[],
        metavar="TYPE",
        help=f"what the raw files of --{name} hold, such as float32: one type for all, or one for each",
    )


def _word_or_mapping(name: str, text: str) -> object:
    try:
        return checked(name, json.loads(text) if text.lstrip().startswith("{") else text.lower())
    except (ValueError, RecursionError, ConfigError) as error:
        example = """'{"head.*": "int16"}'"""
        raise argparse.ArgumentTypeError(printable(f"{error}; a mapping is JSON, as in {example}")) from None


def _seed(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"'{text}' is not a whole number, 0 or more")
    return int(text)


def case_of(arguments: argparse.Namespace) -> CaseData:
    from ..case_files.data import open_case

    return open_case(
        arguments.model,
        arguments.input,
        arguments.seed,
        arguments.calibration,
        options=options_in(arguments),
        input_type=arguments.input_type,
        calibration_type=arguments.calibration_type,
    )


def save_bundle(error: Mismatch, spec: TargetSpec, arguments: argparse.Namespace) -> None:
    from ..replay.save import save_for_replay

    flag, suffix = (
        f"{lead}{arguments.signature}" * bool(arguments.signature) for lead in (" --signature ", "-")
    )
    save_for_replay(
        error,
        arguments.output,
        test=f"hilt check {arguments.model}{flag} --target {spec.requested}",
        name=f"{arguments.model.stem}{suffix}-{spec.requested}",
        cwd=Path.cwd(),
        seeds={} if arguments.input else {"--seed": arguments.seed},
    )


def lab_of(arguments: argparse.Namespace) -> Lab | None:
    return find_lab(arguments.lab, Path.cwd())
