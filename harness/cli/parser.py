"""The command's arguments and their help."""

import argparse
import shlex
from collections.abc import Callable, Iterable
from importlib.metadata import version
from pathlib import Path
from typing import Any

from hilt.targets.lab.discovery import DEFAULT_NAME
from hilt.targets.registry import DEFAULT_TARGET

from ..case_files.raw_types import RAW_TYPES
from ..options import KEYWORDS, choices_of, takes_list, types_of
from . import commands
from .status import EXIT_HELP, Exit


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="hilt", description="Check that a device computes what a model says.", epilog=EXIT_HELP
    )
    parser.add_argument("--version", action="version", version=f"hilt {version('pytest-hilt')}")
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")

    def add(
        name: str, command: Callable[[argparse.Namespace], Exit], purpose: str
    ) -> argparse.ArgumentParser:
        # Without abbreviations, a new flag never breaks a command line that works today.
        subparser = subparsers.add_parser(
            name, help=purpose, description=purpose, epilog=EXIT_HELP, allow_abbrev=False
        )
        subparser.set_defaults(command=command)
        lab_help = f"the lab file (default: {DEFAULT_NAME} in this folder, or above it in the project)"
        subparser.add_argument("--lab", type=Path, metavar="FILE", help=lab_help)
        return subparser

    target_help = f"PLATFORM[:ENGINE], or a device of the lab file (default: {DEFAULT_TARGET})"
    check = add("check", commands.check, "run a model on a target and compare it with its references")
    _add_model_arguments(check)
    _add_options(check, KEYWORDS)
    _add_data_arguments(
        check, "expected", "an .npy or raw .bin file per output, in order, or one .npz; needs --input"
    )
    check.add_argument("--target", action="append", help=f"{target_help}; repeat or separate by commas")
    check.add_argument("--max-steps", type=int, metavar="N", help="allowed difference from the reference")
    check.add_argument("--min-sqnr-db", type=float, metavar="DB", help="required SQNR against the source")
    check.add_argument("--rtol", type=float, help="allowed relative error of each value")
    check.add_argument("--atol", type=float, help="allowed absolute error of each value")
    check.add_argument(
        "-o",
        "--output",
        type=Path,
        default=Path("hilt-out"),
        metavar="FOLDER",
        help="where the replay bundle of a mismatch goes (default: hilt-out)",
    )

    replay = add("replay", commands.replay, "run a mismatch's bundle again, without the model or the test")
    replay.add_argument("bundle", type=Path, metavar="BUNDLE", help="the .zip that the failure names")
    replay.add_argument(
        "--target", help="PLATFORM[:ENGINE], or a device of the lab file (default: the bundle's own)"
    )

    lower = add("lower", commands.lower, "write the graph after each pass, and the .tosa")
    _add_model_arguments(lower)
    _add_options(lower, [name for name, keyword in KEYWORDS.items() if keyword.lowers])
    lower.add_argument("--target", default=DEFAULT_TARGET, help=target_help)
    lower.add_argument(
        "-o", "--output", type=Path, metavar="FOLDER", help="default: hilt-out/ and the model's name"
    )

    validate = add(
        "validate", commands.validate, "run the zoo and Arm's TOSA conformance tests, and write a report"
    )
    validate.add_argument("--target", required=True, help="PLATFORM[:ENGINE], or a device of the lab file")
    validate.add_argument(
        "--operator",
        action="append",
        metavar="NAME",
        help="only these, such as conv2d or zoo; repeat or separate by commas",
    )
    validate.add_argument(
        "-o",
        "--output",
        type=Path,
        metavar="FOLDER",
        help="default: hilt-out/validate- and the target's name",
    )

    doctor = add("doctor", commands.doctor, "show what is installed, and try the targets")
    doctor.add_argument("--target", action="append", help="try only these; repeat or separate by commas")

    add("devices", commands.devices, "list the lab's devices with holder and health")

    flash = add("flash", commands.flash, "put hilt's firmware on a board")
    flash.add_argument("device", metavar="DEVICE", help="the board's name in the lab file")
    return parser


def _add_model_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=Path, metavar="MODEL", help="an .onnx, .pt2, .tflite or .tosa file")
    _add_data_arguments(
        parser,
        "input",
        "an .npy or raw .bin file per input, in order, or one .npz (default: seeded random inputs)",
    )
    _add_data_arguments(
        parser,
        "calibration",
        "files as for --input, each with one sample or many; repeat for more (default: the inputs)",
        action="append",
    )
    parser.add_argument("--seed", type=_seed, default=0, help="for the random inputs (default: 0)")


def _add_options(parser: argparse.ArgumentParser, names: Iterable[str]) -> None:
    for name in names:
        keyword, how = KEYWORDS[name], dict[str, Any]()
        if choices := choices_of(name):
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


def _add_data_arguments(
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


def _seed(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"'{text}' is not a whole number, 0 or more")
    return int(text)
