import numpy as np
import onnx
import pytest

from hilt.passes.base.errors import InputError, UnsupportedModel
from hilt.passes.frontends.inputs import conform_inputs
from hilt.passes.frontends.load import load
from support.onnx_files import parse

X = np.array([[1, -2, 3]], "f4")


def weighted():
    proto = parse("g (float[N,3] x, float[3] w) => (float[N,3] y) { m = Mul(x, w) y = Relu(m) }")
    proto.graph.initializer.append(onnx.numpy_helper.from_array(np.array([2, 3, 4], "f4"), "w"))
    return proto


def test_an_initializer_is_no_input_and_dynamic_dimensions_stay():
    source = load(weighted())
    assert [(spec.name, spec.shape) for spec in source.inputs] == [("x", (None, 3))]
    assert [str(value.shape) for value in source.import_graph([X]).graph.inputs] == ["[N,3]"]
    assert source.run([X])[0].tolist() == [[2, 0, 12]]
    assert source.framework == "ONNX Runtime"


def test_the_users_proto_is_not_changed():
    proto = weighted()
    load(proto).import_graph([X]).graph.initializers["w"].const_value.name = "renamed"
    assert proto == weighted()


def test_external_data(tmp_path):
    path = tmp_path / "my model.ONNX"
    onnx.save(weighted(), path, "protobuf", save_as_external_data=True, location="w.data", size_threshold=0)
    assert load(str(path)).run([X])[0].tolist() == [[2, 0, 12]]
    with pytest.raises(InputError, match="pass the path"):
        load(onnx.load(path, "protobuf", load_external_data=False))
    (tmp_path / "w.data").write_bytes(b"short")
    with pytest.raises(InputError, match="external data"):
        load(path)
    (tmp_path / "w.data").unlink()
    with pytest.raises(InputError, match=r"external data.*w\.data"):
        load(path)


def test_unsorted_nodes_and_missing_shapes_are_accepted():
    proto = weighted()
    proto.graph.node.reverse()
    proto.graph.input[0].type.tensor_type.ClearField("shape")
    proto.graph.output[0].ClearField("type")
    graph = load(proto).import_graph([X]).graph
    assert [node.op_type for node in graph] == ["Mul", "Relu"]
    assert len(graph.inputs[0].shape) == 2


def test_local_functions_are_inlined_and_converted():
    function = (
        '<domain: "my", opset_import: ["": 12]> Mean<k> (a) => (b) { b = ReduceMean<axes: ints = @k>(a) }'
    )
    graph = "g (float[1,3] x) => (float[1,1] y) { y = my.Mean<k = [1]>(x) }"
    model = load(parse(graph, 11, functions=function, domains=', "my": 1')).import_graph([X])
    assert not model.functions
    assert (model.graph[-1].op_type, len(model.graph[-1].inputs)) == ("ReduceMean", 2)


def test_other_domains_are_left_to_the_passes():
    source = load(parse("g (float[1,3] x) => (float[1,3] y) { y = my.Odd(x) }", domains=', "my": 1'))
    assert source.import_graph([X]).graph[0].domain == "my"
    with pytest.raises(UnsupportedModel, match="no reference"):
        source.run([X])


def test_the_reference_evaluator_stands_in_and_says_so(capfd):
    source = load(parse("g (double[1,3] x) => (double[1,3] y) { y = Asinh(x) }"))
    np.testing.assert_allclose(source.run(conform_inputs(source, [X]))[0], np.arcsinh(X.astype("f8")))
    assert source.framework == "ONNX's reference evaluator"
    assert capfd.readouterr() == ("", "")


def test_inputs_that_the_model_cannot_take():
    source = load(parse("g (float[N] a, float[M] b) => (float[N] y) { y = Add(a, b) }"))
    with pytest.raises(InputError, match="cannot run g on these inputs"):
        source.run([np.ones(2, "f4"), np.ones(3, "f4")])


def test_non_tensors_are_refused():
    with pytest.raises(UnsupportedModel, match=r"y \(output\): its type is sequence"):
        load(parse("g (float[3] x) => (seq(float[3]) y) { y = SequenceConstruct(x) }"))


@pytest.mark.parametrize(
    "body", ["y = Relu(nowhere)", "y = Nonsense(x)", "y = Add(x, z) z = Relu(y)", "z = Relu(x)"]
)
def test_invalid_graphs(body):
    with pytest.raises(InputError, match="not a valid ONNX model"):
        load(parse(f"g (float[3] x) => (float[3] y) {{ {body} }}"))


def test_every_truncation_is_refused(tmp_path):
    data, path = weighted().SerializeToString(), tmp_path / "cut.onnx"
    for size in range(len(data)):
        path.write_bytes(data[:size])
        with pytest.raises(InputError):
            load(path)
