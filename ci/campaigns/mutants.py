"""Valid models with one attribute or constant set to an extreme, and what a check of each comes to."""

import math
import resource
import signal
import tempfile
import traceback
import warnings
from collections import defaultdict
from functools import cache
from pathlib import Path

import numpy as np
import onnx
from onnx import AttributeProto, TensorProto, helper, numpy_helper

from hilt.fixtures import zoo
from hilt.harness import connect
from hilt.passes.base.errors import ToolError
from hilt.passes.base.worker import run_isolated
from support import onnx_backend

INTEGERS = [0, 0, 0, -1, -1, -2, 2, 7, 1000, 100_000, 2**31 - 1, -(2**31), 2**32, 2**62, 2**63 - 1, -(2**63)]
FLOATS = [0.0, -1.0, 1e-30, 1e-6, 1e5, 1e30, math.inf, math.nan]
CPU_SECONDS = 30
MEMORY_BYTES = 6 << 30
_LONGEST_PARAMETER = 16


def outcome(kind, seed):
    """The name of the error that the check ends with, or "passed", and a description.

    It is "crashed" if the process dies or native code hangs, and "slow" if Python code is still running.
    """
    try:
        return run_isolated(_check, kind, seed, tool="the check", timeout_s=5 * CPU_SECONDS)
    except ToolError as error:
        return "crashed", str(error)


class _TimeIsUp(BaseException):
    pass


def _interrupt(number, frame):
    raise _TimeIsUp


def _check(kind, seed):
    """In the worker. The limit is on CPU time, so that a busy machine changes no outcome."""
    rng = np.random.default_rng(seed)
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_BYTES, MEMORY_BYTES))
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        title, target, model, inputs = MUTATORS[kind](rng, Path(folder))
        print(title, "on", target)
        signal.signal(signal.SIGPROF, _interrupt)
        signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
        try:
            with connect(target) as connected:
                connected.check(model, *inputs, fallback="host")
        except _TimeIsUp:
            frames = traceback.format_exc()
            return (
                "slow evaluator" if "onnx/reference" in frames else "slow",
                f"{title} on {target}: {frames}",
            )
        except Exception as error:
            return type(error).__name__, f"{title} on {target}: {error!r}"
        finally:
            signal.setitimer(signal.ITIMER_PROF, 0)
    return "passed", title


def _pick(rng, items):
    return items[rng.integers(len(items))]


def _extreme(rng, dtype):
    if dtype.kind not in "iu":
        return _pick(rng, FLOATS)
    return min(max(_pick(rng, INTEGERS), np.iinfo(dtype).min), np.iinfo(dtype).max)


def _mutated(rng, array):
    """With one value changed, or all of them."""
    array = np.array(array)
    if array.size:
        with np.errstate(over="ignore"):
            array.flat[_pick(rng, [slice(None), rng.integers(array.size)])] = _extreme(rng, array.dtype)
    return array


@cache
def _backend_tests():
    """By operator, so that those with many tests are not favoured. Long ones spell out another op."""
    tests = defaultdict(list)
    for name, folder in onnx_backend.FOLDERS.items():
        if (folder / "model.onnx").stat().st_size < 4000 and "expanded" not in name:
            graph = onnx.load(folder / "model.onnx").graph
            types = {value.type.tensor_type.elem_type for value in (*graph.input, *graph.output)}
            if not types & {TensorProto.UNDEFINED, TensorProto.STRING}:
                tests[max(graph.node, key=lambda node: len(node.input)).op_type].append(name)
    return list(tests.values())


def _onnx_mutant(rng, folder):
    change = None
    while not change:
        if rng.random() < 0.2:
            case = zoo.build(name := _pick(rng, zoo.NAMES))
            model, inputs = case.model, case.inputs
        else:
            model, inputs, _ = onnx_backend.load(name := _pick(rng, _pick(rng, _backend_tests())))
        inputs = _freeze_some(rng, model.graph, inputs)
        change = _mutate_onnx(rng, model, inputs)
    for value in model.graph.output:
        value.type.tensor_type.ClearField("shape")
    del model.graph.value_info[:]
    wrap = _pick(rng, [_plain, _plain, _plain, _in_function, _in_branch, _in_unused_branch, _unused])
    wrap(model)
    return f"{name}, {change}, {wrap.__name__}", _pick(rng, ["tosa-fp", "tosa-int"]), model, inputs.values()


def _freeze_some(rng, graph, arrays):
    """The backend tests feed what a real model holds as constants. Gives the other inputs by name."""
    weights = {tensor.name for tensor in graph.initializer}
    inputs = dict(zip([each.name for each in graph.input if each.name not in weights], arrays, strict=True))
    for name in list(inputs)[_pick(rng, [0, 1, 1, 1, 1, 2]) :]:
        graph.initializer.append(numpy_helper.from_array(inputs.pop(name), name))
    fed = [value for value in graph.input if value.name in inputs]
    del graph.input[:]
    graph.input.extend(fed)
    return inputs


def _nodes(graph):
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from _nodes(attribute.g)


def _mutate_onnx(rng, model, inputs):
    node = _pick(rng, list(_nodes(model.graph)))
    tensors = [each for each in model.graph.initializer if each.name in node.input]
    tensors += [each.t for each in node.attribute if each.type == AttributeProto.TENSOR]
    schema = onnx.defs.get_schema(
        node.op_type, {each.domain: each.version for each in model.opset_import}[node.domain], node.domain
    )
    kinds = (AttributeProto.INT, AttributeProto.INTS, AttributeProto.FLOAT, AttributeProto.FLOATS)
    attributes = [each for _, each in sorted(schema.attributes.items()) if int(each.type) in kinds]
    fed = [name for name in node.input if name in inputs and inputs[name].dtype.kind in "iu"]
    if not (sites := [*tensors, *attributes, *fed]):
        return None
    site = _pick(rng, sites)
    if isinstance(site, str):
        inputs[site] = _mutated(rng, inputs[site])
        return f"{node.op_type} input {site}={inputs[site].ravel()[:_LONGEST_PARAMETER]}"
    if isinstance(site, TensorProto):
        if (array := numpy_helper.to_array(site)).dtype.kind not in "iuf":
            return None
        array = _mutated(rng, array)
        if array.ndim and rng.random() < 0.15:
            reshaped = [array[:0], array[..., :0], array[:1], np.concatenate([array, array]), array[None]]
            array = _pick(rng, [*reshaped, array.ravel(), *array[:1]])
        elif array.dtype.kind == "f" and array.size > _LONGEST_PARAMETER and rng.random() < 0.9:
            return None  # weights are most of the constants, and decide no size
        site.CopyFrom(numpy_helper.from_array(np.asarray(array), site.name))
        if site.name in node.input and rng.random() < 0.3:  # so that only folding shows its value
            model.graph.node.insert(0, helper.make_node("Identity", ["hidden"], [site.name]))
            site.name = "hidden"
        return f"{node.op_type} {site.name}{list(array.shape)}={array.ravel()[:_LONGEST_PARAMETER]}"
    given = {each.name: each for each in node.attribute}
    is_list, dtype = int(site.type) in kinds[1::2], np.int64 if int(site.type) in kinds[:2] else np.float32
    usual = [1] * (4 if site.name == "pads" else 2) if is_list else 1
    old = helper.get_attribute_value(given[site.name]) if site.name in given else usual
    new = _mutated(rng, np.array(old, dtype)).tolist()
    if is_list and rng.random() < 0.15:
        new = _pick(rng, [[], new[1:], new * 2])
    if site.name in given:
        node.attribute.remove(given[site.name])
    node.attribute.append(helper.make_attribute(site.name, new, attr_type=int(site.type)))
    return f"{node.op_type} {site.name}={new}"


def _plain(model):
    pass


def _take_nodes(graph):
    """Its nodes, and the new names of what they gave as its outputs."""
    nodes, names = list(graph.node), {each.name: f"inner {each.name}" for each in graph.output}
    for node in _nodes(graph):
        for field in (node.input, node.output):
            field[:] = [names.get(name, name) for name in field]
    del graph.node[:]
    return nodes, list(names.values())


def _in_function(model):
    graph = model.graph
    nodes, results = _take_nodes(graph)
    inputs = [each.name for each in (*graph.input, *graph.initializer)]
    model.functions.append(helper.make_function("local", "f", inputs, results, nodes, model.opset_import))
    model.opset_import.add(domain="local", version=1)
    model.ir_version = max(model.ir_version, 8)
    graph.node.append(helper.make_node("f", inputs, [each.name for each in graph.output], domain="local"))


def _in_branch(model, taken=True):
    graph = model.graph
    nodes, results = _take_nodes(graph)
    types = [each.type.tensor_type.elem_type for each in graph.output]
    ones = [helper.make_tensor("", each, [1], [1]) for each in types]
    plain = [helper.make_node("Constant", [], [n], value=one) for n, one in zip(results, ones, strict=True)]
    ends = [helper.make_tensor_value_info(n, each, None) for n, each in zip(results, types, strict=True)]
    branches = {
        name: helper.make_graph(body, name, [], ends)
        for name, body in (("then_branch", nodes), ("else_branch", plain))
    }
    graph.initializer.append(numpy_helper.from_array(np.array(taken), "taken"))
    graph.node.append(helper.make_node("If", ["taken"], [each.name for each in graph.output], **branches))


def _in_unused_branch(model):
    _in_branch(model, taken=False)
    _add_live_output(model.graph)


def _unused(model):
    del model.graph.output[:]
    _add_live_output(model.graph)


def _add_live_output(graph):
    """Or the check would end before it ran the source, as the device has nothing to do."""
    if graph.input:
        graph.node.append(helper.make_node("Identity", [graph.input[0].name], ["live"]))
        graph.output.add(name="live", type=graph.input[0].type)


def _tflite_mutant(rng, folder):
    from unit.passes.frontends.test_tflite_ops import CASES, write_case

    path, inputs = write_case(folder, *_pick(rng, CASES).values)
    return mutate_tflite(rng, path), _pick(rng, ["tosa-fp", "tosa-int"]), path, inputs


def _quantized_mutant(rng, folder):
    from support.tflite_files import quantized_network

    path = quantized_network(rng).save(folder)
    return mutate_tflite(rng, path), "corstone-300", path, [rng.integers(-128, 128, (1, 8, 8, 4), np.int8)]


def mutate_tflite(rng, path):
    """Changes an option, an integer constant or a declared shape in the file, and says which."""
    import flatbuffers
    from ai_edge_litert import schema_py_generated as schema

    model = schema.ModelT.InitFromPackedBuf(path.read_bytes(), 0)
    graph = model.subgraphs[0]
    names = {code: name for name, code in vars(schema.BuiltinOperator).items()}
    sites = []
    for operator in graph.operators:
        op, options = names[model.operatorCodes[operator.opcodeIndex].builtinCode], operator.builtinOptions
        fields = vars(options).items() if options else ()
        # Enumerations are a byte wide.
        skipped = ("padding", "fusedActivationFunction", "weightsFormat", "mode")
        sites += [
            (op, options, name, np.int32)
            for name, old in fields
            if type(old) is int and name not in skipped and not name.endswith("Type")
        ]
        sites.append((op, graph.tensors[operator.outputs[0]], "shape", np.int32))
        for tensor in (graph.tensors[index] for index in operator.inputs if index >= 0):
            if tensor.buffer and tensor.type == schema.TensorType.INT32:
                sites.append((op, model.buffers[tensor.buffer], "data", np.int32))
            if tensor.buffer or tensor.isVariable:
                sites.append((op, tensor, "shape", np.int32))
    op, holder, field, dtype = _pick(rng, sites)
    old = getattr(holder, field)
    new = _mutated(rng, old.view(dtype) if field == "data" else np.array(old, dtype))
    setattr(holder, field, new.view(np.uint8) if field == "data" else new.tolist())
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    path.write_bytes(builder.Output())
    return f"{op} {field}={new.ravel()[:_LONGEST_PARAMETER]}"


MUTATORS = {"onnx": _onnx_mutant, "tflite": _tflite_mutant, "quantized": _quantized_mutant}
