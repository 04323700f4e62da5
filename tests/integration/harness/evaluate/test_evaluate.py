"""`evaluate` against NumPy on ONNX Runtime's outputs, for each form of metric, data and model."""

import gc
import math
import tracemalloc
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, Dataset, IterableDataset, TensorDataset

from hilt.harness import ConfigError, InputError, Mismatch, Score, WeakCheckWarning, connect
from hilt.harness.evaluate import samples as reader
from support.classifiers import (
    CALIBRATION,
    CLASSES,
    FEATURES,
    WEIGHTS,
    classifier,
    deployed,
    labelled,
    scores_of,
    top_k,
)
from support.graphs import model, normal, run, sqnr_db

X, Y = labelled(22)
PAIRS, RIGHT = list(zip(X, Y, strict=True)), scores_of(X)


@pytest.fixture(scope="module")
def target():
    with connect("tosa-int") as target:
        yield target


@pytest.fixture(scope="module")
def net(target):
    """Its ranges are so wide that some answers tip."""
    return deployed(target, calibration=CALIBRATION * 12)


@pytest.fixture(scope="module")
def outputs(net):
    return np.concatenate([net.run(x[None])[0] for x in X])


def test_figures(net, outputs):
    score = net.evaluate(iter(PAIRS), max_drop=None)
    assert isinstance(score, Score)
    assert (score.device, score.source, score.samples) == (top_k(outputs, Y), top_k(RIGHT, Y), len(X))
    assert score.agreement == top_k(outputs, RIGHT.argmax(1)) < 1
    assert score.sqnr_db == pytest.approx(sqnr_db(RIGHT, outputs))
    lost = (RIGHT.argmax(1) == Y) * 1 - (outputs.argmax(1) == Y)
    order = np.lexsort(([sqnr_db(*pair) for pair in zip(RIGHT, outputs, strict=True)], -lost))
    assert score.worst == tuple(order[:10])


def test_top5_cosine_and_the_sources_own_answers(net, outputs):
    score = net.evaluate(PAIRS, "top5", None)
    assert (score.device, score.source) == (top_k(outputs, Y, 5), top_k(RIGHT, Y, 5))
    score = net.evaluate(PAIRS, "cosine", None)
    cosine = torch.cosine_similarity(torch.tensor(outputs), torch.tensor(RIGHT)).mean()
    assert (score.device, score.source) == (pytest.approx(cosine), 1)
    score = net.evaluate([(X, None)], max_drop=None)
    assert (score.device, score.source) == (top_k(outputs, RIGHT.argmax(1)), 1)


def test_a_function_gets_copies(net, outputs):
    def margin(outputs, label):
        value = outputs[0][0, label] - outputs[0].max()
        outputs[0][...] = 0
        return value

    score = net.evaluate(PAIRS, margin, None)
    margins = [(each[range(len(Y)), Y] - each.max(1)).mean() for each in (outputs, RIGHT)]
    assert (score.metric, [score.device, score.source]) == ("margin", pytest.approx(margins, abs=1e-5))
    assert score.sqnr_db == pytest.approx(sqnr_db(RIGHT, outputs))
    score = net.evaluate([(X, None)], lambda outputs, source: -np.abs(outputs[0] - source[0]).mean(), None)
    assert (score.device, score.source) == (pytest.approx(-np.abs(outputs - RIGHT).mean(), rel=1e-4), 0)


class Median:
    def __init__(self):
        self.values = []

    def update(self, outputs, label):
        self.values.append(outputs[0][0, label])

    def compute(self):
        return torch.tensor(np.median(self.values))


def test_each_side_has_its_own_copy_of_an_object(net, outputs):
    score = net.evaluate(PAIRS, metric := Median(), None)
    medians = [np.median(each[range(len(Y)), Y]) for each in (outputs, RIGHT)]
    assert ([score.device, score.source], metric.values) == (pytest.approx(medians, rel=1e-5), [])


class Rows(Dataset):
    """It never raises IndexError."""

    def __len__(self):
        return len(X)

    def __getitem__(self, index):
        return torch.tensor(X[index % len(X)]), int(Y[index % len(X)])


class Stream(IterableDataset):
    def __iter__(self):
        return iter(PAIRS)


def one_buffer():
    x, y = np.empty(FEATURES, np.float32), np.empty((), np.int64)
    for x[...], y[...] in PAIRS:
        yield x, y


@pytest.mark.parametrize("batch", [1, 4])
def test_every_form_of_data_gives_the_same_score(target, batch):
    net, tensors = deployed(target, batch), TensorDataset(torch.tensor(X), torch.tensor(Y))
    outputs = np.concatenate([net.run(each)[0] for each in np.resize(X, (24 // batch, batch, FEATURES))])[:22]
    forms = [
        Rows(),
        DataLoader(tensors, batch_size=7),  # whose last batch is of one
        DataLoader(Stream(), batch_size=4),
        one_buffer(),
        [(X[:20].reshape(-1, batch, FEATURES), Y[:20].reshape(-1, batch)), (X[20:].astype(float), [*Y[20:]])],
    ]
    for data in forms:
        score = net.evaluate(data, max_drop=None)
        assert (score.device, score.source, score.samples) == (top_k(outputs, Y), top_k(RIGHT, Y), 22)
        assert score.sqnr_db == pytest.approx(sqnr_db(RIGHT, outputs))


@pytest.mark.parametrize("size", [1, 2, 4])
@pytest.mark.parametrize("make", [lambda n: n, str, lambda n: (n, -n), lambda n: {"a": n, "b": f"{n}"}])
def test_a_loaders_labels_come_apart_again(net, size, make):
    seen, data = [], [(X[n], make(n)) for n in range(5)]
    net.evaluate(DataLoader(data, batch_size=size), lambda _, label: seen.append(label) or 1)
    assert seen[::2] == seen[1::2] == [label for _, label in data]


@pytest.mark.parametrize("name", ["tosa-fp", "corstone-300:model"])
def test_several_inputs_and_outputs_of_a_torch_module(name):
    class Two(torch.nn.Module):
        def forward(self, a, b):
            return (a + b) @ torch.tensor(WEIGHTS), a * b

    a, b = torch.tensor(X), torch.tensor(X[::-1].copy())
    data = DataLoader(list(zip(zip(a, b, strict=True), Y, strict=True)), batch_size=5)
    with connect(name) as target:
        net = target.deploy(Two(), a[:1], b[:1], calibration=[(a, b)])
        outputs = map(np.concatenate, zip(*map(net.run, a[:, None], b[:, None]), strict=True))
        score = net.evaluate(data, max_drop=None)
    right = [each.numpy() for each in Two()(a, b)]
    assert score.source == top_k(right[0], Y)
    assert min(score.sqnr_db, 100) == pytest.approx(min(100, *map(sqnr_db, right, outputs)), abs=0.01)


def test_part_of_the_model_on_the_host(recorded):
    body = "m = MatMul(x, w) t = Mul(m, m) d = Reshape(t, s) e = Det(d) f = Reshape(e, r) y = Add(f, m)"
    proto = model(body, {"x": X[:2]}, w=WEIGHTS / 9, s=[2, CLASSES, 1, 1], r=[2, CLASSES])
    with connect("corstone-300:model") as target:
        net = target.deploy(proto, X[:2], calibration=X, fallback="host")
        outputs = np.concatenate([net.run(pair)[0] for pair in X.reshape(-1, 2, FEATURES)])
        score = net.evaluate(PAIRS[:21], max_drop=None)
    right = np.concatenate([run(proto, [pair])[0] for pair in X.reshape(-1, 2, FEATURES)])
    assert (score.device, score.source) == (top_k(outputs[:21], Y[:21]), top_k(right[:21], Y[:21]))
    assert (len(recorded[-1].host_nodes), recorded[-1].max_steps) == (1, 0)


def test_a_model_that_gives_the_class_itself(target):
    proto = classifier(body="m = MatMul(x, w) y = ArgMax<axis=1>(m)")
    score = target.deploy(proto, X[:1], calibration=X).evaluate(PAIRS, max_drop=None)
    assert score.source == top_k(RIGHT, Y)


def test_a_label_for_each_position_of_a_sequence(target):
    x, y = X[:20].reshape(4, 1, 5, FEATURES), Y[:20].reshape(4, 5)
    net = target.deploy(model("y = MatMul(x, w)", {"x": x[0]}, w=WEIGHTS), x[0], calibration=x)
    score = net.evaluate(zip(x, y, strict=True), max_drop=None)
    assert (score.samples, score.source) == (4, pytest.approx(top_k(RIGHT[:20], Y[:20])))


def test_memory_is_flat(monkeypatch):
    monkeypatch.setenv("HILT_CORES", "1")  # Lanes read ahead, by a bounded amount.
    x = normal(1, 2000)

    def peak(count):
        gc.collect()
        tracemalloc.start()
        try:
            net.evaluate(((normal(2000, seed=n), None) for n in range(count)), "cosine")
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    with connect("tosa-fp") as target:
        net = target.deploy(model("y = Abs(x)", {"x": x}), x)
        _, few, many = map(peak, (2, 30, 130))
    assert many - few < 30 * x.nbytes


def test_labels_that_even_the_source_misses_are_a_weak_check(net):
    with pytest.warns(WeakCheckWarning, match="a device that guesses would pass") as caught:
        net.evaluate([(X, RIGHT.argmin(1))])
    assert caught[0].filename == __file__


def test_a_model_without_calibration_is_refused(target):
    with pytest.raises(ConfigError, match=r"cannot evaluate .* pass calibration="):
        deployed(target, calibration=None).evaluate(PAIRS)


def third(sample=X[2], label=Y[2]):
    return [*PAIRS[:2], (sample, label)]


@pytest.mark.parametrize(
    ("data", "words"),
    [
        ([], "holds no samples"),
        (iter(()), "a generator can be read only once"),
        ("images/", "data is of type str; pass an iterable"),
        (None, "data is of type NoneType"),
        (X, "sample 0 is of type ndarray, and data must yield"),
        ([(X[0], X[0], 1)], r"sample 0 has 3 value.* \(\(a, b\), label\)"),
        (third(sample=(X[0], X[0])), "sample 2 has 2 value.* takes 1 input"),
        (third(sample=X[0, :5]), r"'x' of sample 2 has shape \[5\] but the input has \[1, 12\]"),
        (third(sample=X[0].astype(np.uint8)), "'x' of sample 2 is uint8 but the model takes float32"),
        (third(sample=X[0] * np.nan), "sample 2: input 'x' holds NaN"),
        (third(label=CLASSES), "sample 2: its label is 7, and the model has 7 classes"),
        (third(label=-1), "sample 2: its label is -1"),
        (third(label="cat"), "sample 2: its label is 'cat', and top1 takes the index"),
        (third(label=2.5), "sample 2: its label is 2.5"),
        (third(label=True), "sample 2: its label is True"),
        (third(label=np.eye(CLASSES)[1]), r"sample 2: its label has shape \[7\].* pass the argmax"),
        ([(X[:4], Y[:4]), (X[:3], Y[:2])], r"sample 4 \(in item 1 of the data\) has 3 samples but 2 label"),
        ([(X[:4], Y[:4]), (X[:3], [0, 9, 0])], "sample 5: its label is 9"),
    ],
)
def test_bad_data(net, data, words, recorded):
    with pytest.raises(InputError, match=words):
        net.evaluate(data)
    assert [each.outcome for each in recorded] == ["error"]


def test_data_without_end(net, monkeypatch):
    monkeypatch.setattr(reader, "MAX_SAMPLES", 3)
    with pytest.raises(InputError, match="more than 3 samples"):
        net.evaluate(iter(lambda: PAIRS[0], None))


class Shared(Median):
    values = []  # noqa: RUF012

    def __init__(self):
        pass


@pytest.mark.parametrize(
    ("metric", "max_drop", "words"),
    [
        ("top-1", 0.01, "unknown metric 'top-1'; did you mean 'top1'"),
        (5, 0.01, "metric must be"),
        (Median, 0.01, "pass an object of it"),
        (Shared(), 0.01, "could share their state"),
        (SimpleNamespace(update=lambda *_: None, compute=lambda: 1), 0.01, "could share their state"),
        (lambda _, label: math.nan if label == Y[0] else 1, 0.01, "sample 0: metric gave nan"),
        (lambda outputs, _: outputs[0], 0.01, r"gave an array of shape \[1, 7\]; return one number"),
        (lambda *_: None, 0.01, "gave None"),
        ("top1", 1, "write 0.01 for one percentage point"),
        *(("top1", each, "max_drop must be a finite number") for each in (-0.1, math.nan, "1%", True)),
    ],
)
def test_bad_metric_or_limit(net, metric, max_drop, words):
    with pytest.raises((ConfigError, InputError), match=words):
        net.evaluate(PAIRS, metric, max_drop)


def test_a_metric_that_raises_is_told_the_sample(net):
    with pytest.raises(ZeroDivisionError) as caught:
        net.evaluate(third(label=-5), lambda _, label: 1 / (int(label) + 5))
    assert caught.value.__notes__ == ["hilt was scoring the source's outputs for sample 2"]


@pytest.mark.parametrize(("metric", "classes"), [("top1", 1), ("top5", 5)])
def test_a_metric_that_cannot_fail_is_refused(target, metric, classes):
    proto = model("y = MatMul(x, w)", {"x": X[:1]}, w=WEIGHTS[:, :classes])
    with pytest.raises(ConfigError, match=f"{metric} needs scores for more than {classes} class"):
        target.deploy(proto, X[:1], calibration=X).evaluate([(X, None)], metric)


def test_a_drop_of_just_the_limit_passes(net, outputs):
    """73 % to 72 %."""
    tipped = int(np.flatnonzero(outputs.argmax(1) != RIGHT.argmax(1))[0])
    steady = int(np.flatnonzero(outputs.argmax(1) == RIGHT.argmax(1))[0])
    data = [(X[tipped], None), *[(X[steady], None)] * 72, *[(X[steady], RIGHT[steady].argmin())] * 27]
    score = net.evaluate(data)
    assert (score.source, score.device, score.worst[0]) == (0.73, 0.72, 0)
    with pytest.raises(Mismatch, match=r"is 0.01 below the source's \(allowed: 0.0099\)"):
        net.evaluate(data, max_drop=0.0099)
