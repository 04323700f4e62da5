"""`hilt evaluate`."""

import argparse
import sys
import warnings
from pathlib import Path

from hilt.passes.base.errors import HiltError
from hilt.targets.registry import TargetSpec, resolve_all

from ..errors import Mismatch, WeakCheckWarning, naming_target
from ..evaluate.score import DEFAULT_MAX_DROP, DEFAULT_METRIC, METRICS, checked_drop
from ..options import KEYWORDS, options_in
from .arguments import TARGET_HELP, add_data_arguments, add_options, lab_of
from .status import Exit, complain


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "model", type=Path, metavar="MODEL", help="an .onnx, .pt2, .pte, .bpte, .tflite or .tosa file"
    )
    many = "an .npy or raw .bin file per input, in order, or one .npz, with many samples; repeat for more"
    add_data_arguments(parser, "samples", f"{many} (required)", action="append")
    add_data_arguments(parser, "labels", "one label for each sample (default: the source's own answers)")
    add_data_arguments(parser, "calibration", "other samples, in files as for --samples", action="append")
    parser.add_argument(
        "--metric", type=str.lower, choices=METRICS, default=DEFAULT_METRIC, help=f"default: {DEFAULT_METRIC}"
    )
    parser.add_argument(
        "--max-drop",
        type=_drop,
        default=DEFAULT_MAX_DROP,
        metavar="SHARE",
        help=f"how far the metric may be below the source's, or 'none' (default: {DEFAULT_MAX_DROP})",
    )
    add_options(parser, KEYWORDS)
    parser.add_argument("--target", action="append", help=f"{TARGET_HELP}; repeat or separate by commas")
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        default=Path("hilt-out"),
        metavar="FOLDER",
        help="where the replay bundle of a mismatch goes (default: hilt-out)",
    )


def run(arguments: argparse.Namespace) -> Exit:
    specs = resolve_all(arguments.target or [], lab_of(arguments))
    checked_drop(arguments.max_drop, arguments.metric)  # before the lowering, which may take long

    from .. import Target
    from ..case_files.data import open_evaluation

    with naming_target(", ".join(spec.name for spec in specs)):
        case, data = open_evaluation(
            arguments.model,
            arguments.samples,
            arguments.labels,
            arguments.calibration,
            options=options_in(arguments),
            samples_type=arguments.samples_type,
            labels_type=arguments.labels_type,
            calibration_type=arguments.calibration_type,
        )
    print(case.description, flush=True)
    statuses = [Exit.OK]
    for spec in specs:
        print(f"{spec.name} ({spec.description})", flush=True)
        try:
            with Target(spec) as target, warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always", WeakCheckWarning)
                deployment = target.deploy(case.source, *case.inputs, **case.options)
                score = deployment.evaluate(data, arguments.metric, arguments.max_drop)
        except HiltError as error:
            if isinstance(error, Mismatch):
                _save_bundle(error, spec, arguments)
            statuses.append(complain(error))
            continue
        lines = [
            f"{'measured' if arguments.max_drop is None else 'passed'}: {score}",
            f"worst samples: {', '.join(map(str, score.worst))}",
            *(f"ran on: {device}" for device in [target.session.last_device] if device),
            *(f"on the host: {n.node} ({n.op}): {n.reason}" for n in deployment.program.host_nodes),
        ]
        print(*(f"  {line}" for line in lines), sep="\n", flush=True)
        for warning in caught:
            print(f"warning: {warning.message}", file=sys.stderr)
    return max(statuses)


def _drop(text: str) -> float | None:
    try:
        return None if text.lower() == "none" else float(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"'{text}' is neither a number such as 0.01 nor 'none'") from None


def _save_bundle(error: Mismatch, spec: TargetSpec, arguments: argparse.Namespace) -> None:
    from ..replay.save import save_for_replay

    signature = ["--signature", arguments.signature] if arguments.signature else []
    save_for_replay(
        error,
        arguments.output,
        test=" ".join(["hilt evaluate", str(arguments.model), *signature, "--target", spec.requested]),
        name="-".join([arguments.model.stem, *signature[1:], "evaluate", spec.requested]),
        cwd=Path.cwd(),
    )
