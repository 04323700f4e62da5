"""The ops that are left after decomposition, by kind. TOSA emission has a lowering for each."""

UNARY = frozenset(
    [
        "Abs",
        "BitwiseNot",
        "Cast",
        "Ceil",
        "Clip",
        "Cos",
        "Erf",
        "Exp",
        "Floor",
        "Log",
        "Neg",
        "Not",
        "Reciprocal",
        "Sigmoid",
        "Sin",
        "Sqrt",
        "Tanh",
    ]
)
BINARY = frozenset(
    [
        "Add",
        "And",
        "BitwiseAnd",
        "BitwiseOr",
        "BitwiseXor",
        "Div",
        "Max",
        "Min",
        "Mul",
        "Or",
        "Pow",
        "Sub",
        "Xor",
    ]
)
COMPARISONS = frozenset({"Equal", "Greater", "GreaterOrEqual"})
DIVISIONS = frozenset({"Mod", "hilt.FloorDiv", "hilt.FloorMod", "hilt.RoundedDiv"})
"""Of floats, with a whole quotient or its remainder. Only integer targets keep them."""

ROUNDING = DIVISIONS | {"Ceil", "Floor"}
ELEMENTWISE = UNARY | BINARY | COMPARISONS | DIVISIONS | {"Where"}

REDUCTIONS = frozenset({"ReduceMax", "ReduceMean", "ReduceMin", "ReduceProd", "ReduceSum"})
"""These keep their reduced axes, which are given as a sorted constant."""

ALONG_AN_AXIS = frozenset({"ArgMax", "Softmax"})
MOVEMENT = frozenset({"Concat", "Gather", "Identity", "Pad", "Reshape", "Slice", "Tile", "Transpose"})
WEIGHTED = frozenset({"hilt.Conv", "hilt.ConvTranspose", "hilt.Linear"})

SELECTING = MOVEMENT | {"Max", "Min", "ReduceMax", "ReduceMin", "Where", "hilt.MaxPool", "hilt.NearestResize"}
"""Each output value of these is one of the input values, so they work on quantized values as they are."""

LONGEST_COSINE = 1024
"""The values of a longer unit vector are so small that they need a calibrated scale."""

PRIMITIVES = (
    ELEMENTWISE
    | REDUCTIONS
    | ALONG_AN_AXIS
    | MOVEMENT
    | {"DequantizeLinear", "QuantizeLinear", "RMSNormalization", "hilt.Cosine", "hilt.Normalize"}
    | {"hilt.LinearResize", "hilt.NearestResize"}
    | {"AveragePool", "Conv", "ConvTranspose", "MatMul", "MaxPool", "hilt.Linear"}
)
"""The layout pass later moves the convolutions and pools among these to the domain `hilt`."""

LAID_OUT = frozenset({"hilt.AveragePool", "hilt.Conv", "hilt.ConvTranspose", "hilt.MaxPool"})
