"""Whether a pass has left a valid graph. That is asked only once the lowering has failed."""

from collections.abc import Callable, Sequence
from contextlib import suppress

import onnx
import onnx_ir as ir

from ..base.errors import HiltError, LoweringError
from ..base.program import Array
from ..frontends.files import first_line
from ..graph.host import in_graph_types, open_graph, to_proto


def require_valid_stages(
    imported: ir.Model,
    inputs: Sequence[Array],
    lower: Callable[[ir.Model, Callable[[str, ir.Model], None]], object],
) -> None:
    """Lower the graph again, and raise a LoweringError if a pass makes it invalid."""
    stages = [("import", imported.clone())]
    with suppress(HiltError):
        lower(imported, lambda step, model: stages.append((step, model.clone())))
    if len(stages) == 1 or not fault_in(stages[-1][1], inputs) or fault_in(stages[0][1], inputs):
        return
    for step, model in stages[1:]:
        if fault := fault_in(model, inputs):
            raise LoweringError(
                f"the pass '{step}' left an invalid graph, which is a fault in hilt: {fault}\n"
                "`hilt lower` writes the graph before and after that pass; please report it."
            )


def fault_in(model: ir.Model, inputs: Sequence[Array]) -> str | None:
    """What ONNX or ONNX Runtime holds against the graph. A kernel that the runtime lacks is no fault."""
    from onnxruntime.capi import onnxruntime_pybind11_state as errors

    try:
        proto = to_proto(model)
        onnx.shape_inference.infer_shapes(proto, strict_mode=True)
        open_graph(proto.SerializeToString())(in_graph_types(model, inputs))
    except errors.NotImplemented:
        return None
    except Exception as error:  # they have no common base
        return first_line(error)
    return None
