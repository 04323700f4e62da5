"""Decides whether a TFLite model is lowered or deployed as it is."""

from pathlib import Path

from ..source import InputSpec, Outputs, Source, output_positions
from .edit import keep_part
from .model import Subgraph, TfliteModel, read_model
from .quantized import open_quantized
from .signatures import with_signature
from .source import TfliteSource, port_dtypes
from .validity import check_model


def open_tflite(path: Path, data: bytes, signature: str | None, outputs: Outputs | None = None) -> Source:
    model = with_signature(read_model(path, data), signature)
    model = _keeping(model, outputs) if outputs else model
    check_model(model)
    graph, is_float = model.main, _computes_in_float(model)
    dtypes, valid_values = port_dtypes(graph), _valid_values(graph)
    inputs = tuple(
        InputSpec(tensor.name, dtypes[n], tensor.signature if is_float else tensor.shape, valid_values.get(n))
        for n in graph.inputs
        for tensor in [graph.tensors[n]]
    )
    return TfliteSource(model, inputs) if is_float else open_quantized(model, inputs)


def _keeping(model: TfliteModel, outputs: Outputs) -> TfliteModel:
    graph = model.main
    names = [graph.tensors[index].name for index in graph.outputs]
    kept = [graph.outputs[position] for position in output_positions(outputs, names)]
    needed, operators = set(kept), []
    for number, operator in reversed(list(enumerate(graph.operators))):
        # One without outputs keeps state. An input's QUANTIZE says what the device takes in its place.
        is_edge = operator.op == "QUANTIZE" and not set(operator.inputs).isdisjoint(graph.inputs)
        if is_edge or not operator.outputs or not needed.isdisjoint(operator.outputs):
            needed.update(operator.inputs)
            operators.append(number)
    return read_model(model.path, keep_part(model.data, graph.inputs, kept, operators[::-1]))


def _computes_in_float(model: TfliteModel) -> bool:
    graph = model.main
    results = [
        tensor
        for operator in graph.operators
        if operator.op != "QUANTIZE"
        for tensor in graph.computed(operator.outputs)
    ]
    if model.is_compiled or any(tensor.is_quantized for tensor in results):
        return False
    return any(tensor.is_float for tensor in (*results, *graph.computed(graph.inputs)))


def _valid_values(graph: Subgraph) -> dict[int, range | tuple[int, ...]]:
    """By tensor index, what the operands that are shapes or indices may hold."""
    valid: dict[int, range | tuple[int, ...]] = {}
    for operator in graph.operators:
        match operator.op, operator.inputs, operator.outputs:
            case ("TRANSPOSE_CONV", (shape, *_), (result,)) | ("RESHAPE", (_, shape), (result,)):
                valid[shape] = graph.tensors[result].shape
            case "GATHER", (table, indices), _:
                sizes, axis = graph.tensors[table].shape, operator.options["Axis"]
                valid[indices] = range(sizes[axis] if -len(sizes) <= axis < len(sizes) else 1)
            case "EMBEDDING_LOOKUP", (indices, table), _:
                valid[indices] = range(next(iter(graph.tensors[table].shape), 1))
    return valid
