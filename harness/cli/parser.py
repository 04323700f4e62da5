"""The command's arguments and their help."""

import argparse
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path

from hilt.targets.lab.discovery import DEFAULT_NAME
from hilt.targets.registry import DEFAULT_TARGET

from ..options import KEYWORDS
from . import commands, evaluate
from .arguments import TARGET_HELP, add_data_arguments, add_model_arguments, add_options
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

    check = add("check", commands.check, "run a model on a target and compare it with its references")
    add_model_arguments(check)
    add_options(check, KEYWORDS)
    add_data_arguments(
        check, "expected", "an .npy or raw .bin file per output, in order, or one .npz; needs --input"
    )
    check.add_argument("--target", action="append", help=f"{TARGET_HELP}; repeat or separate by commas")
    _add_tolerance(check)
    check.add_argument(
        "--layers", action="store_true", help="list the layers, with Vela's estimates of cycles and SRAM"
    )
    check.add_argument(
        "-o",
        "--output",
        type=Path,
        default=Path("hilt-out"),
        metavar="FOLDER",
        help="where the replay bundle of a mismatch goes (default: hilt-out)",
    )

    evaluate.add_arguments(
        add("evaluate", evaluate.run, "score a model on a data set, on a target and in its own framework")
    )

    build = add("build", commands.build, "check a model on a target, and save the file that ships")
    add_model_arguments(build)
    add_options(build, KEYWORDS)
    build.add_argument("--target", required=True, help="PLATFORM[:ENGINE], or a device of the lab file")
    _add_tolerance(build)
    build.add_argument("--no-check", action="store_true", help="save it without running it on the target")
    build.add_argument(
        "-o", "--output", type=Path, metavar="FOLDER", help="default: build/ and the model's name"
    )

    replay = add("replay", commands.replay, "run a mismatch's bundle again, without the model or the test")
    replay.add_argument("bundle", type=Path, metavar="BUNDLE", help="the .zip that the failure names")
    replay.add_argument(
        "--target", help="PLATFORM[:ENGINE], or a device of the lab file (default: the bundle's own)"
    )

    lower = add("lower", commands.lower, "write the graph after each pass, and the .tosa")
    add_model_arguments(lower)
    add_options(lower, [name for name, keyword in KEYWORDS.items() if keyword.lowers])
    lower.add_argument("--target", default=DEFAULT_TARGET, help=TARGET_HELP)
    lower.add_argument(
        "-o", "--output", type=Path, metavar="FOLDER", help="default: hilt-out/ and the model's name"
    )

    validate = add(
        "validate", commands.validate, "run the zoo and Arm's TOSA conformance tests, and write a report"
    )
    subject = validate.add_mutually_exclusive_group(required=True)
    subject.add_argument(
        "--target", help="PLATFORM[:ENGINE], or a device of the lab file; a pool shares the tests"
    )
    subject.add_argument("--merge", nargs="+", type=Path, metavar="FOLDER", help="make one report of these")
    validate.add_argument(
        "--level",
        choices=("quick", "full"),
        help="quick takes a few tests of each operator and type (default: full)",
    )
    validate.add_argument("--resume", action="store_true", help="go on with the report in the output folder")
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

    compare = add("compare", commands.compare, "say what is new in one report over another, and what changed")
    compare.add_argument("old", type=Path, metavar="OLD", help="a folder that --hilt-report has written")
    compare.add_argument("new", type=Path, metavar="NEW", help="a later one")
    compare.add_argument("--markdown", action="store_true", help="for a pull request or a job's summary")

    doctor = add("doctor", commands.doctor, "show what is installed, and try the targets")
    doctor.add_argument("--target", action="append", help="try only these; repeat or separate by commas")

    add("devices", commands.devices, "list the lab's devices with holder and health")

    flash = add("flash", commands.flash, "put the firmware on a board")
    flash.add_argument("device", metavar="DEVICE", help="the board's name in the lab file")

    firmware = add("firmware", commands.firmware, "write the monitor's sources, to port it to another board")
    firmware.add_argument("folder", type=Path, metavar="DIR", help="a port.c and memory.ld in it are kept")
    return parser


def _add_tolerance(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--max-steps", type=int, metavar="N", help="allowed difference from the reference")
    parser.add_argument("--min-sqnr-db", type=float, metavar="DB", help="required SQNR against the source")
    parser.add_argument("--rtol", type=float, help="allowed relative error of each value")
    parser.add_argument("--atol", type=float, help="allowed absolute error of each value")
