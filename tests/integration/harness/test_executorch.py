"""ExecuTorch programs that the tests write."""

import struct
from dataclasses import replace

import numpy as np
import pytest
import torch

from hilt.harness import (
    ConfigError,
    InputError,
    Mismatch,
    Tolerance,
    UnsupportedModel,
    WeakCheckWarning,
    connect,
)
from hilt.harness.cli import main
from hilt.harness.errors import failure_of
from support.graphs import normal
from support.planted_faults import Tampering
from support.pte_files import (
    SHAPE,
    TABLE,
    Program,
    in_floats,
    looked_up,
    through_delegate,
    tosa_lookup,
    two_delegates,
    vela_lookup,
)
from support.targets import engine_of, target_on
from support.torch_models import Function

X = normal(*SHAPE)
STORED = (X * 40).astype(np.int8)
RIGHT = in_floats(np.fmod(in_floats(X), 1.5))


@pytest.fixture
def target():
    with connect("corstone-300:model") as connected:
        yield connected


def simple(**keywords):
    m = Program().method()
    return m.returns(through_delegate(m, m.input(SHAPE, order=keywords.get("order")), **keywords))


def quantized_source():
    """Of `two_delegates`, with its integers as tensors of their own, as in a PT2E graph."""

    def half(self, x):
        stored = torch.fake_quantize_per_tensor_affine(x, 0.05, 3, -128, 127).div(0.05).round().add(3)
        return (self.table[stored.long() + 128].float() - 3) * 0.05

    return Function(lambda self, x: half(self, half(self, x).fmod(1.5)), table=torch.from_numpy(TABLE))


def test_delegates_and_kernels_run_in_turn(target, tmp_path):
    net = target.deploy(two_delegates().save(tmp_path), X)
    result = net.check(X, expected=RIGHT, tolerance=Tolerance(max_steps=0))
    np.testing.assert_array_equal(result.outputs[0], RIGHT, strict=True)
    assert [(each.node, each.op) for each in result.host_nodes] == [("fmod", "aten::fmod.Scalar_out")]
    assert [(each.name, each.on_device) for each in net.layers] == [
        ("delegate", True),
        ("fmod", False),
        ("delegate_1", True),
    ]
    with pytest.raises(ConfigError, match="nothing to check against; give expected outputs, give the model"):
        net.check(X)
    with pytest.raises(ConfigError, match="already compiled"):
        net.save(tmp_path / "saved")


def test_quantizing_rounds_as_pytorch_does(target, tmp_path):
    """Among them are ties that a division by the scale breaks the other way."""
    ties = ((np.arange(-30, 30) * 4 + 0.5) * 0.05).astype(np.float32).reshape(SHAPE)
    assert (np.rint(ties / np.float32(0.05)) != np.rint(ties * (1 / np.float32(0.05)))).any()
    np.testing.assert_array_equal(target.run(simple().save(tmp_path), ties)[0], in_floats(ties))


def test_quantizing_keeps_its_limits(target, tmp_path):
    m = Program().method()
    stored = m.quantize(m.input(SHAPE), m.tensor(SHAPE, "int8"), least=-20)
    path = m.returns(m.ethosu(vela_lookup(SHAPE), stored, m.tensor(SHAPE, "int8"))).save(tmp_path)
    assert (target.run(path, X - 99)[0] == TABLE[108]).all()


def test_ports_are_logical_and_delegates_get_bytes_as_they_lie(target, tmp_path):
    m, order = Program().method(), (0, 2, 3, 1)
    result = m.ethosu(vela_lookup(SHAPE), m.input(SHAPE, "int8", order), m.tensor(SHAPE, "int8"))
    (actual,) = target.run(m.returns(result).save(tmp_path), STORED)
    np.testing.assert_array_equal(actual, looked_up(STORED.transpose(order).reshape(SHAPE)))
    np.testing.assert_array_equal(target.run(simple(order=order).save(tmp_path), X)[0], in_floats(X))


def test_integer_ports_take_their_scales_from_other_methods(target, tmp_path):
    m = Program().method()
    program = m.returns(m.ethosu(vela_lookup(SHAPE), m.input(SHAPE, "int8"), m.tensor(SHAPE, "int8")))
    for name, value in {"input0_scale": 0.05, "input0_zp": 3, "output0_scale": 0.05, "output0_zp": 3}.items():
        program.method(name).returns(value)
    result = target.check(program.save(tmp_path), X, expected=in_floats(X))
    assert (result.outputs[0].dtype, result.max_steps) == (np.int8, 0)


def test_a_method_is_chosen_by_signature(target, tmp_path):
    program = simple()
    m = program.method("twice")
    path = m.returns(through_delegate(m, through_delegate(m, m.input(SHAPE)))).save(tmp_path)
    np.testing.assert_array_equal(target.run(path, X)[0], in_floats(X))
    np.testing.assert_array_equal(target.run(path, X, signature="twice")[0], in_floats(in_floats(X)))
    with pytest.raises(ConfigError, match="no method 'thrice'; name one of 'forward', 'twice'"):
        target.run(path, X, signature="thrice")


def test_kernels_take_views_constants_lists_and_layouts(target, tmp_path):
    m, rows, gain = Program().method(), (12, 5), normal(5)
    y = through_delegate(m, m.input(SHAPE))
    scaled = m.kernel("aten::mul.out", m.tensor(rows, on=y), gain, out=m.tensor(rows))
    best = m.kernel("aten::max.dim_max", scaled, 1, False, out=(m.tensor([12]), m.tensor([12], "int64")))
    joined = m.kernel("aten::cat.out", [scaled, scaled], 0, out=m.tensor((24, 5)))
    turned = m.kernel("aten::permute_copy.out", scaled, [1, 0], out=m.tensor((5, 12)))
    last = m.tensor(SHAPE, "int32", (0, 2, 3, 1))
    m.kernel("dim_order_ops::_to_dim_order_copy.out", y, False, [0, 2, 3, 1], out=last)
    flat = m.kernel("executorch_prim::et_view.default", y, [60], out=m.tensor([60]))
    path = m.returns(*best, joined, turned, last, flat).save(tmp_path)
    right = in_floats(X).reshape(rows) * gain
    wanted = right.max(1), right.argmax(1), np.tile(right, (2, 1)), right.T, in_floats(X).astype(np.int32)
    for actual, each in zip(target.run(path, X), (*wanted, in_floats(X).ravel()), strict=True):
        np.testing.assert_array_equal(actual, each, strict=True)
    chosen = target.check(path, X, outputs=[3], expected=right.T)
    assert [each.node for each in chosen.host_nodes] == ["mul", "permute_copy"]


def test_state_lasts_on_its_target_and_in_a_bundle(target, tmp_path, capsys):
    m = Program().method()
    total = m.tensor(SHAPE, first=X)
    summed = m.kernel("aten::add.out", total, m.input(SHAPE), 1, out=m.tensor(SHAPE))
    m.kernel("aten::copy_", total, summed, False, out=m.tensor(SHAPE, on=total))
    path = m.returns(through_delegate(m, total)).save(tmp_path)
    target.check(path, X, expected=in_floats(X + X))
    target.run(path, X)
    with pytest.raises(Mismatch) as caught:
        target.check(path, X, expected=in_floats(X + X))
    caught.value.save_bundle(tmp_path / "b.zip")
    assert main(["replay", str(tmp_path / "b.zip")]) == 1
    assert (
        "after 2 earlier run(s)\n  recorded: mismatch; now: mismatch\n  outputs: the same"
        in capsys.readouterr().out
    )
    with connect("corstone-300:model") as other:
        other.check(path, X, expected=in_floats(X + X))


@pytest.mark.parametrize(
    ("last", "right"),
    [(4, lambda y: y[..., :4]), (10, lambda y: np.stack([y << 4, y], -1).reshape(1, 3, 4, 10) >> 4)],
    ids=["padded", "4-bit"],
)
def test_an_output_of_another_size_is_unpacked(target, tmp_path, last, right):
    m = Program().method()
    result = m.ethosu(vela_lookup(SHAPE), m.input(SHAPE, "int8"), m.tensor((1, 3, 4, last), "int8"))
    np.testing.assert_array_equal(
        target.run(m.returns(result).save(tmp_path), STORED)[0], right(looked_up(STORED))
    )


@pytest.mark.parametrize("name", ["tosa-int", "corstone-300:model", "corstone-320:model"])
def test_a_tosa_delegate_runs_wherever_tosa_does(name, tmp_path):
    m = Program().method()
    result = m.delegate("TOSABackend", tosa_lookup(SHAPE), m.input(SHAPE, "int8"), m.tensor(SHAPE, "int8"))
    path = m.returns(result).save(tmp_path)
    with connect(name) as target:
        target.check(path, STORED, expected=looked_up(STORED), tolerance=Tolerance(max_steps=0))
        if name != "tosa-int":
            assert target.check(path, STORED).compared_with == ("the TOSA reference model",)


def test_a_bundle_checks_all_its_cases(target, tmp_path, capsys):
    cases = [([x], [in_floats(x)]) for x in (X, -X, 2 * X)]
    assert main(["check", str(simple().save(tmp_path, cases)), "--target", "corstone-300:model"]) == 0
    assert "the 3 cases that it brings" in capsys.readouterr().out
    cases[1] = [-X], [in_floats(X)]
    with pytest.raises(Mismatch, match="the file's case 2 of 3"):
        target.check(simple().save(tmp_path, cases))
    target.check(tmp_path / "model.bpte", -X, expected=in_floats(-X))


def test_a_quantized_source_allows_a_few_steps(tmp_path):
    path = two_delegates().save(tmp_path)

    def off_by(steps):
        def shift(segment, execution):
            (y,) = execution.outputs
            is_last = "delegate_1" in segment.title
            return replace(
                execution,
                outputs=[
                    np.where(np.arange(y.size).reshape(y.shape) == np.abs(y).argmin(), y + steps * is_last, y)
                ],
            )

        return target_on(Tampering(engine_of("corstone-300:model"), execution=shift))

    assert off_by(0).check(path, X, source=quantized_source()).max_steps == 0
    assert off_by(4).check(path, X, source=quantized_source()).max_steps == 4
    with pytest.raises(Mismatch, match=r"by up to 5 steps \(allowed: 4\)"):
        off_by(5).check(path, X, source=quantized_source())
    with pytest.raises(Mismatch, match=r"allowed: 0"):
        off_by(1).check(path, X, source=quantized_source(), tolerance=Tolerance(max_steps=0))


@pytest.mark.parametrize(
    ("name", "title"), [("delegate (", "1 of 3, delegate "), ("delegate_1", "3 of 3, delegate_1")]
)
@pytest.mark.parametrize("has_witness", [False, True])
def test_triage_names_the_first_segment_that_differs(tmp_path, name, title, has_witness):
    def spoil(segment, execution):
        return replace(execution, outputs=[~execution.outputs[0]]) if name in segment.title else execution

    witness = engine_of("corstone-300:model") if has_witness else None
    target = target_on(Tampering(engine_of("corstone-300:model"), execution=spoil, witness=witness))
    with pytest.raises(Mismatch, match=f"first differing segment: {title}") as caught:
        target.check(two_delegates().save(tmp_path), X, source=quantized_source())
    assert failure_of(caught.value).diagnosis.stage == ("device" if has_witness else "compiler-or-device")
    caught.value.save_bundle(tmp_path / "b.zip")
    assert main(["replay", str(tmp_path / "b.zip")]) == 0


def test_a_source_that_amplifies_its_rounding_allows_more_but_never_noise(target, tmp_path):
    def source(self, x):
        tie = torch.fake_quantize_per_tensor_affine(x[..., :1, :1, :1] * 0 + 0.025, 0.05, 3, -128, 127)
        return torch.fake_quantize_per_tensor_affine(
            self.right + self.gain * tie + self.off, 0.05, 3, -128, 127
        )

    def check(gain, steps):
        module = Function(source, right=torch.from_numpy(in_floats(X)), gain=gain, off=0.05 * steps)
        return target.check(simple().save(tmp_path), X, source=module)

    with pytest.warns(WeakCheckWarning, match="is 7 steps from the source.*moves that by 5"):
        check(5, 7)
    with pytest.raises(Mismatch, match=r"allowed: 10"):
        check(5, 11)
    with pytest.raises(Mismatch, match=r"allowed: [12]\d\)"):
        check(60, 40)


def test_a_sound_board_is_not_blamed_for_a_wrong_file(tmp_path):
    target = target_on(Tampering(engine_of("corstone-300:model"), witness=engine_of("corstone-300:model")))
    with pytest.raises(Mismatch, match="blame: what made the model from its source"):
        target.check(simple().save(tmp_path), X, source=quantized_source())


def test_evaluate_takes_a_program(target, tmp_path):
    data = [(normal(*SHAPE, seed=seed), None) for seed in range(5)]
    score = target.deploy(two_delegates().save(tmp_path), X, source=quantized_source()).evaluate(
        data, "cosine"
    )
    assert (score.samples, score.device) == (5, pytest.approx(1))
    with pytest.raises(Mismatch, match="sample 0 of the evaluation is computed wrongly"):
        target.deploy(simple().save(tmp_path), X, source=quantized_source()).evaluate(data, "cosine", None)


def with_kernel(name, *arguments):
    m = Program().method()
    y = through_delegate(m, m.input(SHAPE))
    return m.returns(
        m.kernel(name, *(y if each is ... else each for each in arguments), out=m.tensor(SHAPE)), y
    )


def with_backend(backend):
    m = Program().method()
    return m.returns(m.delegate(backend, b"data", m.input(SHAPE), m.tensor(SHAPE)))


def without_delegate():
    m = Program().method()
    return m.returns(m.kernel("aten::sin.out", m.input(SHAPE), out=m.tensor(SHAPE)))


def with_slice_in_place():
    m = Program().method()
    y = through_delegate(m, m.input(SHAPE))
    return m.returns(y, m.tensor([5], on=replace(y, offset=y.offset + 20)))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (
            lambda: with_kernel("acme::fused.out", ...),
            r"fused \(acme::fused.out\): PyTorch has no such operator",
        ),
        (lambda: with_kernel("aten::rand.out", list(SHAPE)), "draws random numbers"),
        (lambda: with_kernel("aten::from_file.out", 0, None, None), "no such operator"),
        (lambda: with_kernel("aten::zeros.out", [1 << 40]), "another size"),
        (lambda: with_kernel("aten::add.out", ..., normal(7), 1), "does not take its arguments"),
        (lambda: with_backend("XnnpackBackend"), r"delegate \(XnnpackBackend\): hilt has no engine"),
        (without_delegate, r"sin \(aten::sin.out\).*\nIt has no delegate"),
        (with_slice_in_place, "reads a part of a tensor in place"),
    ],
)
def test_what_cannot_run_is_named(target, tmp_path, make, message):
    with pytest.raises(UnsupportedModel, match=message):
        target.deploy(make().save(tmp_path), X)


def test_another_target_is_refused_with_both_names(tmp_path):
    with (
        connect("corstone-320:model") as u85,
        pytest.raises(InputError, match=r"u55-128, but .* has an ethos-u85"),
    ):
        u85.run(simple().save(tmp_path), X)
    with (
        connect("tosa-int") as reference,
        pytest.raises(UnsupportedModel, match="run it on corstone-300:model"),
    ):
        reference.run(simple().save(tmp_path), X)


def test_a_delegate_is_placed_as_executorchs_runner_places_it(target, tmp_path):
    blocks = vela_lookup(SHAPE) | {"weight_data": vela_lookup(SHAPE)["weight_data"].ljust(3 << 20, b"\0")}
    target.run(path := simple(blocks=blocks, flags="--memory-mode=Sram_Only").save(tmp_path), X)
    with pytest.raises(UnsupportedModel, match="in memory mode Sram_Only it needs"):
        target.run(path, X, compiler_flags=["--memory-mode=Sram_Only"])
    path = simple(flags="--memory-mode=Dedicated_Sram_384KB").save(tmp_path)
    with pytest.raises(UnsupportedModel, match="fast arena 393,216"):
        target.run(path, X, sram_bytes=300_000)
    with pytest.raises(UnsupportedModel, match="it needs 4,"):
        target.run(simple(blocks=blocks | {"scratch_size": struct.pack("<I", 2**32 - 1)}).save(tmp_path), X)


def test_a_case_file_has_a_baseline_and_a_report(pytester):
    two_delegates().save(pytester.path, [([X], [RIGHT]), ([-X], [in_floats(np.fmod(in_floats(-X), 1.5))])])
    pytester.makefile(".hilt.toml", shipped='model = "model.bpte"')
    options = ["--target=corstone-300:model", "--hilt-baseline=baseline.toml", "--hilt-report=report"]
    for more in (["--hilt-update-baseline"], []):
        pytester.runpytest(*options, *more).assert_outcomes(passed=1)
    assert (pytester.path / "baseline.toml").read_text().count("flash_bytes") == 2
    assert "fmod (aten::fmod.Scalar_out)" in (pytester.path / "report/report.json").read_text()
