"""TOSA's RESIZE, of the two middle axes of four.

`rows` and `columns` are evenly spaced places in the input. They count in steps of 1 / `row_parts` and
1 / `column_parts` of a pixel, and the edges' values go on beyond the edges.
"""

_SIGNATURE = "<row_parts, column_parts> (x, rows, columns) => (y)"
_CONSTANTS = """
    zero = Constant <value_int = 0> ()
    one = Constant <value_int = 1> ()
    two = Constant <value_int = 2> ()
    sizes = Shape (x)
    lasts = Sub (sizes, one)
    row_parts = Constant <value_int: int = @row_parts> ()
    column_parts = Constant <value_int: int = @column_parts> ()
    row_last = Gather (lasts, one)
    column_last = Gather (lasts, two)
    row_spread = Constant <value_ints = [1, 2]> ()
    column_spread = Constant <value_ints = [1]> ()
"""


def _nearest(x: str, y: str, name: str, axis: int) -> str:
    return f"""
        {name}_half = Div ({name}_parts, two)
        {name}_raised = Add ({name}s, {name}_half)
        {name}_index = Div ({name}_raised, {name}_parts)
        {name}_inside = Clip ({name}_index, zero, {name}_last)
        {y} = Gather <axis = {axis}> ({x}, {name}_inside)
    """


def _linear(x: str, y: str, name: str, axis: int) -> str:
    return f"""
        {name}_end = Mul ({name}_last, {name}_parts)
        {name}_inside = Clip ({name}s, zero, {name}_end)
        {name}_before = Div ({name}_inside, {name}_parts)
        {name}_next = Add ({name}_before, one)
        {name}_after = Min ({name}_next, {name}_last)
        {name}_beyond = Mod ({name}_inside, {name}_parts)
        {name}_short = Sub ({name}_parts, {name}_beyond)
        {name}_whole = CastLike ({name}_parts, x)
        {_weighted(x, name, axis, "before", "short")}
        {_weighted(x, name, axis, "after", "beyond")}
        {y} = Add ({name}_before_term, {name}_after_term)
    """


def _weighted(x: str, name: str, axis: int, side: str, parts: str) -> str:
    tap = f"{name}_{side}"
    return f"""
        {tap}_values = Gather <axis = {axis}> ({x}, {tap})
        {tap}_parts = CastLike ({name}_{parts}, x)
        {tap}_share = Div ({tap}_parts, {name}_whole)
        {tap}_shares = Unsqueeze ({tap}_share, {name}_spread)
        {tap}_term = Mul ({tap}_values, {tap}_shares)
    """


DEFINITIONS = {
    op: f"{_SIGNATURE} {{ {_CONSTANTS} {along('x', 'tall', 'row', 1)} {along('tall', 'y', 'column', 2)} }}"
    for op, along in (("NearestResize", _nearest), ("LinearResize", _linear))
}
