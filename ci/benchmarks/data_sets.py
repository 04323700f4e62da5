"""What a data set costs: one inference beside other runtimes, and `evaluate` on more cores or devices."""

import os
import time
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path
from statistics import median

import numpy as np

from hilt.harness import connect

NPUS = {"U55": "corstone-300:model", "U85": "corstone-320:model"}
_RUNS = 9
"""For each repeat."""

_BYTES_PER_S = 11_520
"""Of a UART at 115,200 baud."""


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


@contextmanager
def _boards(count):
    """Stand-ins whose ports take as long as a real wire. Yields their lab file."""
    from stand_ins.board import BoardStandIn, Port, write_lab

    read, write = Port.read, Port.write

    def on_the_wire(data):
        time.sleep(len(data or b"") / _BYTES_PER_S)
        return data

    Port.read, Port.write = lambda port: on_the_wire(read(port)), lambda port, x: write(port, on_the_wire(x))
    with ExitStack() as stack:
        boards = [
            stack.enter_context(BoardStandIn(Path(name).absolute(), name=name)) for name in "ab"[:count]
        ]
        yield write_lab(Path("lab.toml"), {board.name: board.keys() for board in boards})


def evaluation(name, count, on_boards, units):
    """Samples a second with so many cores, or boards, and the score."""
    random = np.random.default_rng(0)
    if name.endswith(".onnx"):
        path = Path(os.environ["HILT_TEST_DATA"], "imagenet", name)
        samples = random.random((count + 8, 1, 3, 160, 160), np.float32)
    else:
        path, shape = _published(name)
        samples = random.integers(-128, 128, (count + 8, *shape), np.int8)
    if not on_boards:
        for thread in Path("/proc/self/task").iterdir():
            os.sched_setaffinity(int(thread.name), sorted(os.sched_getaffinity(int(thread.name)))[:units])
    with (
        _boards(units) if on_boards else nullcontext() as lab,
        connect("corstone-300:board" if on_boards else NPUS["U55"], lab=lab) as target,
    ):
        net = target.deploy(path, samples[0], calibration=samples[count:])
        net.run(samples[0])
        if on_boards:  # until each has booted, and holds the weights
            net.evaluate([(x, None) for x in samples[count:]] * 2, "cosine", None)
        start = time.perf_counter()
        score = net.evaluate([(x, None) for x in samples[:count]], "cosine", None)
        return {"rate": count / (time.perf_counter() - start), "score": str(score)}
