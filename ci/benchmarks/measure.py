"""Which processes each row needs, and in what order. A series is a list of one process's figures each."""

import sys

from .processes import Failed, call, run_pytest, scratch

TOSA, NPU = "tosa-int", "corstone-300:model"
LARGE_CASE = "mobilenet_v2"
SCALED_MODELS = {
    "layers": [("convolution layers", "convolutions", 100), ("elementwise layers", "elementwise", 200)],
    "size": [("columns of a 1x8x256xN tensor", "wide", 128)],
}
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
            ours.append(run_pytest(sys.executable, "hilt_conv", "--target=corstone-300"))
            theirs.append(self._peer.one_op_test(turn))
        return {"hilt": ours, "peer": theirs}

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


def _announce(subject):
    print(f"Measuring {subject}", file=sys.stderr, flush=True)
