"""ONNX's own conformance tests on `tosa-fp`: each gives the shipped outputs, or is refused by name."""

from fnmatch import fnmatchcase

import pytest

from hilt.harness import UnsupportedModel, connect
from hilt.targets.platforms.tosa.engine import ReferenceEngine
from support import graphs, onnx_backend

_REFUSED_BECAUSE = {
    "TOSA lacks the type": """
        cast*FLOAT[48]* cast*INT[24]* cast*BFLOAT16* *quantizelinear_e[45]m* *quantizelinear_*int[24]
        *quantizelinear_float4* operator_add_broadcast operator_addconstant
        operator_add_size1_right_* operator_add_size1_singleton_*""",
    "strings, sequences or optionals": """
        equal_string* regex_* string_* strnormalizer_* identity_opt identity_sequence if_opt if_seq
        optional_get_* optional_has_element_empty_optional_input optional_has_element_[ot]* sequence_*
        loop1[36]_* split_to_sequence_*""",
    "an empty output": """
        constantofshape_int_shape_zero reduce_sum_empty_set_non_reduced_axis_zero reshape_allowzero_reordered
        shape_start_greater_than_end slice_start_out_of_bounds split_zero_size_* tri[lu]_zero""",
    "seven axes": "nllloss_NCd1d2d3d4d5_* sce_NCd1d2d3d4d5_*",
    "the data decides a shape": "compress_* nonmaxsuppression_* nonzero_* unique_*",
    "training, or random": "adagrad* adam* momentum* nesterov_* batchnorm_*_training_* bernoulli* training_*",
    "an opset that hilt does not read": "bitcast_* cumprod_* scan_sum",
    "runtimes disagree on it": "resize_downsample_scales_*_align_corners",
    "no lowering": """
        ai_onnx_ml_* col2im* *deform_conv_* det_* gridsample_bicubic* image_decoder_* maxunpool_*
        maxpool_with_argmax_* melweightmatrix pow_types_int* roialign_* tfidfvectorizer_*""",
}
_CONSTANT = """
    *[gn]window* constant constantofshape_* eyelike_* optional_has_element_* range_* reduce_*_empty_set*
    shape* size*"""

# By op, the inputs that give a shape, an axis or a mode, or whose values it never reads.
_NOT_DATA = {
    **dict.fromkeys(["AffineGrid", "CastLike", "CenterCropPad", "CumSum", "Expand", "OneHot"], (1,)),
    **dict.fromkeys(["Reshape", "Split", "Squeeze", "Tile", "TopK", "Trilu", "Unsqueeze", "Upsample"], (1,)),
    "DFT": [1, 2],
    "Dropout": [1, 2],
    "Loop": [0, 1],
    "Pad": [1, 3],
    "Resize": [1, 2, 3],
    "Slice": [1, 2, 3, 4],
    "STFT": [1, 3],
}


def matching(patterns):
    patterns = patterns.split()
    return {n for n in onnx_backend.FOLDERS if any(fnmatchcase(n.split("/")[1], p) for p in patterns)}


REFUSED = matching(" ".join(_REFUSED_BECAUSE.values()))
CONSTANT = matching(_CONSTANT) - REFUSED
"""These depend on shapes alone, so the device has nothing to compute."""

WRAPPED = matching("qlinearmatmul_?D_int8_*")
"""The shipped outputs wrap around where the standard, and ONNX Runtime, saturate."""

NOISY = matching("dft_inverse dft_inverse_opset19")
"""Sums of values up to 450 must cancel to within 1e-7, which float32 cannot do."""

COMPUTED = set(onnx_backend.FOLDERS) - REFUSED - CONSTANT - WRAPPED - NOISY


@pytest.fixture(scope="module")
def target():
    with connect("tosa-fp") as connected:
        yield connected


@pytest.fixture
def programs(monkeypatch):
    """Those that the engine has run."""
    seen, run = [], ReferenceEngine.run

    def recording(engine, program, inputs):
        seen.append(program)
        return run(engine, program, inputs)

    monkeypatch.setattr(ReferenceEngine, "run", recording)
    return seen


def data_inputs(name, model):
    weights = {tensor.name for tensor in model.graph.initializer}
    data = {
        operand
        for node in model.graph.node
        for index, operand in enumerate(node.input)
        if index not in ([1] if node.op_type.startswith("Reduce") else _NOT_DATA.get(node.op_type, []))
    }
    if fnmatchcase(name, "node/center_crop_pad_*_expanded"):
        data.remove("shape")  # the pads are worked out from it
    if fnmatchcase(name, "node/affine_grid_*_expanded"):
        data.remove("size")
    return {value.name for value in model.graph.input} & data - weights


def test_most_are_computed_on_the_device():
    assert len(COMPUTED) >= 1376


@pytest.mark.parametrize("name", sorted(COMPUTED))
def test_computed(target, programs, name):
    model, inputs, expected = onnx_backend.load(name)
    onnx_backend.assert_outputs_match(target.run(model, *inputs), expected)
    (program,) = programs
    assert program.inputs
    assert {port.name for port in program.inputs} >= data_inputs(name, model)


@pytest.mark.parametrize("name", sorted(CONSTANT))
def test_constant(target, name):
    model, inputs, expected = onnx_backend.load(name)
    onnx_backend.assert_outputs_match(target.run(model, *inputs), expected)


@pytest.mark.parametrize("name", sorted(WRAPPED))
def test_saturates_as_onnx_runtime_does(target, name):
    model, inputs, _ = onnx_backend.load(name)
    onnx_backend.assert_outputs_match(target.run(model, *inputs), graphs.run(model, inputs))


@pytest.mark.parametrize("name", sorted(NOISY))
def test_is_right_to_float32s_precision(target, name):
    model, inputs, (expected,) = onnx_backend.load(name)
    assert graphs.sqnr_db(expected, target.run(model, *inputs)[0]) > 130


@pytest.mark.parametrize("name", sorted(REFUSED))
def test_refused(target, name):
    model, inputs, _ = onnx_backend.load(name)
    with pytest.raises(UnsupportedModel):
        target.run(model, *inputs)
