"""Streaming layers give what torch's own give on the whole signal, however the input is cut."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

from tests.support.stacks import optimized, seeded
from xinference_tts_plugin.modeling.layers import Snake
from xinference_tts_plugin.modeling.streaming import (
    Chain,
    Conv,
    ConvNeXt,
    Residual,
    StreamingTransformer,
    StreamState,
    Upsample,
)
from xinference_tts_plugin.modeling.transformer import TransformerConfig

CHANNELS, LENGTH = 6, 75
CUTS = [[LENGTH], [1] * LENGTH, [0, 2, 0, 1, 40, 32, 0]]


@pytest.fixture
def x():
    return torch.randn(LENGTH, CHANNELS, generator=torch.Generator().manual_seed(0))


def check(layer, x, expected):
    """As it is defined, and again after the inference passes."""
    for prepare in (lambda module: module, optimized):
        ready = prepare(Chain(layer))
        for cuts in CUTS:
            state, outputs = StreamState(), []
            for i, chunk in enumerate(x.split(cuts), start=1):
                state.last = i == len(cuts)
                outputs.append(ready(chunk, state))
            assert_close(torch.cat(outputs), expected, atol=2e-5, rtol=1e-5)


def whole(layer, x, padding):
    reach = (layer.weight.shape[2] - 1) * layer.dilation[0]
    sides = {"causal": (reach, 0), "same": (reach // 2, reach // 2), "ahead": (0, reach)}[padding]
    return F.conv1d(F.pad(x.T, sides), layer.weight, layer.bias, dilation=layer.dilation, groups=layer.groups).T


@pytest.mark.parametrize("padding", ["causal", "same", "ahead"])
@pytest.mark.parametrize(("kernel", "dilation", "groups"), [(1, 1, 1), (1, 1, 2), (3, 1, 1), (4, 2, 1), (7, 9, 6)])
def test_convolution(x, kernel, dilation, groups, padding):
    snake, conv = layer = seeded(
        Chain(Snake(CHANNELS), Conv(CHANNELS, 12, kernel, dilation=dilation, groups=groups, padding=padding))
    )
    check(layer, x, whole(conv, x + torch.sin(snake.alpha * x) ** 2 / snake.alpha, padding))


@pytest.mark.parametrize(
    ("kernel", "stride", "trim"), [(2, 2, 0), (16, 8, 0), (7, 3, 0), (16, 8, 4), (11, 5, 3), (8, 4, 4), (9, 2, 3)]
)
def test_transposed_convolution(x, kernel, stride, trim):
    layer = seeded(Upsample(CHANNELS, 5, kernel, stride, trim=trim))
    full = F.conv_transpose1d(x.T, layer.conv.weight, layer.conv.bias, stride).T
    check(layer, x, full[trim : trim + LENGTH * stride])


@pytest.mark.parametrize("padding", ["causal", "same", "ahead"])
def test_a_skip_connection_waits_for_its_branch(x, padding):
    first, second = layer = seeded(
        Residual(*(Conv(CHANNELS, CHANNELS, 5, dilation=i, padding=padding) for i in (3, 1)))
    )
    check(layer, x, x + whole(second, whole(first, x, padding), padding))


@pytest.mark.parametrize("padding", ["causal", "same"])
def test_convnext(x, padding):
    layer = ConvNeXt(CHANNELS, 10)
    layer.dwconv = Conv(CHANNELS, CHANNELS, 7, groups=CHANNELS, padding=padding)
    mlp = seeded(layer).mlp
    y = mlp.pwconv1(layer.norm(whole(layer.dwconv, x, padding)))
    check(layer, x, x + mlp.gamma.scale * mlp.pwconv2(F.gelu(y)))


@pytest.mark.parametrize("window", [1, 5, 40])
def test_windowed_attention_outlasts_its_cache(x, window):
    layer = seeded(StreamingTransformer(TransformerConfig(CHANNELS, 2, 4, 2, 8, 10, 1e-5, 1e4, window=window)))
    check(layer, x, layer.transformer(x[None])[0])


@pytest.fixture
def chain():
    return seeded(Chain(Conv(CHANNELS, 4, 3), nn.SiLU(), Upsample(4, 3, 6, 3), Conv(3, 2, 5, dilation=2)))


def resumed(chain, past, x):
    state = StreamState()
    chain(past, state)
    return chain(x, state)


def test_memory_is_exactly_the_past_that_matters(chain, x):
    past, rest = x[:40], x[40:]
    expected = resumed(chain, past, rest)
    assert_close(resumed(chain, past[-chain.receptive_field()[0] :], rest), expected)
    assert not torch.allclose(resumed(chain, past[1 - chain.receptive_field()[0] :], rest), expected, atol=1e-4)


def test_a_copied_state_goes_its_own_way(chain, x):
    state = StreamState()
    chain(x[:40], state)
    chain(-x, state.copy())
    assert_close(chain(x[40:], state), resumed(chain, x[:40], x[40:]))
