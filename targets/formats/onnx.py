"""The record of a float ONNX graph: what a GPU's own runtime gets, and the host's share of a split model."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from hilt.passes.base.errors import InputError, Refusal, ToolError, UnsupportedModel
from hilt.passes.base.lru import Lru
from hilt.passes.base.program import WHOLE_GRAPH, Array, Origins, Segment
from hilt.passes.frontends.files import first_line
from hilt.passes.graph.host import deserialized, open_session, runner_for
from hilt.passes.graph.provenance import source_of

from .format import Format
from .reference import Reference

_runners = Lru[Callable[[Sequence[Array]], Sequence[Any]]](most_values=16, most_bytes=64 << 20)


class _Onnx(Format):
    name, title, suffix, lowered_suffix = "onnx", "ONNX", "onnx", "program.onnx"

    def describe(self, is_quantized: bool) -> str:
        return "a float ONNX graph"

    def usual_target(self, is_quantized: bool) -> str:
        return "gpu:onnxruntime"

    def reference(self, segment: Segment, model_name: str) -> Reference:
        return Reference("the lowered graph on ONNX Runtime's CPU provider", _run_onnx, allowed_steps=0)

    def origins(self, segment: Segment) -> Origins:
        """Each output has an Identity of hilt's own, which is no layer."""
        layers = map(source_of, deserialized(segment.data).graph)
        return tuple(None if op == "output" else (name, op) for name, op in layers)

    def run_on_host(self, segment: Segment, inputs: Sequence[Array]) -> Sequence[Array]:
        try:
            run = _runners.get(segment.data) or runner_for(deserialized(segment.data))
            _runners.put(segment.data, run, 3 * len(segment.data))  # a session holds two more copies
            return [np.asarray(each) if isinstance(each, np.generic) else each for each in run(inputs)]
        except Exception as error:  # neither runtime has a common base for its errors
            raise InputError(
                f"the host cannot run its share of the model on these inputs ({first_line(error)}); "
                "check their values"
            ) from error


def _run_onnx(segment: Segment, inputs: Sequence[Array]) -> list[Array]:
    from onnxruntime.capi import onnxruntime_pybind11_state as errors

    try:
        session = open_session(segment.data)
        return list(session.run(None, {x.name: a for x, a in zip(session.get_inputs(), inputs, strict=True)}))
    except errors.NotImplemented as error:
        reason = f"ONNX Runtime's CPU provider, the reference, lacks a kernel: {error}"
        raise UnsupportedModel("hilt", [Refusal(WHOLE_GRAPH, "the whole model", reason)]) from None
    except errors.InvalidArgument as error:
        raise InputError(f"ONNX Runtime rejects these inputs: {error}") from None
    except (errors.Fail, errors.InvalidGraph, errors.RuntimeException) as error:
        raise ToolError(f"ONNX Runtime could not run the lowered graph: {error}") from None


ONNX = _Onnx()
