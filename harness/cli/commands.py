"""One function for each command, from its parsed arguments to its exit status."""

from __future__ import annotations

import argparse
import shlex
import sys
import tempfile
import warnings
from pathlib import Path
from typing import TYPE_CHECKING

from hilt.passes.base.errors import ConfigError, HiltError, InputError
from hilt.targets.lab.discovery import DEFAULT_NAME
from hilt.targets.registry import resolve, resolve_all

from ..errors import Mismatch, WeakCheckWarning, naming_target
from ..options import for_passes
from ..text import counted
from ..tolerance import Tolerance
from .arguments import case_of, lab_of, save_bundle
from .status import Exit, complain

if TYPE_CHECKING:
    from ..case_files.data import CaseData
    from ..deployment import Deployment
    from ..result import Result
    from ..target import Target

_CALIBRATED_ON_INPUTS = (
    "calibrated on the checked inputs, which flatters the SQNR; "
    "give --input and --calibration different samples"
)


def check(arguments: argparse.Namespace) -> Exit:
    specs = resolve_all(arguments.target or [], lab_of(arguments))
    tolerance = Tolerance(arguments.max_steps, arguments.min_sqnr_db, arguments.rtol, arguments.atol)
    if arguments.expected and not arguments.input:
        raise ConfigError("--expected needs --input; name the inputs that give the expected outputs")

    from .. import Target
    from ..case_files.data import expected_outputs
    from ..deploy import deploy
    from .layer_table import layer_table

    with naming_target(", ".join(spec.name for spec in specs)):
        case = case_of(arguments)
    expected = expected_outputs(arguments.expected, arguments.expected_type) if arguments.expected else None
    print(case.description, flush=True)
    statuses = [Exit.OK]
    for spec in specs:
        print(f"{spec.name} ({spec.description})", flush=True)
        try:
            with Target(spec) as target:
                deployment = deploy(target.session, case.source, case.inputs, case.options)
                if arguments.layers:
                    print(*layer_table(deployment.layers), sep="\n", flush=True)
                _check_aloud(target, deployment, case, tolerance, expected)
        except HiltError as error:
            if isinstance(error, Mismatch):
                save_bundle(error, spec, arguments)
            statuses.append(complain(error))
    return max(statuses)


def build(arguments: argparse.Namespace) -> Exit:
    spec = resolve(arguments.target, lab_of(arguments))
    tolerance = Tolerance(arguments.max_steps, arguments.min_sqnr_db, arguments.rtol, arguments.atol)
    folder = arguments.output or Path("build", arguments.model.stem)

    from .. import Target
    from ..deploy import deploy
    from .build_case import case_to_build

    with naming_target(spec.name):
        case = case_to_build(arguments)
    print(case.description, f"{spec.name} ({spec.description})", sep="\n", flush=True)
    with Target(spec) as target:
        deployment = deploy(target.session, case.source, case.inputs, case.options)
        try:
            if not arguments.no_check:
                with tempfile.TemporaryDirectory(prefix="hilt-") as trial:
                    deployment.save(trial)  # so that what cannot be saved is told that, and no mismatch
                _check_aloud(target, deployment, case, tolerance)
        except Mismatch as error:
            save_bundle(error, spec, argparse.Namespace(**{**vars(arguments), "output": Path("hilt-out")}))
            status = complain(error)
            print(f"nothing was saved to {folder}", file=sys.stderr)
            return status
        path = deployment.save(folder)
    print(f"wrote {path}" + " without a check" * arguments.no_check)
    print(f"to check the folder: {shlex.join(['pytest', str(folder), f'--target={spec.requested}'])}")
    return Exit.OK


def replay(arguments: argparse.Namespace) -> Exit:
    from ..replay import rerun

    return Exit.OK if rerun.replay(arguments.bundle, arguments.target, lab_of(arguments)) else Exit.MISMATCH


def lower(arguments: argparse.Namespace) -> Exit:
    spec = resolve(arguments.target, lab_of(arguments))

    from hilt.passes.frontends.inputs import conform_inputs
    from hilt.passes.frontends.source import GraphSource
    from hilt.passes.lowering import Lowering

    from .stages import write_stages

    with naming_target(spec.name):
        case = case_of(arguments)
    if not isinstance(source := case.source, GraphSource):
        raise InputError(
            f"{arguments.model} is deployed as it is, so there is nothing to lower; try `hilt check`"
        )
    print(case.description)
    folder = arguments.output or Path("hilt-out", arguments.model.stem)
    with naming_target(spec.name), write_stages(folder, arguments.model) as stages:
        inputs, options = conform_inputs(source, case.inputs), case.options
        lowering = Lowering.of(source, inputs, options["calibration"], spec.capabilities, for_passes(options))
        segment, _ = lowering.run(stages.add_graph)
        stages.add_program(segment)
    for kind, ports in (("input", segment.inputs), ("output", segment.outputs)):
        for port in ports:
            scaling = port.quantization
            meaning = f", scale {scaling.scale:.9g}, zero point {scaling.zero_point}" if scaling else ""
            print(f"{kind} '{port.name}': {port.device_dtype}{list(port.shape)}{meaning}")
    return Exit.OK


def validate(arguments: argparse.Namespace) -> Exit:
    if arguments.merge and (arguments.operator or arguments.level or arguments.resume):
        raise ConfigError("--merge runs no test, so leave out --operator, --level and --resume")
    spec = None if arguments.merge else resolve(arguments.target, lab_of(arguments))

    from ..validate import command
    from ..validate.results import UNSETTLED, Status

    if spec:
        selection = arguments.operator or [], arguments.level
        found = command.validate(spec, *selection, arguments.output, resumes=arguments.resume)
    else:
        found = command.merge_reports(arguments.merge, arguments.output)
    counts = found.counts()
    has_lost_a_device = spec and any("problem" in device for device in found.devices)
    if found.unfinished or has_lost_a_device or any(counts[status] for status in UNSETTLED):
        return Exit.BROKEN
    if counts[Status.FAILED]:
        return Exit.MISMATCH
    return Exit.OK if counts[Status.PASSED] else Exit.UNSUPPORTED


def compare(arguments: argparse.Namespace) -> Exit:
    from ..history.reports import Difference, read_report

    old, new = read_report(arguments.old, "the old run"), read_report(arguments.new, "the new run")
    difference = Difference(old, new)
    print(*(difference.markdown() if arguments.markdown else difference.lines()), sep="\n")
    if difference.news.count("new"):
        return Exit.MISMATCH
    return Exit.OK if new.is_finished else Exit.BROKEN


def doctor(arguments: argparse.Namespace) -> Exit:
    from .doctor import examine

    lab = lab_of(arguments)
    specs = resolve_all(arguments.target, lab) if arguments.target else None
    return Exit.OK if examine(specs, lab) else Exit.BROKEN


def devices(arguments: argparse.Namespace) -> Exit:
    if (lab := lab_of(arguments)) is None:
        raise ConfigError(
            f"there is no {DEFAULT_NAME} here or above in the project; name the lab file with --lab"
        )

    from .devices import list_devices

    return Exit.OK if list_devices(lab) else Exit.BROKEN


def flash(arguments: argparse.Namespace) -> Exit:
    from hilt.targets.lab.pool.waiting import first_free
    from hilt.targets.platforms.corstone.board.engine import BoardEngine
    from hilt.targets.platforms.corstone.keys import BoardEntry

    lab = lab_of(arguments)
    boards = [name for name, entry in (lab.devices if lab else {}).items() if isinstance(entry, BoardEntry)]
    # Only a device's own name will do: a platform could stand for somebody else's board.
    if arguments.device.lower() not in map(str.lower, boards):
        listed = f"{lab.path} has {', '.join(boards) or 'none'}" if lab else "there is no lab file; see --lab"
        raise ConfigError(f"'{arguments.device}' is not a board of the lab: {listed}")
    spec = resolve(arguments.device, lab)
    board = BoardEngine(spec).device()
    print(f"flashing {spec.description}", flush=True)
    with first_free([(spec.device, spec.entry)], "hilt flash"):
        try:
            board.flash()
        finally:
            board.disconnect()
            print(board.take_log())
    own = spec.keys(BoardEntry).firmware
    print(f"{spec.device} runs", "its `firmware`" if own else "this version's firmware")
    return Exit.OK


def firmware(arguments: argparse.Namespace) -> Exit:
    from hilt.targets.monitor.firmware.export import export_firmware
    from hilt.targets.platforms.corstone.systems import CORSTONE_300

    kept = export_firmware(arguments.folder, CORSTONE_300)
    print(f"wrote the monitor's sources to {arguments.folder}")
    if kept:
        print(f"kept your {' and '.join(path.name for path in kept)}; build it again")
    else:
        print("next: change port.c and memory.ld, which are for an MPS3, and build it with CMake")
    return Exit.OK


def _check_aloud(
    target: Target, deployment: Deployment, case: CaseData, tolerance: Tolerance, expected: object = None
) -> None:
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", WeakCheckWarning)
        result = deployment.check(*case.inputs, tolerance=tolerance, expected=expected)
    print(*_passed(result, case.is_lowered, target.session.engine.is_reference), sep="\n", flush=True)
    for warning in caught:
        print(f"warning: {warning.message}", file=sys.stderr)


def _passed(result: Result, has_source: bool, is_reference: bool) -> list[str]:
    from ..compare.run import EXPECTED, NPU_MODEL

    names = [name for name in result.compared_with if name not in (EXPECTED, NPU_MODEL)] or [EXPECTED]
    truth, has_steps = names[-1], result.steps_from and not (has_source and is_reference)
    lines = [
        f"  passed: compared with {' and '.join(result.compared_with)}",
        f"  SQNR: {result.sqnr_db:.1f} dB against {truth}",
    ]
    if result.calibrated_on_inputs:
        lines.insert(1, f"  {_CALIBRATED_ON_INPUTS}")
    if has_steps:
        lines.insert(1, f"  largest difference: {counted(result.max_steps, 'step')} from {result.steps_from}")
    if result.device:
        lines.append(f"  ran on: {result.device}")
    lines += [f"  on the host: {each.node} ({each.op}): {each.reason}" for each in result.host_nodes]
    return lines + [f"  {name}: {value:,.10g}" for name, value in result.metrics.items()]
