"""ONNX models from their text form, for the frontend's tests."""

import onnx.parser


def parse(graph, opset=17, *, functions="", domains=""):
    header = f'<ir_version: 10, opset_import: ["": {opset}{domains}]>'
    return onnx.parser.parse_model(f"{header}\n{graph}\n{functions}")
