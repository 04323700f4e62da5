"""The model and data of `hilt build`, which makes up less than `hilt check` does."""

import argparse
from dataclasses import replace

from hilt.passes.frontends.samples import conform_calibration

from ..case_files.data import CaseData
from .arguments import case_of


def case_to_build(arguments: argparse.Namespace) -> CaseData:
    case = case_of(arguments)
    if arguments.input or not case.is_lowered:
        return case
    if not arguments.calibration:  # random samples would pass for the user's, and their scales would ship
        description = f"{arguments.model}: random inputs from seed {arguments.seed}"
        return replace(case, options={**case.options, "calibration": None}, description=description)
    first_file = next(iter(case.options["calibration"] or ()))
    sample = next(iter(conform_calibration(case.source, [first_file], case.inputs)))
    description = f"{arguments.model}: the first calibration sample as the inputs (others: --input)"
    return replace(case, inputs=list(sample), description=description)
