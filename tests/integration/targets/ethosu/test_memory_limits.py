"""A model fits a platform's memory or is refused, on every engine alike."""

import re
import subprocess
import sys
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
from onnx import helper

from hilt.harness import UnsupportedModel, connect
from hilt.harness.cli import main
from hilt.targets.ethosu import engine
from hilt.targets.ethosu.vela.compiler import compile_segment
from hilt.targets.lab.file import read_lab
from hilt.targets.registry import resolve
from stand_ins import fvp as fvp_stand_in
from stand_ins.board import write_lab
from support.bundles import TOO_STRICT, mismatch_of
from support.graphs import model, normal
from support.integer_tflite import activation
from support.lowering import prepare
from support.small_models import make_model, sample

MIB = 1 << 20


def widening(side, channels=48, kept=4):
    """Two large tensors lie between its small input and output, and Vela can compute them in stripes."""
    nodes = [
        helper.make_node("Conv", ["x", "up"], ["a"], pads=[1] * 4),
        helper.make_node("Conv", ["a", "mix"], ["b"], pads=[1] * 4, group=channels),
        helper.make_node("Conv", ["b", "down"], ["y"]),
    ]
    shapes = {"up": (channels, 3, 3, 3), "mix": (channels, 1, 3, 3), "down": (kept, channels, 1, 1)}
    weights = {name: sample(seed, shape) for seed, (name, shape) in enumerate(shapes.items())}
    x = sample(9, (1, 3, side, side + 1))
    return make_model(nodes, {"x": x.shape}, {"y": (1, kept, side, side + 1)}, **weights), x


def lowered(spec, model, x):
    return prepare(model, [x], None, spec.capabilities).segment


def too_large(kind, folder):
    """Its input alone is 2.4 MB."""
    shape = (1, 300, 250, 16)
    if kind == "onnx":
        shape = (2, *shape[1:])
        return make_model([helper.make_node("Tanh", ["x"], ["y"])], {"x": shape}, {"y": shape}), sample(
            0, shape
        )
    path = activation(folder / "big.tflite", "TANH", 2**-12, shape)
    if kind == "compiled":
        options = ["--config=Arm/vela.ini", "--accelerator-config=ethos-u55-128", f"--output-dir={folder}"]
        options += ["--system-config=Ethos_U55_High_End_Embedded", "--memory-mode=Shared_Sram"]
        subprocess.run([sys.executable, "-m", "ethosu.vela", *options, path], check=True, timeout=120)
        path = folder / "big_vela.tflite"
    return path, np.zeros(shape, np.int16)


@pytest.mark.parametrize("kind", ["onnx", "tflite", "compiled"])
def test_every_engine_refuses_with_the_same_numbers(tmp_path, kind):
    keys = {
        "model": {},
        "qemu": {"executable": "true"},
        "fvp": {"executable": str(fvp_stand_in.install(tmp_path / "bin").executable("u55"))},
        "board": {"serial": str(tmp_path / "no-port")},
    }
    devices = {name: {"platform": "corstone-300", "engine": name, **keys[name]} for name in keys}
    lab, refusals = read_lab(write_lab(tmp_path / "lab.toml", devices)), set()
    program = lowered(resolve("model", lab), *too_large(kind, tmp_path))
    for name in devices:
        with closing(resolve(name, lab).open()) as opened, pytest.raises(UnsupportedModel) as raised:
            opened.prepare(program)
        assert raised.match(r"needs [24],[48]00,000 bytes of SRAM .* has 2,097,152")
        refusals.add(raised.value.refusals)
    assert len(refusals) == 1


def test_a_model_that_fits_only_in_stripes_passes():
    with connect("corstone-300:model") as target:
        result = target.check(*widening(160))
    assert result.max_steps == 0
    assert MIB < result.metrics["sram_bytes"] <= 2 * MIB


@pytest.mark.parametrize(
    ("platform", "mode"),
    [
        *(("corstone-300", mode) for mode in ("Shared_Sram", "Sram_Only")),
        *(("corstone-300-u65-512", mode) for mode in ("Sram_Only", "Dedicated_Sram", "Dedicated_Sram_512KB")),
    ],
)
def test_vela_keeps_to_any_size_that_can_hold_the_model(platform, mode):
    spec = resolve(f"{platform}:model")
    program = lowered(spec, *widening(64))
    for size in np.random.default_rng(0).integers(90_000, 400_000, 12).tolist():
        chosen = replace(spec.create().vela, memory_mode=mode, sram_bytes=size)
        compiled = compile_segment(program, spec.platform.npu, "test", chosen)
        stream = len(compiled.payload) if mode == "Sram_Only" else 0  # Vela's figure leaves that out.
        assert compiled.sram_bytes + stream <= size


def bottleneck():
    """It swaps rows and columns, so no stripes spare it from holding a large tensor twice."""
    body = "a = Conv(x, u) t = Transpose<perm=[0, 1, 3, 2]>(a) y = Conv(t, v)"
    x = normal(1, 2, 24, 20)
    return model(body, {"x": x}, u=normal(32, 2, 1, 1), v=normal(2, 32, 1, 1)), x


def least_sram(target, *arguments, **options):
    with pytest.raises(UnsupportedModel) as raised:
        target.deploy(*arguments, **options)
    needed = int(re.search(r"needs ([\d,]+) bytes of SRAM", str(raised.value))[1].replace(",", ""))
    assert raised.match(rf"it fits with sram_bytes={needed}\.")
    return needed, str(raised.value)


@pytest.mark.parametrize("flags", [[], ["--memory-mode=Sram_Only"], ["--optimise=Performance"]])
@pytest.mark.parametrize("build", [bottleneck, lambda: widening(32)], ids=["bottleneck", "stripes"])
def test_the_least_sram_that_is_named_is_enough_and_less_is_not(build, flags):
    with connect("corstone-300:model") as target:
        needed, message = least_sram(target, *build(), sram_bytes=1000, compiler_flags=flags)
        net = target.deploy(*build(), sram_bytes=needed, compiler_flags=flags)
        assert least_sram(target, *build(), sram_bytes=needed - 1, compiler_flags=flags)[0] == needed
        fullest = max(net.layers, key=lambda layer: layer.sram_bytes)
    assert f"; the peak is at {fullest.name} ({fullest.op})" in message


@pytest.mark.parametrize(("widths", "layer"), [((16, 4096, 256, 16), "b"), ((256, 4096, 16, 16), "a")])
def test_the_layer_that_sets_the_least_sram_is_named(widths, layer):
    weights = {name: normal(*widths[n : n + 2]) for n, name in enumerate("uvw")}
    x = normal(1, widths[0])
    net = model("a = MatMul(x, u) b = MatMul(a, v) y = MatMul(b, w)", {"x": x}, **weights)
    with connect("corstone-300:model") as target:
        needed, message = least_sram(target, net, x, sram_bytes=1000)
    assert needed == 4096 + 256
    assert f"; the peak is at {layer}_node (MatMul)\n" in message


def test_a_split_model_is_told_what_its_largest_segment_needs():
    x = normal(64, 3, 3)
    net = model("a = Tanh(x) d = Det(a) y = MatMul(d, w)", {"x": x}, w=normal(64, 4096))
    with connect("corstone-300:model") as target:
        needed, message = least_sram(target, net, x, sram_bytes=100, fallback="host")
        assert target.deploy(net, x, sram_bytes=needed, fallback="host").metrics["sram_bytes"] == 64 + 4096
    assert "; the peak is at y_node (MatMul)\n" in message


def test_corstone_320_has_twice_the_sram():
    spec = resolve("corstone-320:fvp")
    compiled = compile_segment(lowered(spec, *widening(224)), spec.platform.npu, "test", spec.create().vela)
    assert 2 * MIB < compiled.sram_bytes <= 4 * MIB


def test_weights_that_exceed_the_ddr_are_refused():
    spec = resolve("corstone-300:model")
    program = lowered(spec, *widening(8))
    with pytest.raises(UnsupportedModel, match=r"bytes of DDR \(program .* has 2,048"):
        compile_segment(program, spec.platform.npu, "test", replace(spec.create().vela, ddr_bytes=2048))


def test_a_bundle_from_a_model_without_limits_still_replays(tmp_path, monkeypatch, capsys):
    bundle, usual = str(tmp_path / "b.zip"), resolve("corstone-300:model").create().vela
    mismatch_of("corstone-300:model", *widening(8), tolerance=TOO_STRICT).save_bundle(bundle)
    monkeypatch.setattr(engine, "device_settings", lambda *_: replace(usual, platform_sram_bytes=64))
    assert main(["replay", bundle]) == 1
    assert "outputs: the same as recorded" in capsys.readouterr().out
    main(["replay", bundle, "--target=corstone-300:model"])
    assert "bytes of SRAM" in "".join(capsys.readouterr())
