"""Ops that hold subgraphs, which are inlined."""

from collections.abc import Sequence

import numpy as np
from flatbuffers import flexbuffers

from hilt.passes.base.errors import Refused
from hilt.passes.graph.helpers import constant_of, dtype_of, shape_of

from .table import Call, Value, maps

MAX_ITERATIONS = 4096


@maps("WHILE")
def _while(b: Call, *inputs: Value) -> Sequence[Value]:
    state: Sequence[Value] = inputs
    for _ in range(MAX_ITERATIONS + 1):
        goes_on = constant_of(b.inline(b.options["CondSubgraphIndex"], state)[0])
        if goes_on is None:
            raise Refused("the number of its iterations depends on the model's inputs")
        if not goes_on.all():
            return state
        state = b.inline(b.options["BodySubgraphIndex"], state)
    raise Refused(f"it runs for more than the limit of {MAX_ITERATIONS:,} iterations")


@maps("STABLEHLO_COMPOSITE")
def _composite(b: Call, *inputs: Value) -> Value | Sequence[Value]:
    if b.options["Name"] == b"odml.rms_norm" and len(inputs) == 2 and b.options["CompositeAttributes"]:
        epsilon = flexbuffers.Loads(bytes(b.options["CompositeAttributes"])).get("epsilon")
        if isinstance(epsilon, float) and _is_rms_norm(b, inputs[0], inputs[1], epsilon):
            scale = b.reshape(inputs[1], shape_of(inputs[0])[-1:])
            return b("RMSNormalization", inputs[0], scale, axis=-1, epsilon=epsilon)
    return b.inline(b.options["DecompositionSubgraphIndex"], inputs)


def _is_rms_norm(b: Call, x: Value, scale: Value, epsilon: float) -> bool:
    """The decomposition says what a composite means, and some under this name add 1 to the scale.

    Inlined on constants, it folds to its result. The smaller probe is of the size at which epsilon counts.
    """
    if [size for size in shape_of(scale) if size != 1] != list(shape_of(x)[-1:]) or shape_of(scale)[-1] == 1:
        return False
    rng = np.random.default_rng(0)
    gamma = rng.uniform(0.5, 2, shape_of(scale)).astype(dtype_of(scale))
    for size in (1, max(epsilon, 1e-20) ** 0.5):
        probe = rng.normal(0, size, shape_of(x)).astype(dtype_of(x))
        results = b.inline(b.options["DecompositionSubgraphIndex"], [b.constant(probe), b.constant(gamma)])
        found = constant_of(results[0]) if len(results) == 1 else None
        expected = probe / np.sqrt(np.mean(probe**2, axis=-1, keepdims=True) + epsilon) * gamma
        if found is None or found.shape != probe.shape or not np.allclose(found, expected, 1e-5, 1e-7):
            return False
    return True
