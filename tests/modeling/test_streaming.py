"""Streaming layers give what torch's own give on the whole signal, however the input is cut."""

from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

from tests.tiny.seeded import InventedFile
from xinference_tts_plugin.checkpoints.weights import Weights, layer_norm
from xinference_tts_plugin.modeling.streaming import Attend, Carry, Chain, ConvNeXt, Residual, Snake, Upsample, conv
from xinference_tts_plugin.modeling.transformer import Run, Transformer, TransformerConfig

CHANNELS, LENGTH = 6, 75
CUTS = [[LENGTH], [1] * LENGTH, [0, 2, 0, 1, 40, 32, 0]]


@pytest.fixture
def weights():
    return Weights(InventedFile(Path("invented"), {}))


@pytest.fixture
def x():
    return torch.randn(LENGTH, CHANNELS, generator=torch.Generator().manual_seed(0))


def check(layer, x, expected):
    for cuts in CUTS:
        carry, outputs = Carry(), []
        for i, chunk in enumerate(x.split(cuts), start=1):
            carry.last = i == len(cuts)
            outputs.append(layer(chunk, carry))
        assert_close(torch.cat(outputs), expected, atol=2e-5, rtol=1e-5)


def whole(layer, x, padding):
    reach = (layer.weight.shape[2] - 1) * layer.dilation
    sides = {"causal": (reach, 0), "same": (reach // 2, reach // 2), "ahead": (0, reach)}[padding]
    return F.conv1d(F.pad(x.T, sides), layer.weight, layer.bias, dilation=layer.dilation, groups=layer.groups).T


@pytest.mark.parametrize("padding", ["causal", "same", "ahead"])
@pytest.mark.parametrize(("kernel", "dilation", "groups"), [(1, 1, 1), (1, 1, 2), (3, 1, 1), (4, 2, 1), (7, 9, 6)])
def test_convolution(weights, x, kernel, dilation, groups, padding):
    snake = Snake(torch.full((CHANNELS,), 2.0), torch.full((CHANNELS,), 0.5))
    layer = conv(weights, CHANNELS, 12, kernel, dilation=dilation, groups=groups, padding=padding, activation=snake)
    check(layer, x, whole(layer, x + 0.5 * torch.sin(2 * x) ** 2, padding))


@pytest.mark.parametrize(
    ("kernel", "stride", "trim"), [(2, 2, 0), (16, 8, 0), (7, 3, 0), (16, 8, 4), (11, 5, 3), (8, 4, 4), (9, 2, 3)]
)
def test_transposed_convolution(weights, x, kernel, stride, trim):
    layer = Upsample(weights, CHANNELS, 5, kernel, stride, trim=trim)
    full = F.conv_transpose1d(x.T, weights.take("weight", CHANNELS, 5, kernel), weights.take("bias", 5), stride).T
    check(layer, x, full[trim : trim + LENGTH * stride])


@pytest.mark.parametrize("padding", ["causal", "same", "ahead"])
def test_a_skip_connection_waits_for_its_branch(weights, x, padding):
    first, second = (conv(weights / i, CHANNELS, CHANNELS, 5, dilation=i, padding=padding) for i in (3, 1))
    check(Residual(first, second), x, x + whole(second, whole(first, x, padding), padding))


@pytest.mark.parametrize("padding", ["causal", "same"])
def test_convnext(weights, x, padding):
    norm = layer_norm(weights / "norm", CHANNELS, 1e-6)
    layer = ConvNeXt(weights, CHANNELS, 10, norm, depthwise="dwconv", padding=padding)
    stored = weights.file.tensors
    y = F.linear(norm(whole(layer.depthwise, x, padding)), stored["pwconv1.weight"], stored["pwconv1.bias"])
    check(layer, x, x + stored["gamma"] * F.linear(F.gelu(y), stored["pwconv2.weight"], stored["pwconv2.bias"]))


@pytest.mark.parametrize("window", [1, 5, 40])
def test_windowed_attention_outlasts_its_cache(weights, x, window):
    transformer = Transformer.from_llama_names(
        weights, TransformerConfig(CHANNELS, 2, 4, 2, 8, 10, 1e-5, 1e4, window=window)
    )
    check(Attend(transformer), x, Run(transformer, 1, LENGTH)(x[None])[0])


@pytest.fixture
def chain(weights):
    up = Upsample(weights / 1, 4, 3, 6, 3, activation=nn.SiLU())
    return Chain([conv(weights / 0, CHANNELS, 4, 3), up, conv(weights / 2, 3, 2, 5, dilation=2)])


def resumed(chain, past, x):
    carry = Carry()
    chain(past, carry)
    return chain(x, carry)


def test_memory_is_exactly_the_past_that_matters(chain, x):
    past, rest = x[:40], x[40:]
    expected = resumed(chain, past, rest)
    assert_close(resumed(chain, past[-chain.memory() :], rest), expected)
    assert not torch.allclose(resumed(chain, past[1 - chain.memory() :], rest), expected, atol=1e-4)


def test_a_copied_state_goes_its_own_way(chain, x):
    carry = Carry()
    chain(x[:40], carry)
    chain(-x, carry.copy())
    assert_close(chain(x[40:], carry), resumed(chain, x[:40], x[40:]))
