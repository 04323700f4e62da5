"""Divisions of floats that jump at whole quotients.

They stay whole so that the integer lowering can decide each jump exactly, without a rounded quotient.
"""

_TRUNCATED = """
    number = Constant <value_float = 0.0> ()
    zero = CastLike (number, x)
    rest = Mod <fmod = 1> (x, y)
    rest_is_zero = Equal (rest, zero)
    has_rest = Not (rest_is_zero)
    rest_is_negative = Less (rest, zero)
    y_is_negative = Less (y, zero)
    signs_differ = Xor (rest_is_negative, y_is_negative)
    is_above_floor = And (has_rest, signs_differ)
"""

DEFINITIONS = {
    # Python's x % y, which has the sign of y.
    "FloorMod": f"""(x, y) => (z) {{
        {_TRUNCATED}
        wrapped = Add (rest, y)
        z = Where (is_above_floor, wrapped, rest)
    }}""",
    # Python's x // y, the floor of the exact quotient: 1.0 // 0.1 is 9.
    "FloorDiv": f"""(x, y) => (z) {{
        {_TRUNCATED}
        multiple = Sub (x, rest)
        nearly_whole = Div (multiple, y)
        truncated = Round (nearly_whole)
        excess = CastLike (is_above_floor, x)
        floored = Sub (truncated, excess)
        y_is_zero = Equal (y, zero)
        unbounded = Div (x, y)
        z = Where (y_is_zero, unbounded, floored)
    }}""",
    # Floor(Div(x, y)), or with `up` Ceil(Div(x, y)).
    "RoundedDiv": """<up> (x, y) => (z) {
        flag = Constant <value_int: int = @up> ()
        is_up = Cast <to = 9> (flag)
        quotient = Div (x, y)
        ceiling = Ceil (quotient)
        floor = Floor (quotient)
        z = Where (is_up, ceiling, floor)
    }""",
}
