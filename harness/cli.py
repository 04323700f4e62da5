"""The `hilt` command. Heavy modules import late, so that `--help` and `doctor` work without them."""

from __future__ import annotations

import argparse
import sys
import traceback
import warnings
from collections.abc import Callable, Sequence
from enum import IntEnum
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING

from hilt.passes.errors import ConfigError, HiltError, InputError, UnsupportedModel
from hilt.targets.registry import DEFAULT_TARGET, TargetSpec, resolve, resolve_all

from .activity import count_steps
from .errors import Mismatch, WeakCheckWarning, naming_target
from .lab_file import DEFAULT_NAME, find_lab
from .replay.text import printable
from .tolerance import Tolerance

if TYPE_CHECKING:
    from hilt.targets.lab import Lab

    from .target import Result


class Exit(IntEnum):
    OK = 0
    MISMATCH = 1
    BAD_INPUT = 2
    UNSUPPORTED = 3
    BROKEN = 4
    INTERRUPTED = 130


_EXIT_HELP = (
    "exit status: 0 passed, 1 mismatch, 2 bad input or set-up, 3 unsupported model, "
    "4 a device, a tool or hilt broke"
)


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    try:
        return int(arguments.command(arguments))
    except HiltError as error:
        return _complain(error)
    except KeyboardInterrupt:
        print("hilt: interrupted", file=sys.stderr)
        return Exit.INTERRUPTED
    except Exception:  # left to Python, a fault in hilt would exit with a mismatch's status
        print(printable(traceback.format_exc()), end="", file=sys.stderr)
        return Exit.BROKEN


def _check(arguments: argparse.Namespace) -> Exit:
    specs = resolve_all(arguments.target or [], _lab(arguments))
    tolerance = Tolerance(arguments.max_steps, arguments.min_sqnr_db, arguments.rtol, arguments.atol)

    from .case_files.data import open_case
    from .target import Target

    with naming_target(", ".join(spec.name for spec in specs)):
        case = open_case(arguments.model, arguments.input, arguments.seed)
    print(case.description, flush=True)
    statuses = [Exit.OK]
    for spec in specs:
        print(f"{spec.name} ({spec.description})", flush=True)
        try:
            with Target(spec.open()) as target, warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always", WeakCheckWarning)
                result = target.check(
                    case.source,
                    *case.inputs,
                    calibration=case.calibration,
                    tolerance=tolerance,
                    activations=arguments.activations,
                    fallback=arguments.fallback,
                )
        except HiltError as error:
            if isinstance(error, Mismatch):
                _offer_bundle(error, spec, arguments)
            statuses.append(_complain(error))
            continue
        print(*_passed(result, case.is_lowered), sep="\n", flush=True)
        for warning in caught:
            print(f"warning: {warning.message}", file=sys.stderr)
    return max(statuses)


def _offer_bundle(error: Mismatch, spec: TargetSpec, arguments: argparse.Namespace) -> None:
    from .replay.offer import Occasion, offer_bundle

    occasion = Occasion(
        test=f"hilt check {arguments.model} --target {spec.given}",
        name=f"{arguments.model.stem}-{spec.given}",
        spec=spec,
        cwd=Path.cwd(),
        lab=arguments.lab,
        seeds={} if arguments.input else {"--seed": arguments.seed},
    )
    offer_bundle(error, arguments.output, occasion)


def _replay(arguments: argparse.Namespace) -> Exit:
    from .replay.rerun import replay

    return Exit.OK if replay(arguments.bundle, arguments.target, _lab(arguments)) else Exit.MISMATCH


def _passed(result: Result, has_source: bool) -> list[str]:
    lines = [
        f"  passed: compared with {' and '.join(result.compared_with)}",
        f"  SQNR: {result.sqnr_db:.1f} dB against {result.compared_with[-1]}",
    ]
    if len(result.compared_with) > 1 or not has_source:
        lines.insert(
            1, f"  largest difference: {count_steps(result.max_steps)} from {result.compared_with[0]}"
        )
    if result.device:
        lines.append(f"  ran on: {result.device}")
    lines += [f"  on the host: {each.node} ({each.op}): {each.reason}" for each in result.host_nodes]
    return lines + [f"  {name}: {value:,.10g}" for name, value in result.metrics.items()]


def _lower(arguments: argparse.Namespace) -> Exit:
    spec = resolve(arguments.target, _lab(arguments))

    from .case_files.data import open_case
    from .cli_files import write_stages
    from .job import prepare

    with naming_target(spec.name):
        case = open_case(arguments.model, arguments.input, arguments.seed)
    if not case.is_lowered:
        raise InputError(
            f"{arguments.model} is deployed as it is, so there is nothing to lower; try `hilt check`"
        )
    print(case.description)
    folder = arguments.output or Path("hilt-out", arguments.model.stem)
    with naming_target(spec.name), write_stages(folder, arguments.model) as stages:
        job = prepare(
            case.source,
            case.inputs,
            case.calibration,
            spec.capabilities,
            stages.add_graph,
            activations=arguments.activations,
        )
        stages.add_program(job.program)
    for kind, ports in (("input", job.program.inputs), ("output", job.program.outputs)):
        for port in ports:
            scaling = port.quantization
            meaning = f", scale {scaling.scale:.9g}, zero point {scaling.zero_point}" if scaling else ""
            print(f"{kind} '{port.name}': {port.device_dtype}{list(port.shape)}{meaning}")
    return Exit.OK


def _validate(arguments: argparse.Namespace) -> Exit:
    spec = resolve(arguments.target, _lab(arguments))

    from .validate.command import validate
    from .validate.results import Status

    counts = validate(spec, arguments.operator or [], arguments.output)
    if counts[Status.DEVICE_FAULT] or counts[Status.ERROR] or counts[Status.NOT_RUN]:
        return Exit.BROKEN
    if counts[Status.FAILED]:
        return Exit.MISMATCH
    return Exit.OK if counts[Status.PASSED] else Exit.UNSUPPORTED


def _doctor(arguments: argparse.Namespace) -> Exit:
    from .doctor import examine

    lab = _lab(arguments)
    specs = resolve_all(arguments.target, lab) if arguments.target else None
    return Exit.OK if examine(specs, lab) else Exit.BROKEN


def _devices(arguments: argparse.Namespace) -> Exit:
    if (lab := _lab(arguments)) is None:
        raise ConfigError(f"there is no {DEFAULT_NAME} in this folder; name the lab file with --lab")

    from .cli_devices import list_devices

    return Exit.OK if list_devices(lab) else Exit.BROKEN


def _flash(arguments: argparse.Namespace) -> Exit:
    from hilt.targets.engine_kinds import BOARD
    from hilt.targets.pool.waiting import first_free

    lab = _lab(arguments)
    boards = [name for name, entry in (lab.devices if lab else {}).items() if entry.engine == "board"]
    # Only a device's own name will do: a platform could stand for somebody else's board.
    if arguments.device.lower() not in map(str.lower, boards):
        listed = f"{lab.path} has {', '.join(boards) or 'none'}" if lab else "there is no lab file; see --lab"
        raise ConfigError(f"'{arguments.device}' is not a board of the lab: {listed}")
    spec = resolve(arguments.device, lab)
    board = BOARD.device(spec)
    print(f"flashing {spec.description}", flush=True)
    with first_free([(spec.device, spec.entry)], "hilt flash"):
        try:
            board.flash()
        finally:
            board.disconnect()
            print(board.take_log())
    print(f"{spec.device} runs this version's firmware")
    return Exit.OK


def _lab(arguments: argparse.Namespace) -> Lab | None:
    return find_lab(arguments.lab, Path.cwd())


def _complain(error: HiltError) -> Exit:
    print(printable(f"{type(error).__name__}: {error}"), file=sys.stderr)
    if isinstance(error, Mismatch):
        return Exit.MISMATCH
    if isinstance(error, UnsupportedModel):
        return Exit.UNSUPPORTED
    return Exit.BAD_INPUT if isinstance(error, ConfigError | InputError) else Exit.BROKEN


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="hilt", description="Check that a device computes what a model says.", epilog=_EXIT_HELP
    )
    parser.add_argument("--version", action="version", version=f"hilt {version('pytest-hilt')}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def add(
        name: str, command: Callable[[argparse.Namespace], Exit], purpose: str
    ) -> argparse.ArgumentParser:
        # Without abbreviations, a new flag never breaks a command line that works today.
        subparser = commands.add_parser(
            name, help=purpose, description=purpose, epilog=_EXIT_HELP, allow_abbrev=False
        )
        subparser.set_defaults(command=command)
        lab_help = f"the lab file (default: {DEFAULT_NAME} in this folder, if it is there)"
        subparser.add_argument("--lab", type=Path, metavar="FILE", help=lab_help)
        return subparser

    target_help = f"PLATFORM[:ENGINE], or a device of the lab file (default: {DEFAULT_TARGET})"
    check = add("check", _check, "run a model on a target and compare it with its references")
    _add_model_arguments(check)
    check.add_argument("--target", action="append", help=f"{target_help}; repeat or separate by commas")
    check.add_argument(
        "--fallback",
        type=str.lower,
        choices=("host",),
        help="run the nodes that the target refuses on the host",
    )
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

    replay = add("replay", _replay, "run a mismatch's bundle again, without the model or the test")
    replay.add_argument("bundle", type=Path, metavar="BUNDLE", help="the .zip that the failure names")
    replay.add_argument(
        "--target", help="PLATFORM[:ENGINE], or a device of the lab file (default: the bundle's own)"
    )

    lower = add("lower", _lower, "write the graph after each pass, and the .tosa")
    _add_model_arguments(lower)
    lower.add_argument("--target", default=DEFAULT_TARGET, help=target_help)
    lower.add_argument(
        "-o", "--output", type=Path, metavar="FOLDER", help="default: hilt-out/ and the model's name"
    )

    validate = add("validate", _validate, "run the zoo and Arm's TOSA conformance tests, and write a report")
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

    doctor = add("doctor", _doctor, "show what is installed, and try the targets")
    doctor.add_argument("--target", action="append", help="try only these; repeat or separate by commas")

    add("devices", _devices, "list the lab's devices with holder and health")

    flash = add("flash", _flash, "put hilt's firmware on a board")
    flash.add_argument("device", metavar="DEVICE", help="the board's name in the lab file")
    return parser


def _add_model_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=Path, metavar="MODEL", help="an .onnx, .pt2, .tflite or .tosa file")
    parser.add_argument(
        "--input",
        type=Path,
        nargs="+",
        action="extend",
        default=[],
        metavar="FILE",
        help="an .npy or raw .bin file per input, in order, or one .npz (default: seeded random inputs)",
    )
    parser.add_argument("--seed", type=_seed, default=0, help="for the random inputs (default: 0)")
    parser.add_argument(
        "--activations",
        type=str.lower,
        choices=("int8", "int16"),
        default="int8",
        help="the type that float activations are quantized to (default: int8)",
    )


def _seed(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"'{text}' is not a whole number, 0 or more")
    return int(text)
