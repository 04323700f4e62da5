from dataclasses import replace

import numpy as np
import pytest
from tosa_tools import tosa_serializer as ts

from hilt.passes.base.errors import ToolError
from hilt.passes.base.program import Port, Segment
from hilt.targets.formats.tosa.reference import run_tosa

VALUES = {
    "BOOL": np.array([True, False, True, True, False, False]),
    "INT8": np.array([-128, 127, 0, 1, -1, 5], np.int8),
    "INT16": np.array([-32768, 32767, 0, 1, -1, 300], np.int16),
    "INT32": np.array([-(2**31), 2**31 - 1, 0, 1, -1, 70_000], np.int32),
    "INT48": np.array([-(2**47), 2**47 - 1, 0, 1, -1, 2**40], np.int64),
    "FP16": np.array([-65504, 0.1, np.inf, np.nan, -1, 0], np.float16),
    "FP32": np.array([-3e38, 0.1, np.inf, np.nan, -1, 0], np.float32),
}


def one_operator(op, tosa_type, *arrays):
    """A program whose output is like its first input. The names sort against the inputs' order."""
    graph = ts.TosaSerializer(targetMajor=1, targetMinor=0, targetDraft=False)
    block = graph.currRegion.currBasicBlock
    names = ["z, first", "a second"][: len(arrays)]
    ports = [
        Port(name, n, a.shape, a.dtype, a.dtype)
        for n, (name, a) in enumerate(zip(names, arrays, strict=True))
    ]
    output = replace(ports[0], name="out")
    for port in (*ports, output):
        block.addTensor(port.name, port.shape, getattr(ts.DType, tosa_type))
    for name in names:
        block.addInput(name)
    block.addOutput("out")
    attribute = ts.TosaSerializerAttribute()
    getattr(attribute, f"{op.capitalize()}Attribute")()
    graph.addOperator(getattr(ts.Op, op), names, ["out"], attribute)
    return Segment("tosa", bytes(graph.serialize()), tuple(ports), (output,))


@pytest.mark.parametrize("layout", ["matrix", "transposed", "scalar"])
@pytest.mark.parametrize("tosa_type", VALUES)
def test_every_type_crosses_unchanged(tosa_type, layout):
    values = VALUES[tosa_type]
    array = {"matrix": values.reshape(2, 3), "transposed": values.reshape(2, 3).T, "scalar": values[0, ...]}[
        layout
    ]
    (output,) = run_tosa(one_operator("IDENTITY", tosa_type, array), [array])
    np.testing.assert_array_equal(output, array, strict=True)


def test_inputs_keep_their_order():
    a, b = np.array([10, 20], np.int32), np.array([1, 2], np.int32)
    assert run_tosa(one_operator("SUB", "INT32", a, b), [a, b])[0].tolist() == [9, 18]


def test_overflow_is_an_error_not_a_result():
    a = np.array([2**31 - 1], np.int32)
    with pytest.raises(ToolError, match="undefined"):
        run_tosa(one_operator("ADD", "INT32", a, a), [a, a])


def test_invalid_graph_is_an_error_with_the_log():
    a, b = np.zeros(3, np.int32), np.zeros(2, np.int32)
    with pytest.raises(ToolError, match=r"(?s)TOSA reference model.*log ends.*(?i:broadcast|shape)"):
        run_tosa(one_operator("ADD", "INT32", a, b), [a, b])


def test_input_of_another_type_is_not_reinterpreted():
    a = np.zeros(3, np.int32)
    with pytest.raises(ValueError, match=r"float32\[3\], but the program takes int32\[3\]"):
        run_tosa(one_operator("IDENTITY", "INT32", a), [a.astype(np.float32)])
