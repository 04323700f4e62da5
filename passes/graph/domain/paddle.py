"""PaddlePaddle's oneDNN quantizers, in the form that the ONNX frontend brings them to.

Their scale is in steps per unit, and the shift is added before rounding. `like` has the result's type.
"""

# A function cannot ask for a type, so it sees what the type makes of a half and of -1.
_REORDER = """(x, like) => (y) {
    factor = Constant <value_float: float = @scale> ()
    offset = Constant <value_float: float = @shift> ()
    real = Cast <to = 1> (x)
    scaled = Mul (real, factor)
    shifted = Add (scaled, offset)

    one_half = Constant <value = float {0.5}> ()
    half = CastLike (one_half, like)
    half_as_float = Cast <to = 1> (half)
    is_float = Equal (half_as_float, one_half)

    all_ones = Constant <value = int32 {-1}> ()
    wrapped = CastLike (all_ones, like)
    wrapped_as_float = Cast <to = 1> (wrapped)
    int8_high = Constant <value = float {127.0}> ()
    high = Max (wrapped_as_float, int8_high)
    span = Constant <value = float {255.0}> ()
    low = Sub (high, span)

    rounded = Round (shifted)
    saturated = Clip (rounded, low, high)
    result = Where (is_float, shifted, saturated)
    y = CastLike (result, like)
}"""

DEFINITIONS = {
    "quantize": f"<scale, shift> {_REORDER}",
    "requantize": f"<scale, shift, shift_in> {_REORDER}",
    "dequantize": """<scale, shift> (x) => (y) {
        divisor = Constant <value_float: float = @scale> ()
        offset = Constant <value_float: float = @shift> ()
        real = Cast <to = 1> (x)
        centred = Sub (real, offset)
        y = Div (centred, divisor)
    }""",
}
