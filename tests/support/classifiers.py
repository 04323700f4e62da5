"""A small classifier with labelled data, and its scores from ONNX Runtime."""

import numpy as np

from support.graphs import model, normal, run

FEATURES, CLASSES = 12, 7
WEIGHTS = normal(FEATURES, CLASSES)
CALIBRATION = normal(64, FEATURES, seed=9) * 1.2


def classifier(batch=1, body="y = MatMul(x, w)"):
    return model(body, {"x": normal(batch, FEATURES)}, w=WEIGHTS)


def scores_of(samples):
    proto = classifier(len(samples))
    return run(proto, [samples])[0]


def labelled(count=40):
    """The float model gets about half of them right."""
    samples = normal(count, FEATURES, seed=1)
    return samples, (scores_of(samples) + 3 * normal(count, CLASSES)).argmax(1)


def deployed(target, batch=1, calibration=CALIBRATION, **options):
    return target.deploy(classifier(batch), normal(batch, FEATURES), calibration=calibration, **options)


def top_k(scores, labels, k=1):
    best = np.argsort(-scores, axis=1, kind="stable")[:, :k]
    return float((best == np.reshape(labels, (-1, 1))).any(axis=1).mean())
