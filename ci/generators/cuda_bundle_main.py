"""`python3 BUNDLE [DEVICE]` runs each program of a bundle against its source model's outputs."""

import sys
from pathlib import Path

import numpy as np
from agent.cuda_interpreter import Interpreter
from agent.runtime_failure import Failure

MIN_SQNR_DB = {"fp32": 80, "fp16": 44, "bf16": 26}


def arrays(path):
    with np.load(path) as archive:
        return list(archive.values())


def sqnr_db(actual, expected):
    if np.array_equal(actual, expected):
        return np.inf
    if actual.shape != expected.shape or actual.dtype.kind != "f" or not np.isfinite(actual).all():
        return -np.inf
    return 20 * np.log10(np.linalg.norm(expected) / np.linalg.norm(actual.astype(float) - expected))


def main(device="cuda"):
    passed = True
    for precision, minimum in MIN_SQNR_DB.items():
        ratios = {}
        for path in sorted(Path(__file__).parent.glob("*.program")):
            program = Interpreter(str(path), {"device": device, "precision": precision, "tf32": False})
            outputs, _ = program.run(arrays(path.with_suffix(".inputs.npz")))
            ratios[path.stem] = min(map(sqnr_db, outputs, arrays(path.with_suffix(".expected.npz"))))
        failed = [name for name, ratio in ratios.items() if not ratio >= minimum]
        print(
            f"{program.device_name}, {precision}: {len(ratios) - len(failed)} of {len(ratios)} passed,",
            end=" ",
        )
        print(f"lowest SQNR {min(ratios.values()):.1f} dB", *failed)
        passed = passed and not failed
    return 0 if passed else 1


try:
    sys.exit(main(*sys.argv[1:]))
except Failure as failure:
    sys.exit(str(failure))
