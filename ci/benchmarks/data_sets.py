"""What a data set costs: one inference beside other runtimes, and `evaluate` on more cores or devices."""

import os
import time
from pathlib import Path
from statistics import median

import numpy as np

from hilt.harness import connect

NPUS = {"U55": "corstone-300:model", "U85": "corstone-320:model"}
_RUNS = 9
"""For each repeat."""

_TWO_DEVICES = "".join(f'[devices.{name}]\nplatform = "corstone-300"\nengine = "qemu"\n' for name in "ab")


def _published(name):
    from ai_edge_litert.interpreter import Interpreter

    path = Path(os.environ["HILT_TEST_DATA"], "models", name, "model.tflite")
    return path, Interpreter(str(path)).get_input_details()[0]["shape"]


def _litert(path, resolver):
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    interpreter = Interpreter(
        str(path), num_threads=1, experimental_op_resolver_type=OpResolverType[resolver]
    )
    interpreter.allocate_tensors()
    ports = interpreter.get_input_details()[0]["index"], interpreter.get_output_details()[0]["index"]

    def run(x):
        interpreter.set_tensor(ports[0], x)
        interpreter.invoke()
        return interpreter.get_tensor(ports[1])

    return run


def _micro(path):
    from tflite_micro.python.tflite_micro.runtime import Interpreter

    interpreter = Interpreter.from_file(str(path), arena_size=8 << 20)

    def run(x):
        interpreter.set_input(x, 0)
        interpreter.invoke()
        return interpreter.get_output(0)

    return run


def inferences(name, repeats):
    """By runtime, the median seconds of one. The runtimes take turns, and the first turn does not count."""
    (path, shape), random = _published(name), np.random.default_rng(0)
    inputs = random.integers(-128, 128, (_RUNS, *shape), np.int8)
    with connect(NPUS["U55"]) as u55, connect(NPUS["U85"]) as u85:
        nets = {"U55": u55.deploy(path, inputs[0]), "U85": u85.deploy(path, inputs[0])}
        runtimes = {npu: lambda x, net=net: net.run(x)[0] for npu, net in nets.items()}
        runtimes |= {
            "micro": _micro(path),
            "litert": _litert(path, "BUILTIN_REF"),
            "xnnpack": _litert(path, "AUTO"),
        }
        seconds, outputs = {key: [] for key in runtimes}, {}
        for turn in range(1 + repeats):
            for key, run in runtimes.items():
                outputs[key] = []
                for x in inputs if turn else inputs[:1]:
                    start = time.perf_counter()
                    outputs[key].append(run(x))
                    seconds[key] += [time.perf_counter() - start] * bool(turn)
            for npu in NPUS:
                np.testing.assert_array_equal(outputs[npu], outputs["micro"])
    return {"medians": {key: median(times) for key, times in seconds.items()}}


def evaluations(name, count, repeats, on_devices):
    """Samples a second with one core or device, and with two, in turn. Their scores must be equal."""
    random = np.random.default_rng(0)
    if name.endswith(".onnx"):
        path, samples = (
            Path(os.environ["HILT_TEST_DATA"], "imagenet", name),
            random.random((count + 8, 1, 3, 160, 160), np.float32),
        )
    else:
        path, shape = _published(name)
        samples = random.integers(-128, 128, (count + 8, *shape), np.int8)
    Path("lab.toml").write_text(_TWO_DEVICES)
    targets = ("a", "corstone-300") if on_devices else (NPUS["U55"],) * 2
    rates, scores = ([], []), set()
    for turn in range(repeats):
        for cores, target_name in enumerate(targets, 1):
            # A cache of its own, or the references of the held samples would run only once.
            os.environ.update(HILT_CORES=str(cores), HILT_CACHE_DIR=f"cache-{turn}-{cores}")
            with connect(target_name, lab="lab.toml" if on_devices else None) as target:
                net = target.deploy(path, samples[0], calibration=samples[count:])
                net.run(samples[0])
                start = time.perf_counter()
                scores.add(net.evaluate([(x, None) for x in samples[:count]], "cosine", None))
                rates[cores - 1].append(count / (time.perf_counter() - start))
    assert len(scores) == 1
    return {"rates": list(map(median, rates))}
