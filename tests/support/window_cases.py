"""Convolutions and pools of seeded random geometry."""

import numpy as np

from support.graphs import model, normal, run

OPS = ("Conv", "ConvTranspose", "MaxPool", "AveragePool", "LpPool")


# A compiler merges a slice into the op after it, and a concatenation into the op before it.
_BEFORE = "cut = Slice(x, starts, ends) first = Transpose<perm={}>(cut)"
_AFTER = "both = Concat<axis=1>(result, other) y = Transpose<perm={}>(both)"


def window(op, shape, weight=None, *, surrounded=False, **attributes):
    """A model of one op and its input. `weight` is a shape; a layer gets a bias too.

    If `surrounded`, the model is channels-last, and has the op between a slice and a concatenation.
    """
    x, constants = normal(*shape), {}
    if weight:
        filters = weight[0] if op == "Conv" else weight[1] * attributes.get("group", 1)
        constants = {"w": normal(*weight, seed=1), "bias": normal(filters, seed=2)}
    listed = ", ".join(f"{name}={value!r}".replace("'", '"') for name, value in attributes.items())
    call = f"{op}{f'<{listed}>' if listed else ''}({', '.join(['{}', *constants])})"
    if not surrounded:
        return model(f"y = {call.format('x')}", {"x": x}, **constants), x
    to_last = [0, *range(2, len(shape)), 1]
    starts = [0, *range(1, len(shape))]
    x = normal(*(shape[axis] + start + 1 for axis, start in zip(to_last, starts, strict=True)))
    before = _BEFORE.format(np.argsort(to_last).tolist())
    body = f"{before} result = {call.format('first')}"
    constants |= {"starts": starts, "ends": [-1] * len(shape)}
    (result,) = run(model(body, {"x": x}, "result", **constants), [x])
    other = normal(*result.shape) * result.std()
    return model(f"{body} {_AFTER.format(to_last)}", {"x": x}, other=other, **constants), x


def random_geometry(seed):
    """The arguments of `window`, as (op, shape, weight, attributes)."""
    rng = np.random.default_rng(seed)
    op, count = OPS[seed % len(OPS)], rng.choice([1, 2, 2, 2, 3])
    is_layer = op.startswith("Conv")

    def pick(*choices):
        return rng.choice(choices, count)

    kernel = pick(1, 2, 3) if count == 3 else pick(1, 2, 2, 3, 3, 4, 5, 9, 12)
    strides = pick(1, 1, 2, 2, 3, 4, 5) if rng.random() < 0.6 else np.full(count, rng.choice([1, 2, 2, 4]))
    dilations = pick(1, 2, 3, 4) if rng.random() < 0.3 else pick(1)
    reach = (kernel - 1) * dilations + 1
    # ONNX Runtime wants a pool's padding smaller than its kernel.
    pads = rng.integers(0, reach + 2 * (rng.random() < 0.3) if is_layer else kernel, (2, count))
    pads *= rng.random() < 0.7
    attributes = {"strides": strides, "dilations": dilations, "pads": pads.reshape(-1)}
    if op == "ConvTranspose":
        sizes = np.maximum(rng.integers(1, 7, count), (pads.sum(axis=0) - reach) // strides + 2)
        attributes["output_padding"] = rng.integers(0, strides)
    else:
        sizes = np.maximum(reach - pads.sum(axis=0) * is_layer, 1) + rng.integers(0, 36 // count, count)
    if rng.random() < 0.2 and (dilations == 1).all() and (kernel >= strides).all():
        attributes = {"strides": strides, "auto_pad": str(rng.choice(["SAME_UPPER", "SAME_LOWER"]))}
    elif not is_layer:
        attributes["ceil_mode"] = rng.integers(2)
    groups, depth, width = (int(rng.choice(n)) for n in ([1, 1, 2, 3], [1, 1, 2, 5, 17], [1, 1, 2, 3, 9]))
    weight = None
    if is_layer:
        attributes["group"] = groups
        weight = (groups * width, depth) if op == "Conv" else (groups * depth, width)
        weight = (*weight, *kernel.tolist())
    else:
        attributes["kernel_shape"] = kernel
    if op == "AveragePool":
        attributes["count_include_pad"] = rng.integers(2)
    if op == "LpPool":
        attributes["p"] = rng.integers(1, 4)
    shape = (int(rng.choice([1, 1, 2, 3])), groups * depth, *sizes.tolist())
    return op, shape, weight, {name: np.asarray(value).tolist() for name, value in attributes.items()}


def random_window(seed):
    op, shape, weight, attributes = random_geometry(seed)
    return window(op, shape, weight, surrounded=seed % 2 == 1, **attributes)
