"""The `source` that a model was made from, as it follows the deployment's runs on the host."""

import copy
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any, Literal

import numpy as np
import onnx_ir as ir

from hilt.passes.analysis.rounding import is_quantized, rounding_spread
from hilt.passes.base.capabilities import ROUNDING_NOISE, Precision
from hilt.passes.base.errors import ConfigError, HiltError, InputError
from hilt.passes.base.program import Array
from hilt.passes.frontends.arrays import is_floating, numpy_of, quantization_of_input
from hilt.passes.frontends.inputs import conform_inputs
from hilt.passes.frontends.load import load
from hilt.passes.frontends.source import GraphSource, ProgramSource, Source
from hilt.targets.formats import format_of
from hilt.targets.formats.reference import Reference
from hilt.targets.formats.state import StateTracker

from .compare.run import Answer, real_values
from .options import Options


class Lineage:
    def __init__(self, model: Source, example: Sequence[Array], options: Options, *, is_kept: bool) -> None:
        self._model, self._example, self._states = model, example, StateTracker()
        try:
            source = _opened(options)
            if isinstance(source, GraphSource):
                source = source.snapshot() if is_kept else source
                source = source.taking(*self._arguments(source, example, ()))
            self._source: Source = source
            self._step = source.stepper() if isinstance(source, GraphSource) else self._on_reference(source)
            self._inputs(example, ())
        except (ConfigError, InputError) as error:
            raise type(error)(f"source: {error}") from None
        self.runs = 0

    def follow(self, inputs: Sequence[Array], given: Sequence[object], outputs: int) -> Answer:
        """Its next run, in real values."""
        try:
            results = self._step(self._inputs(inputs, given))
        except InputError as error:
            raise InputError(f"source: {error}") from None
        if len(results) != outputs:
            raise InputError(
                f"{self._model.name} has {outputs} output(s), and its source {len(results)}; "
                "choose those that both have with `outputs`, by their positions"
            )
        self.runs += 1
        source = self._source
        return Answer(source.framework if isinstance(source, GraphSource) else self.reference.name, results)

    def intermediates(
        self, inputs: Sequence[Array], earlier: Sequence[Sequence[Array]] = ()
    ) -> Mapping[str, Array]:
        """`earlier` are the inputs of the runs before, in the device's types. Only a file names them."""
        source, own = self._source, self._inputs(inputs, ())
        if isinstance(source, GraphSource):
            return {f"#{n}": x for n, x in enumerate([] if earlier else source.intermediates(own))}
        stored = [port.to_device(own[port.position]) for port in source.segment.inputs]
        return format_of(source.segment).intermediates(source.segment, [*earlier, stored])

    def rounding(self, inputs: Sequence[Array]) -> Sequence[Array]:
        """How far float rounding moves each output. Empty if that is not known."""
        from hilt.passes.transforms.canonicalise import canonicalise

        with suppress(Exception):  # a source need not be one that hilt can import
            probe, own = copy.copy(self._source), self._inputs(inputs, ())
            assert isinstance(probe, GraphSource)
            own += probe.initial_state(own)
            canonicalise(model := probe.import_graph(own), own)
            return rounding_spread(model, own, "fp32")
        return []

    @property
    def source(self) -> Source:
        return self._source

    @cached_property
    def reference(self) -> Reference:
        """Of a source that is itself deployed as it is."""
        source = self._source
        assert isinstance(source, ProgramSource)
        if (reference := format_of(source.segment).reference(source.segment, source.name)) is None:
            raise ConfigError(
                f"{source.name} is compiled, so the host cannot run it; pass what it was made from"
            )
        return reference

    @cached_property
    def precision(self) -> Precision | Literal["int"]:
        """The coarsest numbers in either model."""
        model, source = self._model, self._source
        found = [_precision(model, self._example), _precision(source, self._inputs(self._example, ()))]
        return max(found, key=lambda each: np.inf if each == "int" else ROUNDING_NOISE[each])

    def _on_reference(self, source: ProgramSource) -> Callable[[Sequence[Array]], list[Array]]:
        segment, reference = source.segment, self.reference

        def step(inputs: Sequence[Array]) -> list[Array]:
            stored = [port.to_device(inputs[port.position]) for port in segment.inputs]
            self._states.add(segment, stored)
            return list(map(real_values, segment.outputs, self._states.expected(reference, segment, stored)))

        return step

    def _inputs(self, inputs: Sequence[Array], given: Sequence[object]) -> list[Array]:
        return conform_inputs(self._source, *self._arguments(self._source, inputs, given))

    def _arguments(self, source: Source, inputs: Sequence[Array], given: Sequence[object]) -> tuple[Any, Any]:
        """A float source gets the real values of quantized inputs, and floats in its own type."""
        values, specs = list(inputs), source.inputs if len(source.inputs or ()) == len(inputs) else None
        for position, array in enumerate(inputs):
            wanted = specs[position].dtype if specs else getattr(source, "float_dtype", array.dtype)
            scaling = quantization_of_input(self._model, position)
            if scaling and (
                is_floating(wanted) or quantization_of_input(source, position) not in (None, scaling)
            ):
                own = np.asarray(numpy_of(given[position])) if given else array
                array = values[position] = own if is_floating(own.dtype) else scaling.dequantize(array)
            if is_floating(array.dtype) and is_floating(wanted):
                values[position] = array.astype(wanted)
        is_module = isinstance(self._model, GraphSource) and source.inputs is None
        return self._model.unflatten(values) if is_module else (values, {})  # type: ignore[union-attr]


def _opened(options: Options) -> Source:
    try:
        return load(options["source"], options["signature"], options["outputs"])
    except ConfigError:
        if options["signature"] is None:
            raise
        return load(options["source"], None, options["outputs"])  # the signature is then the model's alone


def _precision(source: Source, inputs: Sequence[Array]) -> Precision | Literal["int"]:
    if isinstance(source, ProgramSource):
        ports = source.segment.outputs
        return "int" if any(port.quantization for port in ports) else "fp32"
    with suppress(HiltError):  # a source need not be one that hilt can import
        probe = copy.copy(source)
        graph = probe.import_graph([*inputs, *probe.initial_state(inputs)]).graph
        if is_quantized(graph):
            return "int"
        types = set[object]() | {value.dtype for value in (*graph.inputs, *graph.initializers.values())}
        types |= {node.attributes.get_int("to") for node in graph.all_nodes() if node.op_type == "Cast"}
        has_float8 = any(node.op_type == "RoundFloat" for node in graph.all_nodes())
        if probe.precision == "fp32" and has_float8:
            return "int"
        return "fp16" if probe.precision == "fp32" and ir.DataType.FLOAT16 in types else probe.precision
    return "fp32"
