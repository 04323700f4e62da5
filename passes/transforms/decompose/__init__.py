"""Rewrite every op into the primitives, in their one canonical form.

An op's rule is found in the `RULES` table of one of the files here. An op without a rule is replaced by
the definition that the ONNX standard gives it, if it has one.
"""

import onnx_ir as ir

from hilt.passes.base.capabilities import Capabilities
from hilt.passes.emit.onnx import KEPT_WHOLE, stays_whole
from hilt.passes.graph.primitives import PRIMITIVES
from hilt.passes.graph.rewrite import Rule, rewrite

from .. import expand_qlinear, fold_constants
from . import (
    convolutions,
    definitions,
    division,
    einsum,
    elementwise,
    functions,
    indexing,
    linear,
    movement,
    normalization,
    paddle,
    pools,
    quantizers,
    recurrent,
    reductions,
    resize,
    sampling,
    small_floats,
    spectra,
)

_RULES: dict[str, Rule] = {
    **{op: rule for op, rule in definitions.RULES.items() if op not in PRIMITIVES},
    **fold_constants.RULES,
    **division.RULES,
    **einsum.RULES,
    **elementwise.RULES,
    **functions.RULES,
    **indexing.RULES,
    **linear.RULES,
    **movement.RULES,
    **normalization.RULES,
    **recurrent.RULES,
    **reductions.RULES,
    **resize.RULES,
    **sampling.RULES,
    **spectra.RULES,
    **convolutions.RULES,
    **pools.RULES,
}
_INTEGER_RULES: dict[str, Rule] = {
    **elementwise.INTEGER_RULES,
    **normalization.INTEGER_RULES,
    **pools.INTEGER_RULES,
    **reductions.INTEGER_RULES,
}
_QUANTIZER_RULES: dict[str, dict[str, Rule]] = {
    "fp": {**expand_qlinear.RULES, **paddle.FLOAT_RULES, **quantizers.FLOAT_RULES},
    "int": {**expand_qlinear.RULES, **paddle.INTEGER_RULES, **quantizers.INTEGER_RULES},
}


def is_known(op: str) -> bool:
    return op in _RULES or op in _QUANTIZER_RULES["fp"] or op in PRIMITIVES | {"hilt.RoundFloat"}


def _unless_kept(rule: Rule) -> Rule:
    return lambda b, node, *inputs: None if stays_whole(node) else rule(b, node, *inputs)


def decompose(model: ir.Model, capabilities: Capabilities) -> None:
    rules = _RULES | _QUANTIZER_RULES[capabilities.profile] | division.rules_for(capabilities)
    rules |= small_floats.rules_for(capabilities)
    if not capabilities.takes_tosa:
        rules |= convolutions.GROUPED_RULES | {op: _unless_kept(rules[op]) for op in KEPT_WHOLE}
    elif capabilities.profile == "int":
        rules |= normalization.INTEGER_DEFINITIONS | (resize.NATIVE_RULES if capabilities.resizes else {})
    rewrite(model, rules)
    if capabilities.profile == "int":
        rewrite(model, _INTEGER_RULES)
        rewrite(model, _RULES)
    fold_constants.share_repeated_work(model)
