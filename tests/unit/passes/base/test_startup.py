"""onnx-ir loads without SymPy, and still has all that it needs of it."""

import subprocess
import sys

SCRIPT = """
import sys
from hilt.fixtures import zoo
from hilt.harness import connect
assert "onnx_ir" in sys.modules
case = zoo.build("conv_padded")
with connect("corstone-300") as target:
    target.check(case.model, *case.inputs)
assert not {"sympy", "pydantic", "paramiko"} & set(sys.modules)

import onnx_ir as ir
size = ir.SymbolicDim("max(n, 3)") + 1
assert size.evaluate({"n": 7}) == 8
import sympy
assert sympy.__file__ and ir.SymbolicDim(sympy.Symbol("n") * 2).evaluate({"n": 4}) == 8
"""


def test_a_check_needs_no_sympy_and_symbolic_sizes_still_work():
    subprocess.run([sys.executable, "-P", "-c", SCRIPT], check=True, timeout=120)
