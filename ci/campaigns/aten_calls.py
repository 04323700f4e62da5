"""ATen calls with arguments that PyTorch's own operator samples lack."""

from itertools import product

import torch
from torch.nn import functional as F

from support.torch_models import randn

from .aten_sweep import Sample

aten = torch.ops.aten
SAMPLES = []

X, Y, LINE = randn(2, 3, 5, 7), randn(2, 3, 5, 7, seed=1), randn(2, 3, 11)
VOLUME, MATRIX, SQUARE = randn(1, 2, 4, 5, 7), randn(5, 7), randn(2, 3, 3)
WHOLE = (X * 4).round()
N, SMALL = (X * 40).int(), (Y.abs() * 2).int()
ROWS = torch.tensor([4, 0, 2, 2, 1, 3])


def add(op, *args, **kwargs):
    SAMPLES.append(Sample(getattr(op, "__name__", str(op)), op, args, kwargs))


def flash_attention(*args, **kwargs):
    return aten._scaled_dot_product_flash_attention_for_cpu(*args, **kwargs)[0]


for _dtype in (torch.int8, torch.uint8, torch.int16, torch.int32, torch.int64):
    _n, _small = N.to(_dtype), SMALL.to(_dtype)
    for _amount in (0, 3):
        for _op in (aten.__lshift__, aten.__rshift__, aten.bitwise_left_shift, aten.bitwise_right_shift):
            add(getattr(_op, "Scalar", None) or _op.Tensor_Scalar, _n, _amount)
    add(aten.bitwise_right_shift.Tensor, _n, _small)
    for _divisor in (5, -3, _small + 1) if _dtype.is_signed else (5, _small + 1):
        for _mode in ("floor", "trunc"):
            add(torch.div, _n, _divisor, rounding_mode=_mode)
        for _op in (torch.floor_divide, torch.remainder, torch.fmod):
            add(_op, _n, _divisor)
    add(torch.cumsum, _n, 3)
    add(torch.cumsum, _n, 3, dtype=_dtype)
    add(torch.pow, _small, 3)
    add(torch.lt, _n, 100.5)
    add(torch.eq, _n, 300)
    add(torch.add, _n, _small, alpha=3)
    add(torch.clamp, _n, -3, 70)
    add(torch.sum, _n, 1, dtype=_dtype)
    add(torch.trunc, _n)
for _op in (aten.bitwise_and, aten.bitwise_or, aten.bitwise_xor):
    add(_op.Scalar, N, 21)
    add(_op.Scalar_Tensor, -21, N)
add(aten.bitwise_left_shift.Scalar_Tensor, -5, SMALL)
add(aten.bitwise_right_shift.Scalar_Tensor, -77, SMALL)
for _mode in ("floor", "trunc"):
    add(torch.div, N * 100_003 + 1, 7, rounding_mode=_mode)
    for _x, _y in ((WHOLE * 41, 41), (WHOLE, 0.1), (N, 2.5)):
        add(aten.div.Scalar_mode, _x, _y, rounding_mode=_mode)
for _op, _y in product((aten.fmod.Scalar, aten.remainder.Scalar, torch.floor_divide), (0.1, -3, 41.0)):
    add(_op, WHOLE * 41, _y)
add(aten.remainder.Scalar, X * 1e10, 3)
for _x in (X, SMALL + 1):
    add(aten.remainder.Scalar_Tensor, -7, _x)

for _alpha, _scale, _inner in ((1.0, 1.0, 3.0), (0.5, 2.0, -0.5), (-1.0, 0.3, 1.0)):
    add(aten.elu.default, X, _alpha, _scale, _inner)
for _beta, _threshold in ((2.0, 1.0), (-2.0, 20.0), (0.1, 0.0), (1.0, 30.0)):
    add(aten.softplus.default, X * 20, _beta, _threshold)
add(aten.celu.default, X, -2.0)
add(aten.leaky_relu.default, X, -3.0)
add(aten.hardtanh_backward.default, Y, WHOLE, -1, 2)
add(aten._prelu_kernel.default, X, randn(1, 3, 1, 1))
add(aten.clamp_max.default, N, 2.5)
add(aten.clamp.default, X, 1, -1)
add(aten.logit.default, X, 0.7)
add(aten.logit.default, X, 0.2)
for _decimals in (-1, 0, 1):
    add(aten.round.decimals, WHOLE * 2.5, decimals=_decimals)
for _op in (aten.special_erf, aten.special_erfc, aten.special_expm1, aten.special_sinc, aten.conj):
    add(_op.default, WHOLE / 4)
for _op in (aten.greater, aten.greater_equal, aten.less, aten.less_equal, aten.multiply):
    add(_op.Tensor, WHOLE, SMALL)
for _op in (aten.divide, aten.true_divide, aten.multiply):
    add(_op.Scalar, N, 2.5)
add(aten.subtract.Scalar, X, 2, 3)
add(aten.subtract.Tensor, X, Y, alpha=3)
add(aten.xlogy.Scalar_Other, WHOLE, 2.0)
add(aten.xlogy.Scalar_Self, 0.0, WHOLE.abs())
add(aten.where.Scalar, X > 0, 2, -1.5)
add(aten.fill.Tensor, N, torch.tensor(2.7))
add(aten.type_as.default, X * 3, N)
add(aten.lerp.Scalar, X, Y, -1.5)
add(aten.addcdiv.default, X, Y, WHOLE + 0.5, value=-2)
add(aten.isclose.default, X, Y, 0.5, 0.3, True)
add(aten.allclose.default, X, X + 0.1, 0.0, 0.2)
add(aten.equal.default, X, X)
add(aten.native_dropout.default, X, 0.3, False)
add(aten._softmax.default, X, 1, False)
add(aten._log_softmax.default, X, -2, False)
add(aten.special_softmax.default, N, 1, torch.float32)
add(aten.special_log_softmax.default, N, 2, dtype=torch.float32)
add(aten.logcumsumexp.default, X * 60, 2)
add(aten.cumsum.default, X * 3, 1, dtype=torch.int32)
add(aten.sum.dim_IntList, X * 3, [1], dtype=torch.int32)
add(aten.mean.dim, N, [1], dtype=torch.float32)
add(aten.prod.dim_int, SMALL, 1, dtype=torch.float32)
for _op, _axes in product((aten.any.dims, aten.all.dims), ([], [0, 2], None)):
    add(_op, WHOLE, _axes, True)
for _order in (0, 3, -1, float("inf"), -float("inf")):
    add(aten.linalg_vector_norm.default, X, _order, None, True)
for _descending in (False, True):
    add(aten.sort.default, X, 1, _descending)
    add(aten.topk.default, X, 2, 2, _descending)
add(aten.roll.default, X, [9, -8], [2, -1])
add(aten.roll.default, X, [-300])
add(aten.diagonal.default, X, -2, 3, 1)
add(aten.unfold.default, X, -2, 2, 3)
add(lambda x: x.mT.as_strided((3, 4), (2, 5), 1), MATRIX)
add(lambda x: x[1:].as_strided((3, 4), (2, 5)), MATRIX)
add(aten.slice_scatter.default, MATRIX, randn(5, 3), 1, -6, None, 2)
add(aten.index_put.default, MATRIX, [ROWS - 5], randn(6, 7), True)
add(aten.index_put.default, X, [None, ROWS[1:3], None, ROWS[:2]], randn(2, 2, 5), False)
add(aten.index.Tensor, X, [None, ROWS[1:3], None, ROWS[:2, None] - 7])
add(aten.scatter.value, MATRIX, 1, ROWS[None, :3], 2)
for _reduction, _own in product(("sum", "prod", "mean", "amax", "amin"), (True, False)):
    add(aten.scatter_reduce.two, MATRIX, 0, ROWS[:, None], randn(6, 1), _reduction, include_self=_own)
add(aten.repeat_interleave.self_int, X, 2, -2)
add(aten.repeat_interleave.self_int, MATRIX, 3)
add(aten.concat.default, [X, N], -2)
add(aten.concatenate.default, [X, Y], 1)
add(aten.contiguous.default, X, memory_format=torch.channels_last)
add(lambda x: torch.view_as_real_copy(torch.view_as_complex_copy(x) * (1 + 2j)), randn(3, 2))
add(aten.det.default, SQUARE)
add(aten._linalg_det.default, SQUARE)
for _op, _periodic in product(
    (torch.hann_window, torch.hamming_window, torch.blackman_window), (True, False)
):
    add(_op, 9, _periodic)
for _op in (torch.hann_window, torch.hamming_window, torch.blackman_window):
    add(_op, 9)
add(torch.hamming_window, 9, True, 0.6, 0.3)
add(torch.arange, 0.1, -7.9, -4.0, dtype=torch.int64)
add(torch.linspace, -3, 50, 9, dtype=torch.int32)

for _low, _high, _zero in ((-128, 127, 3), (0, 255, 100), (0, 127, 5), (-8, 7, 0)):
    add(aten.fake_quantize_per_tensor_affine.default, X * 9, 0.125, _zero, _low, _high)
    _scale, _zeros = torch.tensor([0.125, 0.25, 0.5]), torch.full((3,), _zero, dtype=torch.int32)
    add(aten.fake_quantize_per_tensor_affine.tensor_qparams, X * 9, _scale[0], _zeros[0], _low, _high)
    add(aten.fake_quantize_per_channel_affine.default, X * 9, _scale, _zeros, 1, _low, _high)

for _axes, _x in enumerate((LINE, X, VOLUME), 1):
    for _op in (f"reflection_pad{_axes}d", f"replication_pad{_axes}d"):
        for _amounts in ([1, 2], [2, -1], [-2, 3]):
            add(getattr(aten, _op).default, _x, _amounts * _axes)
    for _padding, _ceil, _counts, _divisor in product((0, 1), (False, True), (False, True), (None, 5)):
        if _axes > 1 or not _divisor:
            _rest = [_divisor] if _axes > 1 else []
            add(getattr(F, f"avg_pool{_axes}d"), _x, 3, 2 + _padding, _padding, _ceil, _counts, *_rest)
    for _padding, _dilation in product((0, 1), (1, 2)):
        add(getattr(F, f"max_pool{_axes}d"), _x, 2, 3, _padding, _dilation, True)
    for _size, _scale in ((9, None), (3, None), (9, 1.3), (3, 0.7)):
        _sizes, _scales = [_size] * _axes, [_scale] * _axes
        add(getattr(aten, f"upsample_nearest{_axes}d").default, _x, _sizes, *_scales)
        for _align in (False, True):
            for _op in {1: ["linear1d"], 2: ["bilinear2d", "bicubic2d"], 3: ["trilinear3d"]}[_axes]:
                add(getattr(aten, f"upsample_{_op}").default, _x, _sizes, _align, *_scales)
    for _factor, _mode in product((1.1, 1.7, 0.6), ("nearest", "nearest-exact", "area")):
        add(F.interpolate, _x, scale_factor=_factor, mode=_mode)
for _mode, _factor, _align, _smooth in product(
    ("bilinear", "bicubic"), (0.5, 1.1, 1.7), *[(False, True)] * 2
):
    add(F.interpolate, X, scale_factor=_factor, mode=_mode, align_corners=_align, antialias=_smooth)
add(aten.convolution.default, X, randn(3, 2, 2, 3), randn(6), [2, 3], [1, 0], [2, 1], True, [1, 2], 3)
add(aten.col2im.default, randn(1, 8, 6), [4, 5], [2, 2], [1, 2], [0, 0], [1, 2])
add(aten.im2col.default, X, [2, 3], [2, 1], [1, 2], [2, 3])
for _mode, _border, _align in product(range(3), range(3), (False, True)):
    add(aten.grid_sampler_2d.default, X, randn(2, 4, 3, 2), _mode, _border, _align)

for _mode, _last in product(range(3), (False, True)):
    for _op in (aten.embedding_bag, aten._embedding_bag, aten._embedding_bag_forward_only):
        add(_op.default, MATRIX, ROWS, torch.tensor([0, 2, 6]), False, _mode, False, None, _last)
for _reduction in range(3):
    add(aten.nll_loss_forward.default, randn(6, 5), ROWS, randn(5).abs(), _reduction, 2)
    add(aten.cross_entropy_loss.default, randn(6, 5), ROWS, randn(5).abs(), _reduction, 2, 0.2)
    add(aten.mse_loss.default, X, Y, _reduction)
for _causal, _scale in product((False, True), (None, 0.7)):
    add(flash_attention, X[:, :, :4], Y, Y, 0.0, _causal, scale=_scale)
add(flash_attention, X, Y, Y, attn_mask=randn(5, 5))
add(aten._unique.default, WHOLE, True, True)
add(aten._grouped_mm.default, randn(2, 4, 8), randn(2, 8, 4))
for (_op, _gates), _biased, _layers, _both, _first in product(
    ((aten.gru, 3), (aten.lstm, 4)), (False, True), (1, 2), (1, 2), (False, True)
):
    _weights = [
        randn(*shape, seed=4 * layer + direction + index) / 2
        for layer, direction in product(range(_layers), range(_both))
        for index, shape in enumerate(
            [(4 * _gates, 4 * _both if layer else 11), (4 * _gates, 4), *[(4 * _gates,)] * 2 * _biased]
        )
    ]
    _state = randn(_layers * _both, 2 if _first else 3, 4)
    _states = _state if _op is aten.gru else [_state, _state * 2]
    add(_op.input, LINE, _states, _weights, _biased, _layers, 0.0, False, _both == 2, _first)
