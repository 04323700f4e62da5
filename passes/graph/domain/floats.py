"""Rounding to float types that no target has."""

import onnx_ir as ir

FORMATS = {
    ir.DataType.BFLOAT16: (8, -126, 3.3895313892515355e38),
    ir.DataType.FLOAT8E4M3FN: (4, -6, 448.0),
    ir.DataType.FLOAT8E4M3FNUZ: (4, -7, 240.0),
    ir.DataType.FLOAT8E5M2: (3, -14, 57344.0),
    ir.DataType.FLOAT8E5M2FNUZ: (3, -15, 57344.0),
}
"""The significant bits, the least normal exponent and the largest value of each."""

DEFINITIONS = {
    "RoundFloat": """<like, saturate> (x) => (y) {
        narrow = Cast <to: int = @like, saturate: int = @saturate> (x)
        y = Cast <to = 1> (narrow)
    }""",
}
