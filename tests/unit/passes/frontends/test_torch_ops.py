"""Every direct mapping, on ONNX Runtime against eager PyTorch. A case has many results, to export once."""

import functools
import importlib
import types

import pytest

torch = pytest.importorskip("torch")

from torch import nn  # noqa: E402
from torch.nn import functional as F  # noqa: E402

from hilt.passes.frontends.pytorch import builder  # noqa: E402
from hilt.passes.frontends.pytorch.builder import MAPPINGS  # noqa: E402
from support.torch_models import Function, assert_imports, assert_records, randn  # noqa: E402

importlib.import_module("hilt.passes.frontends.pytorch.importer")  # which fills the table
importlib.import_module("torch.ao.quantization.fx._decomposed")

aten, pt2e = torch.ops.aten, torch.ops.quantized_decomposed
X, Y = randn(2, 4, 7, 9), randn(2, 4, 7, 9, seed=1)
N = (randn(2, 4, 7, 9, seed=2) * 3).long()
VOLUME = randn(2, 4, 5, 7, 9)
W1, W2, W3, C = randn(6, 2, 3), randn(6, 2, 3, 4), randn(6, 2, 2, 3, 4), randn(6)
T1, T2, T3 = randn(4, 3, 2), randn(4, 3, 2, 5), randn(4, 3, 2, 3, 5)
GAIN, SHIFT, SPREAD = randn(4), randn(4, seed=1), randn(4, seed=2).abs() + 0.5
M, ROW = randn(5, 9), randn(9)
MASK = (randn(7, 5) > 0).index_fill(0, torch.tensor([2]), False)

PICKS, STARTS = torch.tensor([3, 0, 1], dtype=torch.int32), torch.tensor([0, 4, 4])
ZEROS, ZEROS_IN_FLOAT = torch.tensor([0, 1, 2, 1], dtype=torch.int32), torch.zeros(4)
EYE, OFF, ON = torch.eye(7), torch.tensor([0]), torch.tensor([1])
ZERO_IN_INT32 = torch.tensor([3], dtype=torch.int32)
STEP, ZERO, LEAST, MOST = torch.tensor([0.02]), torch.tensor([3.0]), torch.tensor(-9), torch.tensor(9)

try:
    torch.cholesky(EYE)
    CHOLESKYS, REMOVED = (torch.cholesky, torch.linalg.cholesky), set()
except RuntimeError:  # as in PyTorch 2.16
    CHOLESKYS, REMOVED = (torch.linalg.cholesky,), {"cholesky"}

CASES = {
    "unary": lambda x, y, n, v: [
        *(
            f(x)
            for f in (
                torch.abs,
                torch.neg,
                torch.sign,
                torch.exp,
                torch.erf,
                torch.sin,
                torch.cos,
                torch.tanh,
            )
        ),
        *(
            f(x)
            for f in (torch.floor, torch.ceil, torch.round, torch.square, torch.reciprocal, torch.sigmoid)
        ),
        x.abs().log(),
        x.abs().sqrt(),
        x.abs().rsqrt(),
        n.exp(),
        n.floor(),
        n.abs(),
        torch.positive(x),
    ],
    "activations": lambda x, y, n, v: [
        *(f(x * 4) for f in (F.relu, F.relu6, F.hardswish, F.hardsigmoid, F.mish, F.selu, F.silu, F.gelu)),
        F.gelu(x, approximate="tanh"),
        F.leaky_relu(x, 0.3),
        F.elu(x, 0.7),
        F.celu(x, 0.7),
        F.softplus(x * 30),
        F.softplus(x, 2, 1),
        F.hardtanh(x, -0.3, 0.6),
        F.prelu(x, GAIN),
        F.prelu(x, GAIN[:1]),
        F.glu(x, 1),
        F.relu(n),
        F.relu(x + 1, inplace=True),
        F.hardswish(x * 2, inplace=True),
    ],
    "arithmetic": lambda x, y, n, v: [
        x + y,
        torch.add(x, y, alpha=2.5),
        torch.sub(x, 3, alpha=2),
        x - ROW,
        2 - x,
        torch.rsub(x, y, alpha=3),
        x * y,
        x / y,
        3 / x,
        n / 2,
        n * 1.5,
        n + x,
        n + 1,
        n.int() * torch.tensor(3),
        (x > 0) + (y > 0),
        (x > 0) * y,
        x**2,
        x**3,
        2**x,
        x.abs() ** y,
        torch.maximum(x, n),
        torch.minimum(x, y),
        torch.max(x, y),
        torch.min(x, y),
        aten.add.Scalar(x, 2, 3),
        aten.sub.Scalar(x, 2),
        aten.mul.Scalar(x, 2),
        aten.div.Scalar(x, 2),
        torch.multiply(x, y),
        torch.divide(x, y),
        torch.true_divide(n, y),
        x.double() + y,
    ],
    "clamps": lambda x, y, n, v: [
        x.clamp(-0.5, 0.2),
        x.clamp(max=0.1),
        x.clip(0.5, -0.5),
        x.clamp_min(0.1),
        x.clamp_max(0.1),
        n.clamp(-1.5, 2.5),
        x.clamp(y, y + 1),
        x.clip(max=y),
        x.clamp_min(y),
        x.clamp_max(y),
    ],
    "logic": lambda x, y, n, v: [
        *(
            f(a, b)
            for f in (torch.eq, torch.ne, torch.lt, torch.le, torch.gt, torch.ge)
            for a, b in ((n, 1), (n, y.round()))
        ),
        n > 0.5,
        (x > 0) > (y > 0),
        x.clone().gt_(0),
        ~(x > 0),
        ~n,
        torch.logical_not(n),
        *(f(n, x > 0) for f in (torch.logical_and, torch.logical_or, torch.logical_xor)),
        *(f(n, n + 3) for f in (torch.bitwise_and, torch.bitwise_or, torch.bitwise_xor)),
        (x > 0) & (y > 0),
        (x > 0) | (y > 0),
        (x > 0) ^ (y > 0),
        (x > 0).__iand__(y > 0),
        (x > 0).__ior__(y > 0),
        (x > 0).__ixor__(y > 0),
        torch.where(x > 0, x, n),
        torch.where(x > 0, 1.0, y),
        torch.where(x > 0, y, 2),
        torch.where(x > 0, 1, 2.5),
        torch.where(x > 0, y > 0, n > 0),
        x.masked_fill(ROW > 0, -torch.inf),
        x.masked_fill(y > 0, torch.tensor(2.0)),
    ],
    "casts and copies": lambda x, y, n, v: [
        n.float(),
        x.int(),
        x.bool(),
        n.type_as(x),
        n.to(x),
        x.to("cpu", torch.float64),
        x.to("cpu"),
        aten._to_copy(x, dtype=torch.int64),
        aten.to.other(n, x),
        x.clone(),
        x.mT.contiguous(),
        x.detach(),
        aten.alias(x),
        *(f(x, 0.5, False) for f in (F.dropout, F.dropout2d, F.alpha_dropout, F.feature_alpha_dropout)),
    ],
    "convolutions": lambda x, y, n, v: [
        F.conv1d(x[:, :, 0], W1, C, 2, 1, 2, 2),
        F.conv2d(x, W2, C, (2, 1), (1, 2), (1, 2), 2),
        F.conv3d(v, W3, None, 2, 1, 1, 2),
        F.conv1d(x[:, :, 0], W1, None, 1, "valid", 1, 2),
        F.conv2d(x, W2, C, 1, "same", (2, 1), 2),
        F.conv3d(v, W3, C, 1, "same", 1, 2),
        F.conv2d(x[0], W2, groups=2),
        F.conv_transpose1d(x[:, :, 0], T1, None, 3, 1, 2),
        F.conv_transpose2d(x, T2, C, (2, 3), (1, 2), (1, 0), 2, (2, 1)),
        F.conv_transpose3d(v, T3, stride=2),
        aten.convolution(x, W2, C, [1], [1], [1], False, [0], 2),
    ],
    "pools": lambda x, y, n, v: [
        F.max_pool1d(x[0], 2),
        F.max_pool2d(x, (2, 3), (1, 2), 1, (2, 1)),
        F.max_pool3d(v, 2, ceil_mode=True),
        F.max_pool2d(x, 2, 2, 1, ceil_mode=True),
        F.max_pool2d(x[0], 3, 2),
        F.max_pool1d_with_indices(x[0], 2)[0],
        F.max_pool2d_with_indices(x, 2)[0],
        F.max_pool3d_with_indices(v, 2)[0],
        F.avg_pool1d(x[0], 3, 2, 1),
        F.avg_pool3d(v, 2),
        F.avg_pool2d(x, 3, 2, 1, count_include_pad=False),
        F.avg_pool2d(x, (2, 3), padding=1, divisor_override=5),
        *(
            F.avg_pool2d(x, k, s, p, True, c)
            for k, s, p in ((2, 2, 0), (2, 2, 1), (4, 3, 1), (3, 4, 1))
            for c in (True, False)
        ),
    ],
    "adaptive pools": lambda x, y, n, v: [
        *(
            f(x, size)
            for f in (F.adaptive_avg_pool2d, F.adaptive_max_pool2d)
            for size in (1, (None, 3), (3, 4), (5, 6), (9, 11))
        ),
        F.adaptive_avg_pool1d(x[0], 4),
        F.adaptive_max_pool1d(x[0], 1),
        F.adaptive_avg_pool3d(v, (2, 1, 3)),
        F.adaptive_max_pool3d(v[0], 2),
        aten._adaptive_avg_pool2d(x, [2, 3]),
        aten._adaptive_avg_pool3d(v, [1, 2, 3]),
    ],
    "interpolation": lambda x, y, n, v: [
        *(
            F.interpolate(x, mode=mode, **size)
            for mode in ("nearest", "nearest-exact", "bilinear", "bicubic")
            for size in (
                {"scale_factor": 2},
                {"size": (11, 4)},
                {"scale_factor": (1.7, 0.65)},
                {"size": (1, 13)},
            )
        ),
        F.interpolate(x, scale_factor=1.7, mode="bilinear", align_corners=True),
        F.interpolate(x, (3, 1), mode="bicubic", align_corners=True),
        *(F.interpolate(x[0], scale_factor=3, mode=mode) for mode in ("nearest", "nearest-exact", "linear")),
        *(F.interpolate(v, scale_factor=2, mode=mode) for mode in ("nearest", "nearest-exact", "trilinear")),
    ],
    "products": lambda x, y, n, v: [
        F.linear(x, M, C[:5]),
        F.linear(x[0, 0], M, C[:5]),
        F.linear(x[0, 0, 0], M),
        F.linear(x, ROW),
        x @ M.T,
        x @ ROW,
        x[0, 0].mm(M.t()),
        x[0].bmm(y[0].mT),
        M.mv(x[0, 0, 0]),
        ROW.dot(x[0, 0, 0]),
        torch.addmm(C[:5], x[0, 0], M.T, beta=2, alpha=0.5),
        torch.addmm(C[:5] * torch.nan, x[0, 0], M.T, beta=0),
        torch.baddbmm(x[0, :, :, :1], x[0], y[0].mT, beta=2, alpha=3),
        F.embedding(n.abs().clamp(max=4), M),
    ],
    "norms": lambda x, y, n, v: [
        F.batch_norm(x, SHIFT, SPREAD, GAIN, SHIFT, eps=0.1),
        F.batch_norm(x[:, :, 0, 0], SHIFT, SPREAD),
        F.batch_norm(x, None, None, GAIN, training=True),
        aten._native_batch_norm_legit_no_training(x, GAIN, None, SHIFT, SPREAD, 0.1, 0.2)[0],
        F.instance_norm(x, weight=GAIN, eps=0.1),
        F.instance_norm(x, SHIFT, SPREAD, use_input_stats=False),
        F.group_norm(x, 2, GAIN, SHIFT, 0.1),
        F.group_norm(x, 1),
        F.layer_norm(x, (7, 9)),
        F.layer_norm(x, (9,), ROW, -ROW, 0.1),
        aten.native_layer_norm(x, [9], None, ROW, 0.1)[0],
        F.rms_norm(x * 1e-3, (7, 9)),
        F.rms_norm(x, (9,), ROW, 0.1),
    ],
    "attention": lambda x, y, n, v: [
        F.scaled_dot_product_attention(x, y[:, :heads, :5], v[:, :heads, :, 0, :3], **options)
        for heads, options in (
            (4, {}),
            (4, {"is_causal": True, "scale": 0.7}),
            (4, {"attn_mask": MASK}),
            (2, {"enable_gqa": True}),
            (4, {"attn_mask": x[0, 0, :, :5]}),
        )
    ],
    "reductions": lambda x, y, n, v: [
        x.sum(),
        x.sum((1, -1), True),
        (x > 0).sum(2),
        x.mean(),
        x.mean((2, 3)),
        x.mean(-1, True),
        x[0, 0, 0].prod(),
        x.prod(1),
        x.max(),
        x.min(),
        x.amax((0, 2)),
        x.amin(1, True),
        *x.max(1),
        *n.min(-1, True),
        x.argmax(),
        x.argmin(2, True),
        (x > 2).any(),
        (x > 1).any(1),
        (x > -9).all(),
        (x > -1).all(-1, True),
        x.logsumexp((1, 2)),
        x.sum().sum(0),
        x.var(),
        x.std(),
        x.var(1),
        x.std((1, 2), False),
        x.var(1, correction=2, keepdim=True),
        x.std(-1, correction=0),
        aten.var(x, False),
        aten.std(x, True),
        x.norm(dim=1),
        x.norm(1, 2, True),
        F.normalize(x),
        x.softmax(1),
        x.log_softmax(-2),
        aten._softmax(x, 0, False),
        aten._log_softmax(x, 2, False),
        F.cosine_similarity(x, y, 2, 3.0),
        F.cosine_similarity(x, y[:, :1]),
    ],
    "shapes": lambda x, y, n, v: [
        x.view(8, -1),
        x.reshape(-1),
        aten._unsafe_view(x, [8, 63]),
        x.ravel().view_as(y),
        x.mT.reshape_as(y),
        x.flatten(1, 2),
        x.unflatten(1, (2, 2)),
        x[:1].squeeze(),
        x[:1].squeeze(0),
        x[:1, :1].squeeze((0, 1)),
        x.unsqueeze(-2),
        x[:, :0].reshape(0, 3),
        x[:, :1].expand(3, -1, 5, -1, -1),
        x[0].expand_as(y),
        x[0].broadcast_to(y.shape),
        x.permute(2, -1, 0, 1),
        x.transpose(1, -1),
        x.swapaxes(0, 2),
        x.swapdims(1, 2),
        x.movedim(1, -1),
        x.repeat(2, 1, 3, 1, 2),
        x.tile((2, 3)),
        F.pixel_shuffle(x, 2),
        F.pixel_shuffle(x[0], 2),
        F.pixel_unshuffle(x[..., :4, :6], 2),
    ],
    "parts": lambda x, y, n, v: [
        torch.cat([x, n, torch.zeros(0)], 2),
        torch.concat([x, y], -1),
        torch.concatenate([x, y]),
        torch.stack([x, y], -2),
        *x.split(4, -1),
        *x.split([2, 5], 2),
        *aten.split.sizes(x, [1, 3], 1),
        *x.chunk(3, 2),
        *x.tensor_split(4, 3),
        *x.unbind(1),
        x[:, -1],
        x[..., 1:-1:3],
        x[:, :, -20:20],
        x[:, 3:1],
        x.narrow(2, -3, 2),
        x.flip(1, -1),
        x.index_select(2, torch.tensor([5, 0])),
        *(F.pad(x, (1, 2, 3, 0), mode) for mode in ("constant", "reflect", "replicate", "circular")),
        F.pad(x, (-1, 2, 1, -3, 0, 1), value=1.5),
        aten.constant_pad_nd(x, [1, 0], 2),
        x.slice_scatter(y[:, :, :2], 2, 1, 3),
        x.select_scatter(y[:, 0], 1, -1),
        x.clone().copy_(n[0]),
        x.triu(1),
        x.tril(-2),
    ],
    "divisions": lambda x, y, n, v: [
        *(
            op(a, b, rounding_mode=mode)
            for mode in ("floor", "trunc", None)
            for op, a, b in (
                (aten.div.Tensor_mode, x, y),
                (aten.div.Scalar_mode, n * 100_000_007, -3),
                (aten.divide.Tensor_mode, n.char(), n.char() * 2 + 1),
                (aten.divide.Scalar_mode, n, 0.1),
            )
        ),
        *(
            op(a, b)
            for op in (torch.floor_divide, torch.remainder, torch.fmod)
            for a, b in ((x, y), (n, n * 2 - 5))
        ),
        *(
            op.Scalar(a, b)
            for op in (aten.floor_divide, aten.remainder, aten.fmod)
            for a, b in ((x, 0.1), (n, -3))
        ),
        aten.remainder.Scalar_Tensor(7, y),
        *(
            op(a, b)
            for a in (n * 2**40, n.int(), n.byte())
            for b in (0, 3, 35, 70)
            for op in (
                aten.__lshift__.Scalar,
                aten.__rshift__.Scalar,
                aten.bitwise_left_shift.Tensor_Scalar,
                aten.bitwise_right_shift.Tensor_Scalar,
            )
        ),
        *(
            op(a, b)
            for a, b in ((n * 2**40, n.flip(1) * 9), (n.char() * 9, n.flip(1).char()))
            for op in (aten.__lshift__, aten.__rshift__, torch.bitwise_left_shift, torch.bitwise_right_shift)
        ),
        aten.bitwise_left_shift.Scalar_Tensor(-5, n),
        aten.bitwise_right_shift.Scalar_Tensor(-77, n),
    ],
    "rare arguments": lambda x, y, n, v: [
        aten.elu(x, 0.5, 2.0, 3.0),
        aten.elu(x, 0.5, 2.0, -0.5),
        F.logsigmoid(x * 100),
        *(F.avg_pool2d(x, (3, 2), 2, pad, True, counts, 5) for pad in (0, 1) for counts in (False, True)),
        F.avg_pool3d(v, 3, 2, 1, True, False, 2),
        F.interpolate(x, scale_factor=(1.1, 1.7), mode="bilinear"),
        F.interpolate(x, scale_factor=1.05, mode="bilinear"),
        n.byte().any(1),
        n.byte().all(),
        torch.arange(0.1, -7.9, -4.0, dtype=torch.int64),
        torch.empty(2, 3).fill_(1),
        torch.empty_like(x).copy_(y),
        x.new_empty(2).zero_(),
        torch.empty_strided((2, 3), (1, 2)).zero_(),
        x.new_empty_strided((2, 3), (1, 2)).zero_(),
        torch.empty_permuted((2, 3), (1, 0)).zero_(),
    ],
    "constants": lambda x, y, n, v: [
        torch.zeros(2, 3),
        torch.ones(3),
        torch.full((2,), 7),
        torch.zeros_like(n),
        torch.ones_like(x),
        torch.full_like(x, 2.5),
        x.new_zeros(3),
        n.new_ones(2),
        x.new_full((2,), 3),
        x.clone().zero_(),
        x.clone().fill_(2),
        x.clone().fill_(y.sum()),
        torch.scalar_tensor(2),
        torch.arange(5),
        torch.arange(2, 6),
        torch.arange(3, -1, -0.7),
    ],
    "indexing": lambda x, y, n, v: [
        x[:, PICKS],
        x[:, PICKS, :, PICKS.long() - 3],
        x[:, :, PICKS[:, None], PICKS],
        aten._unsafe_index(x, [None, PICKS]),
        x.index_put((PICKS[1:], PICKS[:2]), y[:, 0]),
        aten.index_put(x, [None, PICKS[[0, 0, 1]]], y[:, :3], True),
        aten._unsafe_index_put(x, [None, PICKS], y[:1, :1]),
        x.index_put((y > 0,), y.sum()),
        x.index_put((y[..., 0] > 0,), ROW, True),
        x.masked_scatter(y > 0, v),
        x.index_copy(1, PICKS.long(), y[:, :3]),
        x.index_add(-1, PICKS, y[..., :3], alpha=2),
        x.index_fill(2, PICKS.long(), 3),
        x.index_fill(2, PICKS.long(), y.sum()),
        x.index_reduce(1, PICKS, y[:, :3], "amax", include_self=False),
        x.take(n.abs()),
        x.put(PICKS.long(), ROW[:3], True),
        x.gather(2, n.abs().clamp_max(6)),
        x.scatter(1, n[:, :1].abs().clamp_max(3), y),
        x.scatter(1, n.abs().clamp_max(3), 2.5),
        x.scatter_add(1, n.abs().clamp_max(3), y),
        x.scatter(1, n.abs().clamp_max(3), y, reduce="add"),
        x.scatter(1, n.abs().clamp_max(3), 2.5, reduce="multiply"),
        *(
            x.scatter_reduce(1, n.abs().clamp_max(3), y, how, include_self=includes)
            for how in ("mean", "amin", "prod")
            for includes in (False, True)
        ),
        x.diagonal_scatter(y[:, :, 0, :6], -1, 2, 3),
        *torch.split_copy(x, 3, 1),
        torch.select_copy(x, 1, 2),
        *(
            part + 1
            for part in (*x.unsafe_chunk(2), *x.unsafe_split(3, 1), *x.unsafe_split_with_sizes([1, 1]))
        ),
        *(f([x[0, 0], y[0, 0]]) for f in (torch.hstack, torch.vstack, torch.dstack)),
        *(f([x[0, 0, 0], y[0, 0, 0]]) for f in (torch.column_stack, torch.row_stack)),
    ],
    "ordering": lambda x, y, n, v: [
        *x.topk(3, 1, False),
        *x.sort(2, True),
        *n.sort(stable=True),
        x.argsort(),
        n.argsort(stable=True, descending=True),
        x.msort(),
        *x.kthvalue(3, 2),
        *x.median(1, True),
        x[0, 0].median(),
        x.log().nanmedian(2).values,
        x[0, 0].log().nanmedian(),
        *x.aminmax(dim=1),
        torch.searchsorted(x.sort().values, y),
        torch.searchsorted(PICKS.sort().values, 1, side="right"),
        torch.bucketize(n, PICKS.sort().values.long(), right=True),
        torch.bucketize(0.5, ROW.sort().values),
        torch.isin(n, PICKS),
        torch.isin(n, 2, invert=True),
        x.cumprod(2),
        x.logcumsumexp(-1),
        *n.cummax(2),
        *x.cummin(-1),
        *F.max_pool2d(x, 3, 2, 1, ceil_mode=True, return_indices=True),
        *F.max_pool3d(v, 2, 1, 1, 2, return_indices=True),
        *F.adaptive_max_pool2d(x, (3, 4), True),
    ],
    "special functions": lambda x, y, n, v: [
        *(f(x.tanh()) for f in (torch.erfinv, torch.special.erfinv)),
        *(f(x * 3) for f in (torch.lgamma, torch.special.gammaln)),
        *(f(x.abs()) for f in (torch.digamma, torch.special.digamma, torch.special.psi)),
        torch.polygamma(1, n + 0.3),  # beside a pole, PyTorch is itself 1e-4 off
        torch.special.polygamma(2, x.abs()),
        *(f(x.abs() + 1, 3) for f in (torch.mvlgamma, torch.special.multigammaln)),
        *(f(x.log(), y) for f in (torch.fmax, torch.fmin)),
        torch.hypot(x, y),
        torch.signbit(x * 0),
        torch.copysign(n, y * 0),
        torch.copysign(x, -1),
        F.rrelu(x),
    ],
    "distances and losses": lambda x, y, n, v: [
        *(torch.linalg.vector_norm(x.round(), order, 1) for order in (0, 0.5, 3, torch.inf, -torch.inf)),
        torch.cdist(x, y[0], 1),
        aten._cdist_forward(x, y, 2, None),
        torch.pdist(x[0, 0]),
        aten._pdist_forward(x[0, 0], 3),
        F.cross_entropy(x, n[:, 0].abs().clamp_max(3), SPREAD, ignore_index=1, label_smoothing=0.1),
        F.cross_entropy(x, y.softmax(1), reduction="none"),
        *(
            F.embedding_bag(n[0, 0, 0].abs().clamp_max(4), M, STARTS, mode=mode, padding_idx=2)
            for mode in ("sum", "mean", "max")
        ),
    ],
    "antialiasing": lambda x, y, n, v: [
        F.interpolate(x, (3, 4), mode="bilinear", antialias=True),
        F.interpolate(x, scale_factor=(0.6, 1.5), mode="bicubic", antialias=True),
        aten._upsample_bilinear2d_aa(x, [3, 4], True),
        aten._upsample_bicubic2d_aa(x, [3, 4], False, 0.5, 0.5),
    ],
    "linear systems": lambda x, y, n, v: [
        *(f(x[..., :4, :4] / 9 + EYE[:4, :4].flip(0)) for f in (torch.inverse, torch.linalg.inv)),
        torch.linalg.solve(x[..., :4, :4] / 9 + EYE[:4, :4].flip(0), y[..., :4], left=False),
        torch.linalg.solve_triangular(x[..., :7] / 3, y, upper=True, unitriangular=True),
        *(f(x @ x.mT + EYE, upper=True) for f in CHOLESKYS),
        torch.cholesky_solve(y, x[..., :7].tril() / 9 + EYE),
        torch.cholesky_inverse(x[..., :7].triu() / 9 + EYE, True),
    ],
    "quantizers": lambda x, y, n, v: [
        torch.fake_quantize_per_tensor_affine(x, 0.02, 3, -100, 127),
        torch.fake_quantize_per_tensor_affine(x, STEP, ZERO_IN_INT32, 0, 15),
        aten.fake_quantize_per_tensor_affine_cachemask(x, 0.02, 100, 0, 255)[0],
        torch.fake_quantize_per_channel_affine(x, SPREAD, ZEROS, 1, -2, 2),
        aten.fake_quantize_per_channel_affine_cachemask(x, SPREAD, ZEROS, 1, -128, 127)[0],
        torch._fake_quantize_learnable_per_tensor_affine(x, STEP, ZERO, -128, 127),
        torch._fake_quantize_learnable_per_channel_affine(x, SPREAD, ZEROS_IN_FLOAT, 1, -128, 127),
        *(
            getattr(pt2e.dequantize_per_tensor, form)(
                getattr(pt2e.quantize_per_tensor, form)(x, *grid, torch.int8), *grid, torch.int8
            )
            for form, grid in (
                ("default", (0.02, 3, -128, 127)),
                ("tensor", (STEP, ZERO_IN_INT32, -127, 127)),
                ("tensor2", (STEP, ZERO_IN_INT32, LEAST, MOST)),
            )
        ),
        torch.fused_moving_avg_obs_fake_quant(
            x, OFF, ON, ZERO, ZERO, STEP.clone(), ZERO_IN_INT32.clone(), 0.01, 0, 255, 0
        ),
        pt2e.dequantize_per_channel(
            pt2e.quantize_per_channel(x, SPREAD, ZEROS, 1, 0, 255, torch.uint8),
            SPREAD,
            ZEROS,
            1,
            0,
            255,
            torch.uint8,
        ),
    ],
}


@functools.cache
def mappings_used_by(case):
    """Checks the case on the way."""
    used = set()

    class Recording(dict):
        def get(self, key):
            used.add(key)
            return super().get(key)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(builder, "MAPPINGS", Recording(MAPPINGS))
        assert_imports(Function(CASES[case]), X, Y, N, VOLUME)
    return used


@pytest.mark.parametrize("case", CASES)
def test_mapped_ops_agree_with_pytorch(case):
    assert mappings_used_by(case)


@pytest.mark.parametrize("case", CASES)
def test_mapped_ops_are_recorded_as_they_are_exported(case):
    """A record takes only tensors that the module holds, so the case gets its globals from there."""

    def forward(self, *inputs):
        return types.FunctionType(CASES[case].__code__, globals() | vars(self))(*inputs)

    tensors = {name: value for name, value in globals().items() if isinstance(value, torch.Tensor)}
    assert_records(Function(forward, **tensors), X, Y, N, VOLUME)


def test_every_mapping_has_a_case():
    used = set().union(*map(mappings_used_by, CASES))
    assert set(MAPPINGS) - used == REMOVED


def test_transformer_layer_is_mapped_directly():
    torch.manual_seed(0)
    assert_imports(nn.TransformerEncoderLayer(8, 2, 12, batch_first=True), randn(3, 5, 8))
