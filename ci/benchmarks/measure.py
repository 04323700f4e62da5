"""Which processes each row needs, and in what order. A series is a list of one process's figures each."""

import os
import sys
from statistics import median

from .processes import Failed, call, run_pytest, scratch

TOSA, NPU = "tosa-int", "corstone-300:model"
LARGE_CASE = "mobilenet_v2"
SCALED_MODELS = {
    "layers": [("convolution layers", "convolutions", 100), ("elementwise layers", "elementwise", 200)],
    "size": [("columns of a 1x8x256xN tensor", "wide", 128)],
}
PUBLISHED = {
    "MobileNetV2": ("mobilenet_v2_int8", 8),
    "Visual wake words": ("mlperf_vww_int8", 2),
    "ResNet-8": ("mlperf_ic_int8", 2),
    "Keyword spotting": ("mlperf_kws_int8", 1),
}
"""Each with the speed over TFLite Micro's that it must reach."""

EVALUATIONS = {
    "MobileNetV2 from ONNX, 600 samples, by cores": ("mobilenetv2.onnx", 600, False),
    "Visual wake words, 400 samples, by cores": ("mlperf_vww_int8", 400, False),
    "Keyword spotting, 150 samples, by boards": ("mlperf_kws_int8", 150, True),
}
PROFILED = ("conv_relu", "ds_cnn", LARGE_CASE)
FEW_TESTS = 100
START_UP_TESTS = 5
"""One of each operator in the suite."""


class Bench:
    def __init__(self, peer, repeats, long_repeats):
        self._peer, self._repeats, self._long_repeats = peer, repeats, long_repeats
        self.hilt = _hilt("describe")

    def case(self, target, name):
        _announce(f"{name} on {target}")
        flow = self._peer.lower_and_run if target == TOSA else self._peer.lower_for_u55
        # The large case's memory is sampled from outside, so its processes must hold one run each.
        processes, runs = (self._long_repeats, 1) if name == LARGE_CASE else (1, self._repeats)
        ours, theirs = [], []
        for turn in range(max(self._repeats, processes)):
            if turn < self._repeats:
                ours.append(self._check(target, name))
            if turn < processes:
                theirs.append(flow(name, runs, turn))
        if len({each["fingerprint"] for each in ours + theirs}) > 1:
            raise Failed(f"the tools got different weights or data for {name}; give them the same torch")
        if target == NPU and not set(self.hilt["vela_options"]) <= set(theirs[0]["vela_options"]):
            raise Failed(f"hilt gives Vela {self.hilt['vela_options']}, the peer {theirs[0]['vela_options']}")
        return {"hilt": ours, "peer": theirs}

    def whole_process(self):
        _announce("one test in a whole pytest process")
        ours, theirs = [], []
        for turn in range(self._repeats):
            ours.append(_one_test())
            theirs.append(self._peer.one_op_test(turn))
        return {"hilt": ours, "peer": theirs}

    def beside_release(self, checkout):
        """The other checkout's packages come first on the path. Its first run compiles its sources."""
        _announce(f"that process beside {checkout}")
        with scratch() as folder:
            (folder / "hilt").mkdir()
            for package in ("fixtures", "harness", "passes", "targets"):
                (folder / "hilt" / package).symlink_to(checkout.absolute() / package)
            turns = [(_one_test(), _one_test({"PYTHONPATH": folder})) for _ in range(1 + 3 * self._repeats)]
        return dict(zip(("hilt", "release"), zip(*turns[1:], strict=True), strict=True))

    def inferences(self):
        _announce("one inference, beside other runtimes")
        return {
            title: _on_data("inferences", name, self._repeats)["medians"]
            for title, (name, _) in PUBLISHED.items()
        }

    def evaluations(self):
        rates = {}
        for title, job in EVALUATIONS.items():
            _announce(title)
            turns = [[_on_data("evaluation", *job, units) for units in (1, 2)] for _ in range(self._repeats)]
            if len({each["score"] for turn in turns for each in turn}) > 1:
                raise Failed(f"the scores differ: {title}")
            rates[title] = [median(each["rate"] for each in side) for side in zip(*turns, strict=True)]
        return rates

    def profile(self, name):
        _announce(f"where the time of {name} goes")
        arguments = TOSA, name, self.hilt["floors_db"][name], False, True
        return [_hilt("check_case", *arguments)["parts"] for _ in range(self._repeats)]

    def warm_cache(self):
        _announce("the cache, empty and warm")
        empty, warm = [], []
        for _ in range(self._repeats):
            with scratch() as cache:
                empty.append(self._check(NPU, LARGE_CASE, variables={"HILT_CACHE_DIR": cache}))
                warm.append(self._check(NPU, LARGE_CASE, True, variables={"HILT_CACHE_DIR": cache}))
        return {"empty": empty, "warm": warm}

    def second_inference(self):
        _announce("a second inference")
        times = _hilt("later_inferences", LARGE_CASE, self._repeats, variables={"HILT_NO_CACHE": "1"})
        return {side: [{"seconds": times[side]}] for side in ("model", "reference")}

    def scaled_model(self, target, label, kind, size):
        _announce(f"{label} on {target}")
        small = [_hilt("check_scaled", target, kind, size) for _ in range(self._repeats)]
        large = [_hilt("check_scaled", target, kind, 10 * size) for _ in range(self._long_repeats)]
        return {"label": label, "target": target, "size": size, "small": small, "large": large}

    def scaled_suite(self, target):
        _announce(f"many tests on {target}")

        def suite(tests):
            options = (f"--target={target}", "--hilt-report=report")
            variables = {"BENCHMARK_TESTS": str(START_UP_TESTS + tests)}
            return run_pytest(sys.executable, "many_ops", *options, variables=variables, sample=True)

        return {
            "label": "tests",
            "target": target,
            "size": FEW_TESTS,
            "start_up": [suite(0) for _ in range(self._repeats)],
            "small": [suite(FEW_TESTS) for _ in range(self._repeats)],
            "large": [suite(10 * FEW_TESTS) for _ in range(self._long_repeats)],
        }

    def _check(self, target, name, keep_cache=False, variables=None):
        return _hilt(
            "check_case", target, name, self.hilt["floors_db"][name], keep_cache, variables=variables
        )


def _hilt(function, *arguments, variables=None):
    return call(sys.executable, f"hilt_side.{function}", *arguments, variables=variables)


def _on_data(function, *arguments):
    if not os.environ.get("HILT_TEST_DATA"):
        raise Failed("these rows need published models; set HILT_TEST_DATA, or leave them out of --rows")
    return call(sys.executable, f"data_sets.{function}", *arguments)


def _one_test(variables=None):
    return run_pytest(sys.executable, "hilt_conv", "--target=corstone-300", variables=variables)


def _announce(subject):
    print(f"Measuring {subject}", file=sys.stderr, flush=True)
