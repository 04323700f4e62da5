"""hilt's measurements. Each runs in a process of its own."""

import os
from pathlib import Path

from hilt.harness import Tolerance, connect

from .child import timed, versions
from .profile import sampling


def describe():
    from hilt.targets.registry import resolve
    from integration.passes.frontends.test_torch_cases import FLOORS_DB

    engine = resolve("corstone-300:model").create()
    return versions("pytest-hilt", "torch", "ethos-u-vela", "tosa-tools") | {
        "floors_db": FLOORS_DB,
        "vela_options": [
            f"--accelerator-config={engine.npu.name}",
            f"--system-config={engine.settings['system_config']}",
            f"--memory-mode={engine.settings['memory_mode']}",
        ],
    }


def check_case(target_name, name, floor_db, keep_cache=False, profiled=False):
    from support import torch_cases

    from .torch_models import fingerprint, warm_up_case

    def check(case, min_sqnr_db):
        tolerance = Tolerance(max_steps=0, min_sqnr_db=min_sqnr_db)
        with connect(target_name) as target:
            return target.check(case.model, *case.inputs, calibration=case.calibration, tolerance=tolerance)

    check(warm_up_case(), 0)
    if not keep_cache:
        _empty_cache()
    case = torch_cases.build(name)
    identity = fingerprint(case)
    if profiled:
        with sampling() as parts:
            check(case, floor_db)
        return {"parts": parts}
    result, figures = timed(check, case, floor_db)
    cycles = result.metrics.get("estimated_cycles")
    facts = {"sqnr_db": result.sqnr_db, "cycles": cycles, "fingerprint": identity}
    return figures | facts | {"cache_files": len(_cache_files())}


def check_scaled(target_name, kind, size):
    from . import onnx_models
    from .tool_times import clocking_tools

    def check(model, x):
        with connect(target_name) as target:
            # The widest tensors need more SRAM than a Corstone-300 has.
            target.check(model, x, tolerance=Tolerance(max_steps=0), sram_bytes=64 << 20)

    check(*onnx_models.convolutions(1, width=5))
    check(*onnx_models.elementwise(2))
    _empty_cache()
    with clocking_tools() as parts:
        return timed(check, *getattr(onnx_models, kind)(size))[1] | {"parts": parts}


def later_inferences(name, repeats):
    """Times the NPU model and the reference model in turn on one program, after a first run of each."""
    import numpy as np

    from hilt.targets.formats.tosa.reference import run_tosa
    from hilt.targets.registry import resolve
    from support import torch_cases
    from support.lowering import prepare

    case, engine = torch_cases.build(name), resolve("corstone-300:model", None).open()
    program = prepare(case.model, case.inputs, case.calibration, engine.capabilities).segment
    random, seconds = np.random.default_rng(0), {"model": [], "reference": []}
    for _ in range(1 + repeats):
        inputs = [port.to_device(random.standard_normal(port.shape, np.float32)) for port in program.inputs]
        execution, on_model = timed(engine.run, program, inputs)
        expected, on_reference = timed(run_tosa, program, inputs)
        np.testing.assert_equal(execution.outputs, expected)
        seconds["model"] += on_model["seconds"]
        seconds["reference"] += on_reference["seconds"]
    return {side: times[1:] for side, times in seconds.items()}


def _cache_files():
    return [path for path in Path(os.environ["HILT_CACHE_DIR"]).rglob("*") if path.is_file()]


def _empty_cache():
    """Of what the warm-up wrote. The benchmark made this folder."""
    for path in _cache_files():
        path.unlink()
