"""The measurements of ExecuTorch. Each runs in a process of its own, in the peer's environment."""

import shutil
from pathlib import Path
from unittest import mock

import torch
from executorch.backends.arm import arm_vela, quantizer
from executorch.backends.arm.ethosu import EthosUCompileSpec, EthosUPartitioner
from executorch.backends.arm.tosa.compile_spec import TosaCompileSpec
from executorch.backends.arm.tosa.partitioner import TOSAPartitioner
from executorch.exir import EdgeCompileConfig, to_edge_transform_and_lower
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

from support import torch_cases

from .child import timed
from .torch_models import fingerprint, warm_up_case
from .vela_summary import cycles_in


def lower_and_run(name, repeats):
    from executorch.backends.arm.test.runner_utils import TosaReferenceModelDispatch

    def flow(case):
        spec = TosaCompileSpec("TOSA-1.0+INT")
        program = _lower(case, quantizer.TOSAQuantizer(spec), TOSAPartitioner(spec))
        with TosaReferenceModelDispatch():
            return program.module()(*case.inputs)

    case, actual, figures = _measure(flow, name, repeats)
    with torch.no_grad():
        expected = case.model(*case.inputs).double()
    return figures | {"sqnr_db": 20 * float(torch.log10(expected.norm() / (expected - actual).norm()))}


def lower_for_u55(name, repeats, tosa_copy):
    compilations, vela = [], arm_vela.vela.main

    # The peer deletes Vela's files. Its option to keep them also writes debug dumps, which takes time.
    def noting_vela(arguments):
        vela(arguments)
        tosa = Path(arguments[-1])
        options = [each for each in arguments[:-1] if not each.startswith("--output-dir")]
        compilations.append({"cycles": cycles_in(tosa.parent), "vela_options": options})
        shutil.copy(tosa, tosa_copy)

    def flow(case):
        compilations.clear()
        spec = EthosUCompileSpec("ethos-u55-128")
        return _lower(case, quantizer.EthosUQuantizer(spec), EthosUPartitioner(spec))

    with mock.patch.object(arm_vela.vela, "main", noting_vela):
        _, program, figures = _measure(flow, name, repeats)
    calls = [node.target.__name__ for node in program.graph.nodes if node.op == "call_function"]
    on_cpu = [each for each in calls if not any(part in each for part in ("delegate", "getitem", "quantize"))]
    if on_cpu or len(compilations) != 1:
        raise RuntimeError(f"no comparable cycles: {len(compilations)} NPU programs, {on_cpu} on the CPU")
    return figures | compilations[0]


def _lower(case, annotator, partitioner):
    annotator.set_global(quantizer.get_symmetric_quantization_config())
    # The peer's passes cannot trace through the node that checks guards.
    model = prepare_pt2e(torch.export.export(case.model, case.inputs).module(check_guards=False), annotator)
    for sample in case.calibration:
        model(*sample)
    return to_edge_transform_and_lower(
        torch.export.export(convert_pt2e(model), case.inputs),
        partitioner=[partitioner],
        compile_config=EdgeCompileConfig(_check_ir_validity=False),
    ).exported_program()


def _measure(flow, name, repeats):
    """The case, its last result, and the figures of the first run with the times of all."""
    flow(warm_up_case())
    case = torch_cases.build(name)
    identity = fingerprint(case)
    result, figures = timed(flow, case)
    for _ in range(repeats - 1):
        case = torch_cases.build(name)
        result, again = timed(flow, case)
        figures["seconds"] += again["seconds"]
    return case, result, figures | {"fingerprint": identity}
