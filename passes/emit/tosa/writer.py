"""Writing operators into a TOSA flatbuffer."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from tosa_tools import tosa_serializer

from hilt.passes.base.errors import Refused
from hilt.passes.base.storage import BOOL, FP16, FP32, INT8, INT16, INT32, INT48, DType
from hilt.passes.graph.helpers import Shape

from .tensor import Tensor

PROPAGATE_NAN = tosa_serializer.NanPropagationMode.PROPAGATE
SINGLE_ROUND = tosa_serializer.RoundingMode.SINGLE_ROUND

_TYPES = {
    BOOL: tosa_serializer.DType.BOOL,
    INT8: tosa_serializer.DType.INT8,
    INT16: tosa_serializer.DType.INT16,
    INT32: tosa_serializer.DType.INT32,
    INT48: tosa_serializer.DType.INT48,
    FP16: tosa_serializer.DType.FP16,
    FP32: tosa_serializer.DType.FP32,
}

_FIRST_PARAMETER = {"AVG_POOL2D": 1, "CONV2D": 3, "DEPTHWISE_CONV2D": 3, "MATMUL": 2, "MUL": 2, "RESCALE": 1}
"""By operator, where its zero points, multipliers and shifts begin."""


class Writer:
    """Tensors are named "<source>#<number>", so that a compiler's messages lead back to the user's node."""

    def __init__(self, *, has_booleans: bool = True) -> None:
        self.source = ""
        self.layer: tuple[str, str] | None = None
        """The source's name and op for the operators that are added next."""

        self.origins: list[tuple[str, str] | None] = []
        """The layer of each operator so far."""

        self._layers: dict[str, tuple[str, str] | None] = {}
        self._has_booleans = has_booleans
        self._serializer = tosa_serializer.TosaSerializer(
            "", targetMajor=1, targetMinor=0, targetPatch=0, targetDraft=False
        )
        self._block = self._serializer.currRegion.currBasicBlock
        self._numbers = itertools.count()
        self._parameters: dict[object, str] = {}

    def add_input(self, shape: Shape, dtype: DType) -> Tensor:
        tensor = self._declare(shape, dtype)
        self._block.addInput(tensor.name)
        return tensor

    def add_output(self, tensor: Tensor) -> None:
        self._block.addOutput(tensor.name)

    def add_operator(
        self,
        op: str,
        inputs: Sequence[Tensor | Sequence[int]],
        shape: Sequence[int],
        dtype: DType,
        attributes: Sequence[Any] = (),
    ) -> Tensor:
        """An input that is a list is a TOSA shape. Attributes are in the order of the specification."""
        first_parameter = _FIRST_PARAMETER.get(op, len(inputs))
        names = [*map(self._name_of, inputs[:first_parameter]), *map(self._shared, inputs[first_parameter:])]
        result = self._declare(tuple(shape), dtype)
        self._add(op, names, result.name, [_TYPES[a] if isinstance(a, np.dtype) else a for a in attributes])
        return result

    def layer_of(self, tensor: Tensor) -> tuple[str, str] | None:
        """None for an input or a constant."""
        return self._layers.get(tensor.name)

    def stored_type(self, dtype: DType) -> DType:
        return INT8 if dtype == BOOL and not self._has_booleans else dtype

    def serialize(self) -> bytes:
        return bytes(self._serializer.serialize())

    def _fresh_name(self) -> str:
        return f"{self.source}#{next(self._numbers)}"

    def _declare(self, shape: Shape, dtype: DType) -> Tensor:
        tensor = Tensor(tuple(map(int, shape)), dtype, self._fresh_name())
        self._block.addTensor(tensor.name, tensor.shape, _TYPES[self.stored_type(dtype)])
        return tensor

    def _shared(self, tensor: Tensor | Sequence[int]) -> str:
        """Arm's tools take a time that grows with the square of the number of tensors."""
        if not isinstance(tensor, Tensor) or tensor.data is None or tensor.data.size > 1:
            return self._name_of(tensor)
        key = (tensor.dtype, tensor.shape, tensor.data.tobytes())
        if key not in self._parameters:
            self._parameters[key] = self._name_of(tensor)
        return self._parameters[key]

    def _name_of(self, tensor: Tensor | Sequence[int]) -> str:
        if not isinstance(tensor, Tensor):
            return self._add_shape(tensor)
        if tensor.data is None:
            return tensor.name
        data = tensor.data.astype(self.stored_type(tensor.dtype), order="C")
        if data.dtype.kind == "i" and (data != tensor.data).any():
            raise Refused(
                f"the constant {tensor.data[data != tensor.data].flat[0]} does not fit TOSA's int32"
            )
        name = self._fresh_name()
        self._block.addTensor(name, tensor.shape, _TYPES[data.dtype], data)
        self._add("CONST", [], name, [])
        return name

    def _add_shape(self, sizes: Sequence[int]) -> str:
        name = self._fresh_name()
        self._block.addShape(name, len(sizes), np.array(sizes, np.int64))
        self._add("CONST_SHAPE", [], name, [])
        return name

    def _add(self, op: str, inputs: list[str], output: str, attributes: list[Any]) -> None:
        code = getattr(tosa_serializer.Op, op)
        attribute = tosa_serializer.TosaSerializerAttribute()
        attribute.setAttribute(code, *attributes)
        self._block.addOperator(code, inputs, [output], attribute)
        self._layers[output] = self.layer if inputs else None
        self.origins.append(self._layers[output])
