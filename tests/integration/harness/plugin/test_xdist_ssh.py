"""pytest-xdist's workers behind a real SSH server, in a folder without the lab file or the ini file."""

import sys

from hilt.passes.base.cache.settings import cache_folder
from stand_ins.board import BoardStandIn
from stand_ins.sshd import sshd

TESTS = """
import os, numpy as np, onnx.parser

def test_it(hilt):
    assert "SSH_CONNECTION" in os.environ and not os.path.exists("lab.toml")
    model = onnx.parser.parse_model(
        '<ir_version: 9, opset_import: ["" : 17]> g (float[3,5] x) => (float[3,5] y) { y = Tanh(x) }'
    )
    assert hilt.check(model, np.linspace(-2, 2, 15, dtype=np.float32).reshape(3, 5)).device == "mps3-a"
"""


def test_the_lab_goes_out_and_results_come_home(pytester, tmp_path):
    there = tmp_path / "there"
    for folder in (there, pytester.path):
        folder.mkdir(exist_ok=True)
        (folder / "test_remote.py").write_text(TESTS)
    pytester.makeini("[pytest]\nhilt_target = corstone-300")
    with sshd(tmp_path / "sshd") as server, BoardStandIn(tmp_path / "board") as board:
        board.write_lab().rename(pytester.path / "lab.toml")
        board.hang()  # so that there is a log
        worker = f"ssh={server.alias}//ssh_config={server.config}//python={sys.executable}//chdir={there}"
        worker += f"//env:HILT_CACHE_DIR={cache_folder()}"  # saves a build
        result = pytester.runpytest_subprocess("-d", f"--tx={worker}", "-rA", timeout=300)
    result.assert_outcomes(passed=1)
    result.stdout.fnmatch_lines(
        [
            "*Captured log of mps3-a call*",
            "hilt: RESET through the MCC",
            "corstone-300:board (mps3-a: *)",
            "  1 check passed",
        ]
    )
