"""A segmenter and a transformer block, as their authors would write them. They need the `torch` extra."""

import pytest

torch = pytest.importorskip("torch", reason="needs the torch extra")
nn, functional = torch.nn, torch.nn.functional


def double_conv(inputs, outputs):
    first, second = nn.Conv2d(inputs, outputs, 3, padding=1), nn.Conv2d(outputs, outputs, 3, padding=1)
    return nn.Sequential(
        first, nn.BatchNorm2d(outputs), nn.ReLU(), second, nn.BatchNorm2d(outputs), nn.ReLU()
    )


class UNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.down = nn.ModuleList([double_conv(3, 8), double_conv(8, 16)])
        self.bottom = double_conv(16, 32)
        self.up = nn.ModuleList([nn.ConvTranspose2d(32, 16, 2, 2), nn.ConvTranspose2d(16, 8, 3, 2, 1, 1)])
        self.merge = nn.ModuleList([double_conv(32, 16), double_conv(16, 8)])
        self.head = nn.Conv2d(8, 4, 1)

    def forward(self, x):
        skips = []
        for down in self.down:
            skips.append(down(x))
            x = functional.max_pool2d(skips[-1], 2)
        x = self.bottom(x)
        for up, merge in zip(self.up, self.merge, strict=True):
            x = merge(torch.cat([up(x), skips.pop()], dim=1))
        return self.head(x)


class RMSNorm(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.weight = nn.Parameter(0.5 + torch.rand(width))

    def forward(self, x):
        return self.weight * (x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6))


def masked_attention(query, key, value):
    scores = query @ key.transpose(-1, -2) / query.shape[-1] ** 0.5
    future = torch.ones(scores.shape[-2:], dtype=torch.bool).triu(1)
    return scores.masked_fill(future, float("-inf")).softmax(-1) @ value


def fused_attention(query, key, value):
    return functional.scaled_dot_product_attention(query, key, value, is_causal=True)


class DecoderBlock(nn.Module):
    def __init__(self, attention, width=48, heads=3):
        super().__init__()
        self.attention, self.heads = attention, heads
        self.norms = nn.ModuleList([RMSNorm(width), RMSNorm(width)])
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.gate, self.up, self.down = nn.Linear(width, 80), nn.Linear(width, 80), nn.Linear(80, width)

    def forward(self, x):
        parts = self.qkv(self.norms[0](x)).chunk(3, dim=-1)
        mixed = self.attention(*(part.unflatten(-1, (self.heads, -1)).transpose(1, 2) for part in parts))
        x = x + self.out(mixed.transpose(1, 2).flatten(2))
        normal = self.norms[1](x)
        return x + self.down(functional.silu(self.gate(normal)) * self.up(normal))


def test_unet(hilt):
    torch.manual_seed(0)
    model, (*samples, x) = UNet(), torch.randn(9, 1, 3, 24, 32)
    # Without real statistics the signal dies out, and the output is little but the last bias.
    torch.optim.swa_utils.update_bn([torch.cat(samples)], model)
    hilt.check(model.eval(), x, calibration=samples)


@pytest.mark.parametrize("activations", ["int8", "int16"])
@pytest.mark.parametrize("attention", [masked_attention, fused_attention])
def test_decoder_block(hilt, attention, activations):
    torch.manual_seed(0)
    model, (*samples, x) = DecoderBlock(attention), torch.randn(33, 2, 10, 48)
    assert hilt.check(model.eval(), x, calibration=samples, activations=activations).sqnr_db > 30
