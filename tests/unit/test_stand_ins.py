"""A stand-in that took its addresses from hilt would agree with hilt's mistakes."""

import ast

import pytest

from support.checkout import ROOT

STAND_INS = "board board_card corstone_maps fvp npu other_board/__init__ semihosting_host unicorn_machine"
ALLOWED = {"hilt.targets.ethosu.model", "hilt.targets.ethosu.npu", "hilt.targets.ethosu.payload"}
"""The NPU's arithmetic, its name, and the error of a wrong stream."""


@pytest.mark.parametrize("name", STAND_INS.split())
def test_it_imports_no_address_or_register_from_hilt(name):
    nodes = list(ast.walk(ast.parse((ROOT / "tests" / "stand_ins" / f"{name}.py").read_text())))
    modules = {node.module for node in nodes if isinstance(node, ast.ImportFrom)}
    modules |= {alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names}
    assert {module for module in modules if module.startswith("hilt")} <= ALLOWED
