"""Writes a folder that checks the zoo on a machine that has PyTorch and NumPy, and nothing of hilt's."""

import shutil
import sys
from pathlib import Path

import numpy as np

from hilt.fixtures import zoo
from hilt.passes.base.capabilities import Capabilities
from hilt.targets.lab.remote import agent
from hilt.targets.platforms.gpu.cuda_program import describe
from support.lowering import prepare


def write(folder, names=(*zoo.NETWORKS, *zoo.SINGLE_OPS)):
    shutil.copytree(Path(agent.__file__).parent, folder / "agent", dirs_exist_ok=True)
    shutil.copy(Path(__file__).with_name("cuda_bundle_main.py"), folder / "__main__.py")
    for name in names:
        case = zoo.build(name)
        job = prepare(case.model, case.inputs, None, Capabilities("gpu:cuda", "fp", format="onnx"))
        (folder / f"{name}.program").write_bytes(describe(job.segment.data))
        np.savez(folder / f"{name}.inputs.npz", *job.device_inputs())
        np.savez(folder / f"{name}.expected.npz", *job.lowering.run_source(job.segment.outputs))


if __name__ == "__main__":
    write(Path(sys.argv[1]))
