"""The ops of the domain `hilt`, each defined in standard ops so that any ONNX runtime can run them."""

from functools import cache

import onnx
import onnx.parser

from ..helpers import OPSET
from . import division, floats, layers, norms, paddle, resize

DOMAIN = "hilt"
VERSION = 1

_DEFINITIONS = {
    **layers.DEFINITIONS,
    **paddle.DEFINITIONS,
    **norms.DEFINITIONS,
    **division.DEFINITIONS,
    **resize.DEFINITIONS,
    **floats.DEFINITIONS,
}


@cache
def definition(op_type: str) -> onnx.FunctionProto | None:
    if op_type not in _DEFINITIONS:
        return None
    header = f'<domain: "{DOMAIN}", opset_import: ["": {OPSET}]>'
    return onnx.parser.parse_function(f"{header} {op_type} {_DEFINITIONS[op_type]}")
