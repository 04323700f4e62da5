"""The kernels of ONNX Runtime's CUDA provider at opset 18, for the ops and types of a float graph.

From the kernel registry of onnxruntime-gpu 1.18.0. Versions 1.19, 1.20, 1.23 and 1.32 have them all.
"""

import onnx

_FLOATS = "float32 float16"
_TYPES = {
    "Cast Concat Gather Identity Reshape Slice Transpose": f"{_FLOATS} bool int8 int16 int32 int64 uint8",
    "AveragePool Ceil Conv ConvTranspose Cos Elu Erf Exp Floor LayerNormalization LeakyRelu Log": _FLOATS,
    "LogSoftmax MatMul Reciprocal ReduceSumSquare Relu Round Sigmoid Sin Softmax Softplus Sqrt Tanh": _FLOATS,
    "Add Div Greater GreaterOrEqual Max Min Mul Pow ReduceMax ReduceSum Sub Tile": f"{_FLOATS} int32 int64",
    "And Not Or Xor": "bool",
    "Abs": f"{_FLOATS} int8 int16 int32 int64 uint8",
    "Clip": f"{_FLOATS} int8 int64 uint8",
    "Equal": f"{_FLOATS} bool int32 int64",
    "MaxPool": f"{_FLOATS} int8 uint8",
    "Neg": f"{_FLOATS} int8 int16 int32 int64",
    "Pad": f"{_FLOATS} bool",
    "ReduceMean ReduceProd": f"{_FLOATS} int32",
    "ReduceMin": f"{_FLOATS} int8 int32 int64 uint8",
    "Where": f"{_FLOATS} int32 int64 uint8",
}
_KERNELS = {(op, name) for ops, names in _TYPES.items() for op in ops.split() for name in names.split()}


def without_kernel(proto):
    """(op, type) of each node that the provider would leave to the CPU."""
    graph = onnx.shape_inference.infer_shapes(proto).graph
    types = {each.name: each.type.tensor_type.elem_type for each in (*graph.input, *graph.value_info)}
    types |= {tensor.name: tensor.data_type for tensor in graph.initializer}
    data = [(node.op_type, node.input[1 if node.op_type == "Where" else 0]) for node in graph.node]
    used = {(op, onnx.helper.tensor_dtype_to_np_dtype(types[name]).name) for op, name in data}
    return used - _KERNELS | {(node.op_type, "uneven pads") for node in graph.node if _crops_unevenly(node)}


def _crops_unevenly(node):
    """The provider has a kernel for such a ConvTranspose, but declines the node."""
    pads = next((list(each.ints) for each in node.attribute if each.name == "pads"), [])
    return node.op_type == "ConvTranspose" and pads[: len(pads) // 2] != pads[len(pads) // 2 :]
