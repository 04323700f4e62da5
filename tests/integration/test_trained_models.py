"""Two of timm's classifiers with default settings, calibrated on 64 images and judged on 200 others."""

from itertools import islice

import numpy as np
import pytest
from PIL import Image

from hilt.harness import connect

MEAN, STD = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])


def labelled(folder):
    for path in sorted(folder.glob("*.jpg")):
        with Image.open(path) as image:
            pixels = np.asarray(image.convert("RGB"), np.float32)
        yield ((pixels / 255 - MEAN) / STD).transpose(2, 0, 1)[None], int(path.stem)


@pytest.fixture
def deploy(test_data):
    folder = test_data / "imagenet"

    def deploy(name, **options):
        calibration = (image for image, _ in labelled(folder / "calibration"))
        example = np.zeros((1, 3, 160, 160), np.float32)
        net = target.deploy(folder / f"{name}.onnx", example, calibration=calibration, **options)
        return net, lambda: labelled(folder / "validation")

    with connect("corstone-300:model") as target:
        yield deploy


@pytest.mark.parametrize(
    ("name", "activations", "least_db"),
    [("mobilenetv2", "int8", 22), ("mobilenetv2", "int16", 27), ("mobilenetv3_small", "int16", 19)],
)
def test_accuracy(deploy, name, activations, least_db):
    net, images = deploy(name, activations=activations)
    score = net.evaluate(images(), max_drop=None)
    print(score, net.metrics)
    assert (score.samples, score.sqnr_db >= least_db, score.agreement >= 0.9) == (200, True, True), score


def test_mobilenetv2_passes_the_default_check(deploy):
    net, images = deploy("mobilenetv2")
    assert min(net.check(image).sqnr_db for image, _ in islice(images(), 12)) >= 20
