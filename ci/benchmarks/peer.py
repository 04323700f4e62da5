"""The peer's figures: measured now, or read from an earlier run."""

import json
import sys

from hilt.passes.base.atomic import write_atomically

from .processes import Failed, call, run, run_pytest, scratch
from .vela_summary import cycles_in

FORMAT = 1


class Peer:
    def __init__(self, python, reuse_from=None, save_to=None):
        self._python, self._save_to = python, save_to
        self._results = {}
        if reuse_from:
            saved = json.loads(reuse_from.read_text())
            if saved.get("format") != FORMAT:
                raise Failed(f"{reuse_from} is not of format {FORMAT}; write it again with --save-peer")
            self._results = saved["results"]

    def versions(self):
        packages = ("executorch", "torch", "ethos-u-vela", "tosa-tools")
        return self._recall("versions", call, "child.versions", *packages)["versions"]

    def lower_and_run(self, case, repeats, turn):
        return self._recall(f"tosa {case} {turn}", call, "peer_side.lower_and_run", case, repeats)

    def lower_for_u55(self, case, repeats, turn):
        return self._recall(f"u55 {case} {turn}", _lower_for_u55, case, repeats)

    def one_op_test(self, turn):
        return self._recall(f"pytest {turn}", run_pytest, "peer_conv")

    def _recall(self, key, measure, *arguments):
        if key in self._results:
            return self._results[key]
        if not self._python.exists():
            raise Failed(f"{self._python} does not exist; run ci/benchmark, or set HILT_PEER_VENV")
        self._results[key] = measure(self._python, *arguments)
        if self._save_to:
            write_atomically(self._save_to, json.dumps({"format": FORMAT, "results": self._results}).encode())
        return self._results[key]


def _lower_for_u55(python, case, repeats):
    """The peer pins an older Vela, so its TOSA also goes through hilt's."""
    with scratch() as folder:
        figures = call(python, "peer_side.lower_for_u55", case, repeats, str(folder / "peer.tosa"))
        run([sys.executable, "-P", "-m", "ethosu.vela", *figures["vela_options"], "peer.tosa"], folder)
        return figures | {"cycles_with_our_vela": cycles_in(folder)}
