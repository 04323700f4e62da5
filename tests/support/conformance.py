"""Small tests that are named as Arm's conformance tests are, in the place of those."""

import json

import numpy as np
from tosa_tools import tosa_serializer as ts

from hilt.harness.validate import suite
from support.tosa_builder import Builder

TRUNCATING = "arithmetic_right_shift_5x7_i32_roundFalse"


def shift(b, rounds):
    return b.op("ARITHMETIC_RIGHT_SHIFT", [b.input((5, 7), "int32"), b.input((5, 7), "int32", 1, 9)], rounds)


def absolute(b):
    return b.op("ABS", [b.input((3, 5), "int32", -99, 99)])


def convolution_with_bias_as_input(b):
    x, weights = b.input((3, 49, 14, 28)), b.const(b.random((15, 1, 1, 28), "int8", -127), "int8")
    operands = [x, weights, b.input((15,), "int32", -99, 99), b.const(0, "int8"), b.const(0, "int8")]
    attributes = (0,) * 4, (1, 1), (1, 1), False, ts.DType.INT32
    return b.op("CONV2D", operands, *attributes, shape=(3, 49, 14, 15), dtype="int32")


def long_reduction(b):
    x = b.const(b.random((1, 1, 65538, 1), "int8"), "int8")
    return b.op("REDUCE_MIN", [x], 2, ts.NanPropagationMode.PROPAGATE, shape=(1, 1, 1, 1))


TESTS = {
    "abs": {f"abs_3x5_i32_{index}": absolute for index in range(5)},
    "arithmetic_right_shift": {
        TRUNCATING: lambda b: shift(b, False),
        "arithmetic_right_shift_5x7_i32_roundTrue": lambda b: shift(b, True),
    },
    "bitwise_not": {f"bitwise_not_{n}_i8": lambda b: b.op("BITWISE_NOT", [b.input((3,))]) for n in (3, 4)},
    "cast": {"cast_5x7_i16_outi8": lambda b: b.op("CAST", [b.input((5, 7), "int16")], False, dtype="int8")},
    "conv2d": {"conv2d_1x1_3x49x14x28_i8xi8_acci32_st11": convolution_with_bias_as_input},
    "reduce_min": {"reduce_min_1x1x65538x1_i8_axis2": long_reduction},
    "reverse": {"reverse_5x7x3_i32_axis0": lambda b: b.op("REVERSE", [b.input((5, 7, 3), "int32")], 0)},
    "transpose": {
        "transpose_5x1x7_i32_perm1": lambda b: b.op(
            "TRANSPOSE", [b.const(b.random((5, 1, 7), "int32"), "int32")], [2, 1, 0], shape=(7, 1, 5)
        )
    },
}


def replace_arms_tests(tmp_path_factory, monkeypatch, tests=TESTS):
    """Puts `tests` in the place of Arm's, and lists the operators that were asked for."""
    asked = []

    def generate(operator):
        asked.append(operator)
        root = tmp_path_factory.mktemp("generated")
        for seed, (name, build) in enumerate(tests[operator].items()):
            builder, folder = Builder(seed), root / name
            folder.mkdir()
            (folder / "test.tosa").write_bytes(builder.segment(build(builder)).data)
            files = [f"input-{index}.npy" for index in range(len(builder.arrays))]
            for file, array in zip(files, builder.arrays, strict=True):
                np.save(folder / file, array)
            needs = {"profiles_supported": [suite.PROFILE]}
            description = {"tosa_file": "test.tosa", "ifm_file": files, "test_requirements": needs}
            (folder / "desc.json").write_text(json.dumps(description))
        return suite._pack(operator, sorted(root.iterdir()))

    monkeypatch.setattr(suite, "_generate", generate)
    return asked
