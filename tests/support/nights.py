"""Ten nightly runs on a board's stand-in, with something else going on in most of them."""

from stand_ins.board import BoardStandIn
from support.report_page import run_suite

SUITE = """
import pathlib
import numpy as np, onnx
from onnx.reference import ReferenceEvaluator
from support.small_models import conv, sample

NIGHT = int(pathlib.Path("night").read_text())

def test_weights(hilt):
    model, expected = conv(), ReferenceEvaluator(conv()).run(None, {"x": sample()})
    if 3 <= NIGHT < 7:
        weight = model.graph.initializer[0]
        weight.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(weight)[::-1], weight.name))
    hilt.check(model, sample(), expected=expected)

def test_flags(hilt):
    hilt.check(conv(), sample(), compiler_flags=["--memory-mode=Sram_Only"] * (NIGHT >= 5))

def test_data(hilt):
    hilt.check(conv(), sample(), calibration=[sample() * (3 if NIGHT == 10 else 1)])

def test_steady(hilt):
    pathlib.Path("glitches").write_text({6: "fault", 8: "fault work fault"}.get(NIGHT, ""))
    try:
        hilt.check(conv(), sample(1))
    finally:
        pathlib.Path("glitches").write_text("")
"""
FAILING = (3, 4, 5, 6, 8)


def play_nights(folder):
    """By night, what pytest printed. Each report is in the folder `night-N`."""
    (folder / "test_it.py").write_text(SUITE)
    (glitches := folder / "glitches").touch()

    def glitch():
        """The file says how the next jobs go. After each fault comes a health check."""
        board.machine.npu_behaviour, *later = glitches.read_text().split() or ["work"]
        glitches.write_text(" ".join(later))

    with BoardStandIn(folder / "board") as board:
        board.machine.on_job, printed = glitch, {}
        usual = [
            f"--hilt-lab={board.write_lab(retries=1)}",
            "--target=mps3-a",
            "--hilt-history=past/history.db",
        ]
        for night in range(1, 11):
            (folder / "night").write_text(str(night))
            own = [f"--hilt-report=night-{night}", f"--hilt-label=n{night}", f"--junitxml=junit-{night}.xml"]
            printed[night] = run_suite(
                folder, *usual, *own, "--hilt-report-bundles", status=int(night in FAILING)
            )
    return printed
