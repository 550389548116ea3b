"""The Triton kernels against PyTorch: on a GPU if there is one, and otherwise in Triton's interpreter."""

import pytest
import torch
from torch import nn

pytest.importorskip("triton")

from tests.support.signals import snr_db
from tests.support.stacks import CONFIGS, draw_of, noise, optimized, run_in_pieces, seeded, seeded_transformer
from xinference_tts_plugin.backends.cuda import kernels
from xinference_tts_plugin.backends.cuda.cache import MovableCache
from xinference_tts_plugin.backends.cuda.layers import TritonConv, TritonLinear
from xinference_tts_plugin.backends.cuda.matmul import multiply
from xinference_tts_plugin.backends.cuda.sampler import TritonSampler
from xinference_tts_plugin.backends.cuda.transformer import TritonTransformer
from xinference_tts_plugin.modeling.layers import Snake
from xinference_tts_plugin.modeling.passes import swap
from xinference_tts_plugin.modeling.sampler import Sampler, Sampling, SamplingBatch, TopPMode
from xinference_tts_plugin.modeling.streaming import Chain, Conv, Residual, StreamState, Upsample

ON_GPU = torch.cuda.is_available()
DEVICE = "cuda" if ON_GPU else "cpu"
ROWS, STEPS = (3, 150) if ON_GPU else (1, 3)  # the interpreter is slow
needs_gpu = pytest.mark.skipif(not ON_GPU, reason="needs a CUDA GPU")


@pytest.mark.parametrize("name", CONFIGS)
def test_the_transformer(name):
    window = CONFIGS[name].window
    reference, x = seeded_transformer(name), noise(ROWS, STEPS + (window or 0), CONFIGS[name].width)
    expected = run_in_pieces(reference, x, x.shape[1])
    actual = run_in_pieces(TritonTransformer(reference.to(DEVICE)), x.to(DEVICE), 2, window and window + 1)
    # The interpreter cuts bfloat16 off where a GPU rounds it.
    assert snr_db(expected, actual.cpu()) > (40 if CONFIGS[name].rope_bfloat16 and not ON_GPU else 70)


def test_the_kernels_follow_a_cache_that_has_moved():
    reference, x = seeded_transformer("qwen3"), noise(1, 3, CONFIGS["qwen3"].width)
    expected, fast = run_in_pieces(reference, x, 3), TritonTransformer(reference.to(DEVICE))
    cache, slot, x = MovableCache(fast.new_cache(2, 2)), torch.ones(1, dtype=torch.int64, device=DEVICE), x.to(DEVICE)
    fast(x[:, :2], cache, slot, 0 * slot)
    stale = cache.data
    cache.resize(4, [0, 2])
    _grown, cache.data = cache.data, stale.fill_(torch.nan)  # what a graph would still pass
    assert snr_db(expected[:, 2:], fast(x[:, 2:], cache, slot, 2 * slot).cpu()) > 70


def test_convolutions_of_a_batch_of_streams():
    unit = Residual(Snake(20), Conv(20, 20, 7, dilation=3, padding="same"), nn.SiLU(), Conv(20, 20, 1, bias=False))
    chain, x = optimized(seeded(Chain(Snake(35), Upsample(35, 20, 4, 2, trim=1), unit))), noise(3, 14, 35)

    def run(x):
        state = StreamState()
        parts = [chain(part, state) for part in x[:, :-1].tensor_split([2, 2, 9], dim=1)]
        state.last = True
        return torch.cat([*parts, chain(x[:, -1:], state)], dim=1).cpu()

    expected = run(x)
    swap(chain.to(DEVICE), lambda layer: TritonConv(layer) if isinstance(layer, Conv) else None)
    assert snr_db(expected, run(x.to(DEVICE))) > 100


@needs_gpu
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
@pytest.mark.parametrize("gated", [False, True])
def test_a_rows_product_is_the_same_to_the_bit_in_every_tile(dtype, gated):
    x, weight = noise(600, 2048).to("cuda", dtype), noise(512, 2048, seed=1).to("cuda", dtype) / 45
    whole = multiply(x, weight, gated=gated)
    for rows in (1, 16, 17, 64, 65, 512):
        assert torch.equal(multiply(x[-rows:], weight, gated=gated), whole[-rows:]), rows


@pytest.mark.parametrize("mode", TopPMode)
@pytest.mark.parametrize("ids", [37, 6761] if ON_GPU else [37])
def test_the_sampler_draws_what_the_reference_draws(mode, ids):
    choices = [Sampling(t, k, p, r) for t, r in ((0, 1.5), (0.7, 1), (2, 1.2)) for k in (0, 1, 8) for p in (0.6, 1)]
    settings = choices * (20 if ON_GPU else 2)
    rows = len(settings)
    logits = (4 * noise(rows, ids)).round() / 2  # with many ties
    masks = {name: noise(rows, ids, seed=n) > 0.5 for n, name in enumerate(["seen", "banned", "repeated"], start=1)}
    sampling = draw_of(settings, seeds=[2**62 - row for row in range(rows)], steps=range(rows))
    on_device = SamplingBatch(*(part.to(DEVICE) for part in sampling))
    for given in ({}, masks):
        expected = Sampler(mode)(logits, sampling, 3, **given)
        actual = TritonSampler(mode)(logits.to(DEVICE), on_device, 3, **{n: m.to(DEVICE) for n, m in given.items()})
        assert actual.tolist() == expected.tolist()


def test_the_sampler_reports_the_rows_that_are_not_finite():
    logits, sampling = noise(3, 37), SamplingBatch(*(part.to(DEVICE) for part in draw_of([Sampling(top_k=3)] * 3)))
    logits[0], logits[2, 5] = torch.nan, torch.inf
    drawn = TritonSampler(TopPMode.WHOLE)(logits.to(DEVICE), sampling, 0)
    assert sampling.not_finite.tolist() == [True, False, True] and 0 <= drawn.min() <= drawn.max() < 37


def test_no_layer_is_replaced_if_one_fails_its_trial(monkeypatch):
    layers = seeded(nn.Sequential(Sampler(TopPMode.WHOLE), Conv(8, 8, 3), nn.Linear(8, 8))).to(DEVICE)
    with monkeypatch.context() as patch, pytest.raises(ArithmeticError, match="TritonLinear"):
        patch.setattr(TritonLinear, "forward", lambda self, x: x)
        kernels.use_triton(layers)
    assert list(map(type, layers)) == [Sampler, Conv, nn.Linear]
    kernels.use_triton(layers)
    assert list(map(type, layers)) == [TritonSampler, TritonConv, TritonLinear]
