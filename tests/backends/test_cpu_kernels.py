"""Every variant that this processor can run, against the PyTorch path."""

import copy
import threading

import pytest
import torch
from torch import nn

from tests.support.signals import snr_db
from tests.support.stacks import CONFIGS, noise, run_in_pieces, seeded_transformer, seeded_weights
from xinference_tts_plugin import InvalidRequest
from xinference_tts_plugin.backends.cpu.codebooks import KernelWriter
from xinference_tts_plugin.backends.cpu.layers import KernelLinear
from xinference_tts_plugin.backends.cpu.quantizing import ROTATION
from xinference_tts_plugin.backends.cpu.runner import use_kernels
from xinference_tts_plugin.backends.cpu.thread_pool import Team, cpu_quota, thread_count
from xinference_tts_plugin.backends.cpu.transformer import KernelTransformer
from xinference_tts_plugin.backends.cpu.variants import available_variants, chosen_variant
from xinference_tts_plugin.checkpoints.weights import linear_of
from xinference_tts_plugin.modeling.depth_decoder import CodeWriter
from xinference_tts_plugin.modeling.sampler import Draw, Nucleus
from xinference_tts_plugin.modeling.streaming import Carry, Chain, Residual, Snake, Upsample, conv

TEAM = Team(3)


@pytest.fixture(params=available_variants().values(), ids=available_variants())
def variant(request):
    return request.param


@pytest.mark.parametrize(("rows", "inputs", "outputs"), [(1, 32, 32), (15, 50, 71), (401, 200, 1), (0, 8, 8)])
def test_linear(variant, rows, inputs, outputs):
    layer, x = linear_of(noise(outputs, inputs), noise(outputs, seed=1)), noise(rows, inputs, seed=2)
    for kind, floor in ((variant.float32, 120), (variant.int8, 39), (variant.int4, 18)):
        y = KernelLinear(layer, kind, TEAM)(x)
        assert y.shape == (rows, outputs)
        assert rows == 0 or snr_db(layer(x), y) > floor


def test_sums_do_not_saturate_at_the_extremes(variant):
    extremes = noise(40, 64).sign() @ ROTATION.T  # every value is the largest once it has been rotated
    for kind, floor in ((variant.int8, 45), (variant.int4, 45)):
        assert snr_db(extremes @ extremes.T, KernelLinear(linear_of(extremes), kind, TEAM)(extremes)) > floor


def test_an_outlier_does_not_drown_the_inputs_beside_it(variant):
    weight, x = noise(50, 128), noise(20, 128, seed=1)
    weight[:, ::64], x[:, ::64] = 0, 30
    assert snr_db(x @ weight.T, KernelLinear(linear_of(weight), variant.int8, TEAM)(x)) > 29  # unrotated: 23


def test_int8_keeps_zeros_and_passes_nan_on(variant):
    weight, x = noise(8, 64), noise(3, 64, seed=1)
    weight[2], x[0], x[1, 40] = 0, 0, torch.nan
    y = KernelLinear(linear_of(weight), variant.int8, TEAM)(x)
    assert y.isnan().all(1).tolist() == [False, True, False]
    assert not y[0].any()
    assert y[2, 2] == 0


@pytest.mark.parametrize("name", CONFIGS)
def test_transformer(variant, name):
    reference, x = seeded_transformer(name), noise(3, 150, CONFIGS[name].width)
    expected, capacity = run_in_pieces(reference, x, 150), 150 if CONFIGS[name].window is None else 23
    for kind, floor in ((variant.float32, 90), (variant.int8, 28)):
        fast = KernelTransformer(copy.deepcopy(reference), kind, TEAM)
        assert snr_db(expected, run_in_pieces(fast, x, [1, 2, 130, 17], capacity)) > floor


def test_a_transformer_in_int4_is_smaller_and_still_follows():
    reference, x, variant = seeded_transformer("qwen3"), noise(2, 20, 96), chosen_variant()
    fine, mixed = (KernelTransformer(copy.deepcopy(reference), variant.int8, TEAM, c) for c in (None, variant.int4))
    assert mixed.stack.gate_up.tiles.nbytes < 0.55 * fine.stack.gate_up.tiles.nbytes
    assert snr_db(run_in_pieces(reference, x, 20), run_in_pieces(mixed, x, [1, 19])) > 14


@pytest.mark.parametrize("wide", [96, 130])
def test_a_code_writer_in_one_call_draws_what_the_reference_draws(wide):
    heads = [linear_of(noise(50, 96, seed=k)) for k in range(4)]
    narrow = linear_of(noise(96, wide) / 10) if wide != 96 else None
    parts = seeded_transformer("qwen3"), heads, noise(4, 50, wide), Nucleus.AFTER_TOP_K
    reference = CodeWriter(*parts, first=1, count=4, narrow=narrow)
    fast = KernelWriter(copy.deepcopy(reference), chosen_variant().int8, TEAM, None)
    settings, rows = torch.tensor([[8.0, 20, 0.9, 2.0]]).repeat(30, 1), torch.arange(30)
    inputs = noise(30, 2, wide), Draw(settings, rows, rows, rows < 0), noise(30, 4, 50, seed=3) > 0
    expected = reference(*inputs)
    assert snr_db(torch.stack(expected.logits), fast(*inputs, given=expected.codes).logits) > 28
    assert (fast(*inputs).codes == expected.codes).float().mean() > 0.8


def test_batching_and_splitting_change_no_bit(variant):
    fast, x = KernelTransformer(seeded_transformer("qwen3"), variant.int8, TEAM), noise(7, 12, 96)
    assert torch.equal(run_in_pieces(fast, x, 12)[4], run_in_pieces(fast, x[4:5], 1)[0])


def test_a_row_outside_the_cache_is_refused_before_memory_is_touched():
    fast = KernelTransformer(seeded_transformer("qwen3"), chosen_variant().int8, TEAM)
    for slot, start in ((2, 0), (-1, 0), (0, 7)):
        with pytest.raises(IndexError):
            fast(noise(1, 2, 96), fast.new_cache(2, 8), torch.tensor([slot]), torch.tensor([start]))
    with pytest.raises(ValueError, match="do not fit"):
        fast(noise(1, 2, 95), fast.new_cache(2, 8), torch.tensor([0]), torch.tensor([0]))


@pytest.mark.parametrize("pieces", [[600], [1, 0, 2, 590, 7]])
def test_convolutions(variant, pieces):
    w = seeded_weights()
    snake = Snake(3 * noise(33).abs(), noise(33, seed=1).abs())
    reference = Chain(
        [
            conv(w / 0, 5, 33, 7),
            Residual(
                conv(w / 1, 33, 20, 7, dilation=3, padding="same", activation=snake),
                conv(w / 2, 20, 33, 1, activation=nn.GELU()),
            ),
            conv(w / 3, 33, 33, 7, groups=33, padding="same"),
            conv(w / 6, 33, 64, 1),
            Residual(conv(w / 7, 64, 80, 7, dilation=9, padding="same"), conv(w / 8, 80, 64, 11, dilation=3)),
            conv(w / 9, 64, 64, 16, activation=nn.SiLU()),
            conv(w / 10, 64, 33, 1),
            Upsample(w / 4, 33, 6, 11, 5, trim=3, activation=nn.SiLU()),
            conv(w / 5, 6, 1, 4, padding="ahead", activation=nn.LeakyReLU(0.1)),
        ]
    )
    fast, x = copy.deepcopy(reference), 2 * noise(600, 5)
    use_kernels(fast, variant.float32, TEAM)

    def run(layers, pieces):
        carry, outputs = Carry(), []
        for index, piece in enumerate(x.split(pieces), start=1):
            carry.last = index == len(pieces)
            outputs.append(layers(piece, carry))
        return torch.cat(outputs)

    assert snr_db(run(reference, [600]), run(fast, pieces)) > 105


def test_callers_who_share_a_team_each_get_their_own_result():
    layer = KernelLinear(linear_of(noise(300, 64)), chosen_variant().int8, TEAM)
    inputs = [noise(9, 64, seed=seed) for seed in range(4)]
    expected, agreed = [layer(x) for x in inputs], []

    def repeat(x, y):
        agreed.append(all(torch.equal(layer(x), y) for _ in range(300)))

    threads = [threading.Thread(target=repeat, args=pair) for pair in zip(inputs, expected, strict=True)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert agreed == [True] * 4


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({"cpu.max": "250000 100000\n"}, 2),
        ({"cpu.max": "50000 100000\n"}, 1),
        ({"cpu.max": "max 100000\n"}, None),
        ({"cpu/cpu.cfs_quota_us": "400000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 4),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, None),
        ({"cpu.max": "800000 100000\n", "slice/cpu.max": "300000 100000\n", "slice/unit/cpu.max": "max 100000\n"}, 3),
    ],
)
def test_a_container_quota_is_read(tmp_path, files, cores):
    for name, text in (files | {"membership": "0::/slice/unit\n"}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert cpu_quota(tmp_path, tmp_path / "membership") == cores


def test_settings_that_cannot_be_met_are_errors(monkeypatch):
    monkeypatch.setenv("XINFERENCE_TTS_KERNELS", "amx")
    with pytest.raises(InvalidRequest, match="plain"):
        chosen_variant()
    monkeypatch.setenv("XINFERENCE_TTS_THREADS", "many")
    with pytest.raises(InvalidRequest, match="XINFERENCE_TTS_THREADS"):
        thread_count()
