"""A seeded slice of `ci/campaigns/aten_sweep.py`: each sample is right, or is refused with a reason."""

import random

import pytest

torch = pytest.importorskip("torch")

from campaigns import aten_sweep  # noqa: E402
from campaigns.aten_calls import SAMPLES  # noqa: E402
from hilt.harness import connect  # noqa: E402

DIVISIONS = ("div", "floor_divide", "remainder", "fmod", "bitwise_right_shift.Tensor")
RARER = """
    argsort topk kthvalue median cummax cumprod searchsorted isin scatter_reduce.mean index_reduce.amin
    cdist linalg.solve linalg.cholesky nn.functional.cross_entropy nn.functional.max_pool2d fft.rfft2"""


def verdicts(name, samples):
    with connect(name) as target:
        outcomes = {sample.described(): aten_sweep.outcome(target, sample) for sample in samples}
    assert {call: each for call, each in outcomes.items() if each[0] in ("wrong", "error")} == {}
    return [verdict for verdict, _ in outcomes.values()]


def test_calls_with_rare_arguments():
    assert verdicts("tosa-fp", random.Random(0).sample(SAMPLES, 8)).count("right") >= 5


def test_pytorchs_own_samples():
    operators = random.Random(0).sample(list(aten_sweep.operators(torch.float32).values()), 6)
    samples = [sample for op in operators for sample in aten_sweep.samples_of(op, torch.float32, 1)]
    assert "right" in verdicts("tosa-fp", samples)


def test_pytorchs_samples_of_rarer_ops_are_not_refused():
    operators = aten_sweep.operators(torch.float32)
    samples = [
        each for name in RARER.split() for each in aten_sweep.samples_of(operators[name], torch.float32, 2)
    ]
    assert "refused" not in verdicts("tosa-fp", samples)


def test_awkward_values():
    operators = aten_sweep.operators(torch.float32)
    names = ("pow", "remainder", "floor_divide", "div.trunc_rounding", "nn.functional.logsigmoid")
    samples = [sample for name in names for sample in aten_sweep.edges_of(operators[name])]
    samples += [sample for sample in SAMPLES if sample.name == "celu.default"]
    with connect("tosa-fp") as target:
        assert {aten_sweep.outcome(target, sample) for sample in samples} == {("right", "")}


def test_integer_divisions_on_the_npu():
    integers = [s for s in SAMPLES if s.name in DIVISIONS and not s(*s.tensors)[0].is_floating_point()]
    assert set(verdicts("corstone-300:model", random.Random(0).sample(integers, 8))) == {"right"}
