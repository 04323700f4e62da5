"""One convolution through ExecuTorch's own test pipeline for the U55, which without an FVP runs nothing."""

import numpy as np
import torch
from executorch.backends.arm.test.tester.test_pipeline import EthosU55PipelineINT


def test_conv():
    random = np.random.default_rng(0)
    weights, x = (random.standard_normal(shape, np.float32) for shape in [(16, 8, 3, 3), (1, 8, 32, 32)])
    model = torch.nn.Conv2d(8, 16, 3, padding=1, bias=False)
    model.load_state_dict({"weight": torch.from_numpy(weights)})
    inputs = (torch.from_numpy(x),)
    EthosU55PipelineINT(model.eval(), inputs, "torch.ops.aten.conv2d.default", [], run_on_fvp=False).run()
