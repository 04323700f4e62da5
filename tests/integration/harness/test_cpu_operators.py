"""Quantized TFLite models with operators that Vela leaves on the CPU, compiled by hilt or beforehand."""

import struct
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from ethosu.vela import vela
from flatbuffers import flexbuffers

from hilt.harness import HiltError, Mismatch, UnsupportedModel, connect
from hilt.harness.cli import main
from hilt.harness.errors import failure_of
from support.damage import mutants
from support.planted_faults import Tampering
from support.targets import engine_of, target_on
from support.tflite_files import Graph

SHAPE = (1, 4, 5, 8)
INPUTS = np.random.default_rng(0).integers(-128, 128, (4, *SHAPE), np.int8)
X = INPUTS[0]


@pytest.fixture
def target():
    with connect("corstone-300:model") as connected:
        yield connected


def conv(g, x, name, shape=SHAPE, scale=0.05):
    weights = np.random.default_rng(len(name)).integers(-127, 128, (8, 1, 1, 8), np.int8)
    constants = (
        g.constant(weights, scale=2**-8),
        g.constant(np.arange(8, dtype=np.int32), scale=scale * 2**-8),
    )
    out = g.tensor(shape, "int8", 0.05, name=name)
    return g.op("CONV_2D", x, *constants, out=out, options="Conv2D", strideH=1, strideW=1)


def with_skip():
    """`skip` waits in the arena through two operators on the CPU and one on the NPU."""
    g = Graph()
    skip = conv(g, g.input(SHAPE, "int8", 0.05), "skip")
    x = g.op("L2_NORMALIZATION", skip, out=g.tensor(SHAPE, "int8", 2**-7, name="unit"), options="L2Norm")
    x = conv(g, x, "inner", scale=2**-7)
    x = g.op("LOG_SOFTMAX", x, out=g.tensor(SHAPE, "int8", 2**-4, 127, name="logs"), options="LogSoftmax")
    return g.returns(g.op("ADD", x, skip, out=g.tensor(SHAPE, "int8", 0.1, name="y"), options="Add"))


def streaming(first, keeps_sum=True):
    g = Graph()
    start = Graph(g).returns()

    def handle(graph):
        out = graph.tensor((), "resource")
        return graph.op("VAR_HANDLE", out=out, options="VarHandle", container="", sharedName="past")

    value = start.constant(np.full(SHAPE, first * 0.05, np.float32))
    value = start.op("QUANTIZE", value, out=start.tensor(SHAPE, "int8", 0.05))
    start.op("ASSIGN_VARIABLE", handle(start), value, out=[])
    x = g.input(SHAPE, "int8", 0.05)
    g.op("CALL_ONCE", out=[], options="CallOnce", initSubgraphIndex=start.number)
    past = g.op("READ_VARIABLE", variable := handle(g), out=g.tensor(SHAPE, "int8", 0.05, name="past"))
    total = g.op("ADD", past, x, out=g.tensor(SHAPE, "int8", 0.05), options="Add")
    g.op("ASSIGN_VARIABLE", variable, total if keeps_sum else x, out=[])
    return g.returns(conv(g, total, "y"))


def compiled(path):
    vela.main([str(path), "--accelerator-config=ethos-u55-128", f"--output-dir={path.parent}"])
    return path.with_stem("m_vela")


def in_litert(path, inputs):
    interpreter = Interpreter(str(path), experimental_op_resolver_type=OpResolverType.BUILTIN_REF)
    interpreter.allocate_tensors()
    for x in inputs:
        interpreter.set_tensor(interpreter.get_input_details()[0]["index"], x)
        interpreter.invoke()
        yield interpreter.get_tensor(interpreter.get_output_details()[0]["index"])


def test_an_uncompiled_file_needs_leave(target, tmp_path):
    with pytest.raises(
        UnsupportedModel, match=r'(?s)unit \(L2_NORMALIZATION\).*logs \(LOG_SOFTMAX\).*fallback="host"'
    ):
        target.check(with_skip().save(tmp_path), X)


@pytest.mark.parametrize("name", ["corstone-300:model", "corstone-300-u65-256:model", "corstone-320:model"])
def test_hilt_compiles_it_and_runs_the_rest_on_the_host(name, tmp_path):
    path = with_skip().save(tmp_path)
    with connect(name) as target:
        net = target.deploy(path, X, fallback="host")
        result, layers = net.check(X), net.layers
        assert net.metrics == result.metrics
    assert (result.max_steps, result.compared_with) == (0, ("TFLite Micro",))
    np.testing.assert_allclose(result.outputs[0], next(in_litert(path, [X])), atol=2)
    assert (
        [each.node for each in result.host_nodes]
        == [x.name for x in layers if not x.on_device]
        == ["unit", "logs"]
    )
    assert sum(each.estimated_cycles or 0 for each in layers) == result.metrics["estimated_cycles"]


def test_a_compiled_file_has_chosen(target, tmp_path):
    path = with_skip().save(tmp_path)
    net = target.deploy(compiled(path), X, source=path)
    assert net.check(X).max_steps == 0
    assert [each.on_device for each in net.layers] == [True, False, True, False, True]
    assert net.evaluate([(x, None) for x in INPUTS], "cosine").sqnr_db == np.inf


def test_the_saved_file_holds_the_cpu_operators(target, pytester):
    target.deploy(with_skip().save(pytester.path), X, fallback="host").save(pytester.path / "saved")
    result = pytester.runpytest("saved", "--target=corstone-300:model")
    result.assert_outcomes(passed=1)
    result.stdout.fnmatch_lines(["*unit (L2_NORMALIZATION)*"])


def test_all_of_the_arena_must_fit(target, tmp_path):
    g = Graph()
    x = conv(g, g.input(SHAPE, "int8", 0.05), "first")
    x = g.op(
        "BROADCAST_TO",
        g.op("RESHAPE", x, [1, 1, 1, 160], out=g.tensor((1, 1, 1, 160), "int8", 0.05)),
        [1, 100, 100, 160],
        out=g.tensor((1, 100, 100, 160), "int8", 0.05),
    )
    path = g.returns(x).save(tmp_path)
    for model in (path, compiled(path)):
        with pytest.raises(UnsupportedModel, match="it needs 1,6"):
            target.deploy(model, X, fallback="host", sram_bytes=1 << 20)


@pytest.mark.parametrize(("spoiler", "title"), [("unit", "2 of 5, unit"), ("inner", "3 of 5, inner")])
def test_a_plan_that_lays_one_tensor_over_another_fails(target, tmp_path, spoiler, title):
    path = with_skip().save(tmp_path)
    data = bytearray((shipped := compiled(path)).read_bytes())
    model = schema.ModelT.InitFromPackedBuf(bytes(data))
    plan = next(model.buffers[x.buffer].data for x in model.metadata if x.name == b"OfflineMemoryAllocation")
    entries = {
        x.name.decode(): data.index(plan.tobytes()) + 12 + 4 * n
        for n, x in enumerate(model.subgraphs[0].tensors)
    }
    struct.pack_into("4s", data, entries[spoiler], data[entries["skip"] :][:4])
    shipped.write_bytes(data)
    with pytest.raises(Mismatch, match=f"first differing segment: {title}"):
        target.check(shipped, X, source=path)


@pytest.mark.parametrize("has_witness", [False, True])
def test_a_wrong_npu_part_is_named_and_replays(tmp_path, has_witness):
    def spoil(segment, execution):
        first, *others = execution.outputs
        return replace(execution, outputs=[~first, *others]) if "inner" in segment.title else execution

    model = engine_of("corstone-300:model")
    target = target_on(Tampering(model, execution=spoil, witness=model if has_witness else None))
    path = with_skip().save(tmp_path)
    with pytest.raises(Mismatch, match=r"first differing segment: 3 of 5, inner \(ethos-u\)") as caught:
        target.check(compiled(path), X, source=path)
    assert failure_of(caught.value).diagnosis.stage == ("device" if has_witness else "compiler-or-device")
    caught.value.save_bundle(tmp_path / "b.zip")
    assert main(["replay", str(tmp_path / "b.zip")]) == 0


@pytest.mark.parametrize("is_compiled", [False, True])
def test_variables_last_from_run_to_run(target, tmp_path, is_compiled):
    path = streaming(0).save(tmp_path)
    model, keywords = (compiled(path), {"source": path}) if is_compiled else (path, {"fallback": "host"})
    for step, (x, right) in enumerate(zip(INPUTS, in_litert(path, INPUTS), strict=True)):
        (actual,) = (
            target.check(model, x, **keywords).outputs if step % 2 else target.run(model, x, **keywords)
        )
        np.testing.assert_allclose(actual, right, atol=1)


def test_a_variable_that_vela_reads_too_early_is_the_compilers_fault(target, tmp_path):
    with pytest.raises(Mismatch, match=r"blame: compiler \(it reads past ahead of the CALL_ONCE") as caught:
        target.check(streaming(50).save(tmp_path), X, fallback="host")
    caught.value.save_bundle(tmp_path / "b.zip")
    assert main(["replay", str(tmp_path / "b.zip")]) == 1


def test_a_variable_that_vela_assigns_too_early_is_the_compilers_fault(target, tmp_path):
    net = target.deploy(streaming(0, keeps_sum=False).save(tmp_path), X, fallback="host")
    net.run(X)
    with pytest.raises(Mismatch, match=r"past \(READ_VARIABLE\), on the CPU\n  blame: compiler \("):
        net.check(INPUTS[1])


def test_a_detector_that_finds_few_objects(target, tmp_path):
    """Its kernel leaves the other rows of its lists as it finds them."""
    g = Graph()
    x = conv(g, g.input(SHAPE, "int8", 0.05), "first")
    x = g.op("RESHAPE", x, [1, 40, 4], out=g.tensor((1, 40, 4), "int8", 0.05))
    x = g.op("DEQUANTIZE", x, out=g.tensor((1, 40, 4)))
    outputs = [g.tensor(shape) for shape in ((1, 30, 4), (1, 30), (1, 30), (1,))]
    anchors = np.random.default_rng(0).random((40, 4), np.float32)
    g.op("TFLite_Detection_PostProcess", x, x, anchors, out=outputs)
    options = {"max_detections": 30, "max_classes_per_detection": 1, "num_classes": 3}
    options |= {"nms_score_threshold": 5.0, "nms_iou_threshold": 0.5, **{f"{a}_scale": 9.0 for a in "xyhw"}}
    g.graph.operators[-1].customOptions = list(flexbuffers.Dumps(options))
    result = target.check(g.returns(*outputs).save(tmp_path), X, fallback="host")
    assert 0 < result.outputs[3].item() < 20


def test_a_cpu_operator_keeps_its_variable_tensor(target, tmp_path):
    g, rng = Graph(), np.random.default_rng(0)
    x = g.op(
        "RESHAPE",
        conv(g, g.input(SHAPE, "int8", 0.05), "first"),
        [1, 160],
        out=g.tensor((1, 160), "int8", 0.05),
    )
    features = g.constant(rng.integers(-127, 128, (6, 160), np.int8), scale=0.001)
    times = g.constant(rng.integers(-127, 128, (6, 3), np.int8), scale=0.01)
    bias, state = (
        g.constant(np.zeros(6, np.int32), scale=0.0005),
        g.tensor((1, 18), "int8", 0.05, 4, isVariable=True),
    )
    y = g.op(
        "SVDF", x, features, times, bias, state, out=g.tensor((1, 6), "int8", 0.1), options="SVDF", rank=1
    )
    net = target.deploy(g.returns(y).save(tmp_path), X, fallback="host")
    assert len({net.check(X).outputs[0].tobytes() for _ in range(3)}) == 3


def test_an_operator_on_which_vela_gives_up_goes_to_the_cpu(target, tmp_path):
    g = Graph()
    x = g.input(SHAPE, "int16", 1e-4)
    x = g.op("ADD", x, x, out=g.tensor(SHAPE, "int16", 2e-4), options="Add")
    slopes = g.constant(np.arange(8, dtype=np.int8).reshape(1, 1, 8) * 15, scale=0.004)
    path = g.returns(g.op("PRELU", x, slopes, out=g.tensor(SHAPE, "int16", 2.2e-4, name="bent"))).save(
        tmp_path
    )
    with pytest.raises(UnsupportedModel, match=r"bent \(PRELU\)"):
        target.check(path, X * np.int16(200))
    result = target.check(path, X * np.int16(200), fallback="host")
    assert ([each.node for each in result.host_nodes], result.max_steps) == (["bent"], 0)


def test_an_operator_that_tflite_micro_lacks_is_named(target, tmp_path):
    g = Graph()
    y = g.op(
        "ACME_MAGIC",
        conv(g, g.input(SHAPE, "int8", 0.05), "first"),
        out=g.tensor(SHAPE, "int8", 0.05, name="y"),
    )
    with pytest.raises(
        UnsupportedModel, match=r"y \(ACME_MAGIC\): it is on the CPU, and TFLite Micro cannot"
    ):
        target.deploy(g.returns(y).save(tmp_path), X, fallback="host")


def test_a_model_that_is_all_for_the_cpu_is_refused(target, tmp_path):
    g = Graph()
    y = g.op(
        "L2_NORMALIZATION", g.input(SHAPE, "int8", 0.05), out=g.tensor(SHAPE, "int8", 2**-7), options="L2Norm"
    )
    with pytest.raises(UnsupportedModel, match="nothing to run"):
        target.deploy(g.returns(y).save(tmp_path), X, fallback="host")


def test_a_damaged_file_raises_only_hilts_errors(target, tmp_path):
    data, ran = (path := compiled(streaming(0).save(tmp_path))).read_bytes(), 0
    for mutant in mutants(data, 120):
        path.write_bytes(mutant)
        with suppress(HiltError, Mismatch):
            ran += bool(target.run(path, X))
    assert ran
