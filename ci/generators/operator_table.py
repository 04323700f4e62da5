"""Makes docs/operators.md by running ONNX's own test cases of each operator on each target."""

import warnings
from collections import defaultdict
from pathlib import Path
from textwrap import fill

import onnx

from hilt.harness import Mismatch, UnsupportedModel, WeakCheckWarning, connect
from hilt.passes.base.errors import InputError
from hilt.passes.frontends.load import load
from support import onnx_backend

PAGE = Path(__file__).parents[2] / "docs" / "operators.md"
TARGETS = ("tosa-fp", "tosa-int", "corstone-300", "corstone-320")
CASES_PER_OPERATOR = 4
_ORDINARY = {getattr(onnx.TensorProto, name) for name in ("FLOAT", "BOOL", "INT8", "UINT8", "INT32", "INT64")}
_WITH_PARAMETERS = {"Conv", "ConvTranspose", "ConvInteger", "Pow", "QLinearConv", "QLinearMatMul"}
_WITH_PARAMETERS |= {"DequantizeLinear", "QuantizeLinear"}

_PAGE = f"""\
# Operators

PyTorch and float TFLite models are imported as the ONNX operators below. `corstone-300` has an Ethos-U55,
and `corstone-320` an Ethos-U85.

`ci/operators` writes this page from runs. For each operator it checks up to {CASES_PER_OPERATOR} of ONNX's \
own test cases, with the
default tolerances and no host fallback. It takes cases in ordinary types that ONNX Runtime gets right, and
makes their weights constants, as in real models.

## Operators that pass on every target

{{}}

## Operators that pass in part

A case is **refused** with a reason, such as a NaN that cannot be quantized. It is **inexact** if the device
equals its reference, but int8 leaves it under 20 dB from the source.

{{table}}
## Operators that are refused on every target

{{}}
"""


def _cases():
    found = defaultdict(list)
    for name, folder in onnx_backend.FOLDERS.items():
        if name.startswith("node/") and "expanded" not in name:
            graph = onnx.load(folder / "model.onnx").graph
            types = {value.type.tensor_type.elem_type for value in [*graph.input, *graph.output]}
            if len(graph.node) == 1 and not graph.node[0].domain and types <= _ORDINARY:
                found[graph.node[0].op_type].append(name)
    usable = {op: list(filter(_has_a_reference, names)) for op, names in sorted(found.items())}
    return {op: _spread(names) for op, names in usable.items() if names}


def _has_a_reference(name):
    """ONNX Runtime, which `check` compares with, departs from a few of the cases."""
    model, inputs, expected = onnx_backend.load(name)
    try:
        onnx_backend.assert_outputs_match(load(model).run(inputs), expected)
    except UnsupportedModel:
        return True
    except (AssertionError, InputError):
        return False
    return True


def _spread(names):
    count = min(len(names), CASES_PER_OPERATOR)
    return [names[index * len(names) // count] for index in range(count)]


def _outcome(target, name):
    model, inputs, _ = onnx_backend.load(name)
    if model.graph.node[0].op_type in _WITH_PARAMETERS:
        pairs = zip(inputs[1:], model.graph.input[1:], strict=True)
        model.graph.initializer.extend(onnx.numpy_helper.from_array(x, value.name) for x, value in pairs)
        del inputs[1:], model.graph.input[1:]
    try:
        target.check(model, *inputs)
    except (UnsupportedModel, InputError):
        return "refused"
    except Mismatch as mismatch:
        if "blame: quantization" not in str(mismatch):
            raise
        return "inexact"
    return "yes"


def _cell(outcomes):
    if len(set(outcomes)) == 1:
        return outcomes[0]
    kinds = [kind for kind in ("yes", "inexact", "refused") if kind in outcomes]
    return ", ".join(f"{outcomes.count(kind)} {kind}" for kind in kinds)


def page():
    cases = _cases()
    rows = {op: [] for op in cases}
    for name in TARGETS:
        engine = f"{name}:model" if name.startswith("corstone") else name
        with connect(engine) as target, warnings.catch_warnings(action="ignore", category=WeakCheckWarning):
            for op, names in cases.items():
                rows[op].append(_cell([_outcome(target, case) for case in names]))
    everywhere, nowhere = (
        [op for op, cells in rows.items() if set(cells) == {x}] for x in ("yes", "refused")
    )
    lines = [["Operator", *(f"`{name}`" for name in TARGETS)], ["---"] * (1 + len(TARGETS))]
    lines += [[op, *cells] for op, cells in rows.items() if op not in (*everywhere, *nowhere)]
    table = "".join(f"| {' | '.join(line)} |\n" for line in lines)
    listed = (fill(f"{', '.join(ops)}.", 120) for ops in (everywhere, nowhere))
    return _PAGE.format(*listed, table=table)


if __name__ == "__main__":
    PAGE.write_text(page())
