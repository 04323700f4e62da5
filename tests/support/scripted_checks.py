"""Real checks whose figures and faults a test chooses, for tests of what records and judges a check.

The engine is scripted: it adds the noise and reports the metrics that `check` here is asked for.
"""

import tempfile
from dataclasses import dataclass, field
from functools import cache
from importlib import import_module
from pathlib import Path

import numpy as np
import onnx_ir as ir
import pytest
from onnx import TensorProto, helper

from hilt.harness import DeviceError, Tolerance
from hilt.passes.frontends.onnx.source import OnnxSource
from hilt.targets import DeviceSpec, Engine, Execution, run_tosa
from support.planted_faults import plant_in_pass, plant_wrong_rescale
from support.small_models import conv, sample

# pytester forgets the modules that a test imports, and native ones cannot be imported twice.
for module in ("harness.target", "harness.triage.diagnose", "harness.replay.save", "targets.lab.pool.engine"):
    import_module(f"hilt.{module}")

LAB = """
[devices.left]
platform = "corstone-300"
engine = "model"

[devices.Right]
platform = "corstone-300-u55-128"
engine = "model"
"""

SIGNAL = 100_000
"""The size of each output. They are integers, so noise of SIGNAL / 10^(dB / 20) steps gives that SQNR."""

_INPUT = np.array([SIGNAL, -SIGNAL] * 2, np.int32)
_ANY_NOISE = Tolerance(max_steps=SIGNAL, atol=SIGNAL)
_OF_DEVICE = ("device", "compiler", "compiler-or-device")


@dataclass
class _Script:
    steps: int = 0
    metrics: dict = field(default_factory=dict)
    device: str = ""
    stage: str | None = None
    runs: int = 0


_script = _Script()


class Scripted(Engine):
    """Goes before a real engine's class, which keeps its name, keys and capabilities. Compiles nothing."""

    is_reference = runs_npu_model = False

    def prepare(self, segment):
        return {}

    def run(self, segment, inputs):
        outputs = run_tosa(segment, inputs)
        if outputs[0].dtype != np.int32:  # a convolution: a health check, or one with a fault in its lowering
            return Execution(outputs, _script.metrics)
        if self.spec.device and _script.device not in ("", self.spec.device):
            raise DeviceError("the script wants another device of the pool")
        _script.runs += 1
        steps = 0 if _script.stage == "device" and _script.runs > 1 else _script.steps
        device = "" if self.spec.device else _script.device
        return Execution([outputs[0] + np.int32(steps)], _script.metrics, device=device)

    def witness(self):
        """A model of the NPU that goes wrong alike clears the device."""
        return self if _script.stage == "compiler" else None


def check(target, sqnr_db=40.0, *, stage=None, device="", layer="stem", **metrics):
    """Passes with these figures, or fails at `stage`, which may be a pass's name.

    With an SQNR of None the model has no source.
    """
    global _script
    _script = _Script(round(SIGNAL / 10 ** (sqnr_db / 20)) if sqnr_db else 0, metrics, device, stage)
    if stage in _OF_DEVICE:
        return target.check(_negation(), _INPUT)
    if stage:
        return _check_wrong_lowering(target, stage, layer)
    if sqnr_db is None:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "negation.tosa")
            path.write_bytes(target.deploy(_negation(), _INPUT).program.segments[0].data)
            return target.check(path, _INPUT)
    return target.check(_negation(), _INPUT, tolerance=_ANY_NOISE)


def _negation():
    x, y = (helper.make_tensor_value_info(name, TensorProto.INT32, _INPUT.shape) for name in "xy")
    graph = helper.make_graph([helper.make_node("Neg", ["x"], ["y"], name="negate")], "negation", [x], [y])
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)


def _check_wrong_lowering(target, stage, layer):
    model = conv()
    model.graph.node[0].name = layer
    with pytest.MonkeyPatch.context() as patch:
        if stage == "import":
            _plant_in_import(patch)
        elif stage == "emission":
            plant_wrong_rescale(patch, layer)
        else:
            plant_in_pass(patch, "decompose" if stage == "lowering" else stage, layer)
        if stage == "lowering":  # which is all that the comparisons tell without triage
            patch.setattr(target, "triage_seconds", 0)
        return target.check(model, sample(), calibration=[1.1 * sample()])


def _plant_in_import(patch):
    real = OnnxSource.import_graph

    def faulty(source, inputs):
        model = real(source, inputs)
        weight = model.graph.initializers["weight"]
        weight.const_value = ir.tensor(-weight.const_value.numpy(), name="weight")
        return model

    patch.setattr(OnnxSource, "import_graph", faulty)


@cache
def _scripted(engine_type):
    return type(f"Scripted{engine_type.__name__}", (Scripted, engine_type), {})


def scripted_runner(pytester, monkeypatch):
    """Runs pytest in this process, where every engine is scripted."""
    real = DeviceSpec.engine_type.fget
    monkeypatch.setattr(DeviceSpec, "engine_type", property(lambda spec: _scripted(real(spec))))
    quick = ("-p", "no:cacheprovider", "-p", "no:xdist", "--assert=plain", "--strict-markers", "-Werror")
    monkeypatch.setattr("sys.dont_write_bytecode", True)
    return lambda *args, **options: pytester.runpytest_inprocess(*quick, *args, **options)


def outcomes(result):
    """By test name, its report that is not a plain pass, or else its call's."""
    reports = {}
    for report in result.reprec.getreports("pytest_runtest_logreport"):
        if report.when == "call" or not report.passed:
            reports[report.nodeid.partition("::")[2]] = report
    return reports
