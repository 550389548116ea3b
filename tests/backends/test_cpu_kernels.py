"""Every variant that this processor can run, against the PyTorch path."""

import copy
import threading
from contextlib import nullcontext
from dataclasses import replace
from types import SimpleNamespace

import gguf
import pytest
import torch
from torch import nn

from tests.support.signals import snr_db
from tests.support.stacks import CONFIGS, noise, optimized, run_in_pieces, seeded, seeded_transformer
from xinference_tts_plugin import InvalidRequest
from xinference_tts_plugin.backends.cpu import overlap, tiles, variants
from xinference_tts_plugin.backends.cpu.depth_decoder import KernelDepthDecoder
from xinference_tts_plugin.backends.cpu.layers import KernelLinear
from xinference_tts_plugin.backends.cpu.primitives import I8, I32
from xinference_tts_plugin.backends.cpu.quantizing import ROTATION
from xinference_tts_plugin.backends.cpu.runner import use_kernels
from xinference_tts_plugin.backends.cpu.thread_pool import WORKERS, ThreadPool
from xinference_tts_plugin.backends.cpu.transformer import KernelTransformer
from xinference_tts_plugin.backends.cpu.variants import VARIANTS, available_variants, chosen_variant
from xinference_tts_plugin.backends.cpu.vectors import Vector
from xinference_tts_plugin.backends.threads import thread_count
from xinference_tts_plugin.modeling.depth_decoder import DepthDecoder
from xinference_tts_plugin.modeling.layers import SnakeBeta
from xinference_tts_plugin.modeling.passes import linear_of
from xinference_tts_plugin.modeling.sampler import Sampler, SamplingBatch, TopPMode
from xinference_tts_plugin.modeling.streaming import Chain, Conv, Residual, StreamState, Upsample
from xinference_tts_plugin.modeling.transformer import Transformer
from xinference_tts_plugin.utils.cgroups import cpu_quota

POOL = ThreadPool(3)


@pytest.fixture(params=available_variants().values(), ids=available_variants())
def variant(request):
    return request.param


@pytest.mark.parametrize(("rows", "inputs", "outputs"), [(1, 32, 32), (15, 50, 71), (401, 200, 1), (0, 8, 8)])
def test_linear(variant, rows, inputs, outputs):
    layer, x = linear_of(noise(outputs, inputs), noise(outputs, seed=1)), noise(rows, inputs, seed=2)
    for kind, floor in ((variant.float32, 120), (variant.int8, 39), (variant.int4, 18)):
        y = KernelLinear(layer, kind, POOL)(x)
        assert y.shape == (rows, outputs)
        assert rows == 0 or snr_db(layer(x), y) > floor


@pytest.fixture(params=[variant.int16 for variant in VARIANTS if variant.int16], ids=lambda kind: kind.__name__)
def int16(request):
    """These tiles name no instruction, so any processor can check them all."""
    return request.param


@pytest.mark.parametrize(("rows", "inputs", "outputs"), [(1, 1, 32), (15, 129, 71), (401, 300, 1), (0, 8, 8)])
def test_linear_in_int16(int16, rows, inputs, outputs):
    layer, x = linear_of(noise(outputs, inputs), noise(outputs, seed=1)), noise(rows, inputs, seed=2)
    y = KernelLinear(layer, int16, POOL)(x)
    assert y.shape == (rows, outputs)
    assert rows == 0 or snr_db(layer(x), y) > 75


@pytest.mark.parametrize("kind", [variants.Q8Vnni, variants.Q8Avx2, variants.Q8Plain])
@pytest.mark.parametrize(("rows", "inputs", "outputs"), [(1, 32, 32), (15, 161, 71), (401, 288, 1)])
def test_weights_from_a_q8_0_file_are_kept_as_they_are(kind, rows, inputs, outputs):
    q8, x = gguf.GGMLQuantizationType.Q8_0, noise(rows, inputs, seed=2)
    blocks = noise(outputs, inputs + -inputs % 32).numpy()
    blocks[:, inputs:] = 0
    weight = torch.from_numpy(gguf.dequantize(gguf.quantize(blocks, q8), q8))[:, :inputs]
    layer = KernelLinear(linear_of(weight), kind, POOL)
    assert snr_db(x @ weight.T, layer(x)) > 75  # quantised anew, they would give 45
    assert torch.equal(layer(x)[-1:], layer(x[-1:]))


def test_int16_holds_the_largest_sums_and_keeps_zeros_and_nan(int16):
    x = torch.cat([noise(5, 256).sign(), 1e6 * torch.eye(256)[:2], 1e-9 * noise(2, 256), torch.zeros(1, 256)])
    layer = KernelLinear(linear_of(x), int16, POOL)  # each row meets itself, which gives the product of the norms
    assert torch.allclose(layer(x).diagonal(), x.square().sum(1), rtol=1e-3, atol=0)
    x[1, 200] = torch.nan
    assert layer(x).isnan().all(1).tolist() == [row == 1 for row in range(len(x))]


def test_convolutions_in_int16_give_the_same_bits_in_any_chunks(int16):
    reference = optimized(seeded(Chain(Conv(131, 64, 7, dilation=3), SnakeBeta(64), Upsample(64, 9, 4, 2))))
    fast, x, state = copy.deepcopy(reference), noise(250, 131), StreamState()
    use_kernels(fast, int16, POOL)
    whole = fast(x, StreamState())
    assert snr_db(reference(x, StreamState()), whole) > 70
    assert torch.equal(torch.cat([fast(part, state) for part in x.split([1, 0, 7, 242])]), whole)


def test_a_grouped_convolution(variant):
    reference, x = seeded(nn.Sequential(nn.Conv1d(30, 21, 5, groups=3))), noise(2, 30, 17)
    use_kernels(fast := copy.deepcopy(reference), variant.float32, POOL)
    assert not list(fast.parameters()) and snr_db(reference(x), fast(x)) > 120


def test_avx2s_pairs_of_products_do_not_saturate(variant):
    """The largest weights meet neighbours of every size, whose rounding may add up."""
    sizes = torch.linspace(0, 1, 500)[:, None]
    rotated = torch.stack([sizes, 1 - sizes], dim=2).repeat(1, 32, 1).flatten(1)
    weight, x = torch.ones(1, 64) @ ROTATION.T, rotated @ ROTATION.T
    assert torch.allclose(KernelLinear(linear_of(weight), variant.int8, POOL)(x), x @ weight.T, rtol=0.02)


def test_sums_do_not_saturate_at_the_extremes(variant):
    extremes = noise(40, 64).sign() @ ROTATION.T  # every value is the largest once it has been rotated
    for kind, floor in ((variant.int8, 45), (variant.int4, 45)):
        assert snr_db(extremes @ extremes.T, KernelLinear(linear_of(extremes), kind, POOL)(extremes)) > floor


def test_an_outlier_does_not_drown_the_inputs_beside_it(variant):
    weight, x = noise(50, 128), noise(20, 128, seed=1)
    weight[:, ::64], x[:, ::64] = 0, 30
    assert snr_db(x @ weight.T, KernelLinear(linear_of(weight), variant.int8, POOL)(x)) > 29  # unrotated: 23


def test_int8_keeps_zeros_and_passes_nan_on(variant):
    weight, x = noise(8, 64), noise(3, 64, seed=1)
    weight[2], x[0], x[1, 40] = 0, 0, torch.nan
    y = KernelLinear(linear_of(weight), variant.int8, POOL)(x)
    assert y.isnan().all(1).tolist() == [False, True, False]
    assert not y[0].any()
    assert y[2, 2] == 0


def portable_sdot(code, sums, weights, inputs, quad):
    def widened(quads):
        return code.b.sext(code.b.bitcast(quads, Vector(I8, 32)), Vector(I32, 32))

    products = code.b.mul(widened(weights), widened(code.pick(inputs, [quad] * 8)))
    return code.b.add(sums, code.add_pairs(code.add_pairs(products)))


@pytest.mark.parametrize("precision", ["int8", "int4"])
def test_neon_tiles_give_the_bits_of_plain_ones(precision, monkeypatch):
    """On a processor that lacks `sdot`, this checks all but that instruction. scripts/emulate_arm.sh checks it too."""
    if "neon" not in available_variants():
        monkeypatch.setattr(tiles, "_sdot", portable_sdot)
    kinds = {variant.name: getattr(variant, precision) for variant in VARIANTS}
    layer, x = linear_of(noise(71, 200), noise(71, seed=1)), noise(7, 200, seed=2)
    assert torch.equal(KernelLinear(layer, kinds["neon"], POOL)(x), KernelLinear(layer, kinds["plain"], POOL)(x))


@pytest.mark.parametrize(
    ("system", "capabilities", "names"),
    [
        ("linux", 0x10119FFF, ["neon", "plain"]),  # Neoverse N1
        ("linux", 0x8FF, ["plain"]),  # Cortex-A72
        ("darwin", None, ["neon", "plain"]),
        ("win32", None, ["plain"]),
    ],
)
def test_neon_is_offered_where_arm_has_the_dot_product(system, capabilities, names, monkeypatch):
    libc = SimpleNamespace(getauxval={16: capabilities}.get)
    monkeypatch.setattr(variants, "ARM", True)
    monkeypatch.setattr(variants, "sys", SimpleNamespace(platform=system))
    monkeypatch.setattr(variants, "ctypes", SimpleNamespace(CDLL=lambda name: libc))
    assert list(available_variants()) == names


@pytest.mark.parametrize("name", CONFIGS)
def test_transformer(variant, name):
    reference, x = seeded_transformer(name), noise(3, 150, CONFIGS[name].width)
    expected, capacity = run_in_pieces(reference, x, 150), 150 if CONFIGS[name].window is None else 23
    for kind, floor in ((variant.float32, 90), (variant.int8, 28)):
        fast = KernelTransformer(copy.deepcopy(reference), kind, POOL)
        assert snr_db(expected, run_in_pieces(fast, x, [1, 2, 130, 17], capacity)) > floor


@pytest.mark.parametrize("head_dim", [64, 80, 128])
def test_attention_with_heads_of_a_vector_and_more(head_dim):
    reference, x = optimized(seeded(Transformer(replace(CONFIGS["qwen3"], head_dim=head_dim)))), noise(2, 150, 96)
    fast = KernelTransformer(copy.deepcopy(reference), chosen_variant().float32, POOL)
    assert snr_db(run_in_pieces(reference, x, 150), run_in_pieces(fast, x, [1, 149])) > 90


def test_a_transformer_in_int4_is_smaller_and_still_follows():
    reference, x, variant = seeded_transformer("qwen3"), noise(2, 20, 96), chosen_variant()
    fine, mixed = (KernelTransformer(copy.deepcopy(reference), variant.int8, POOL, c) for c in (None, variant.int4))
    assert mixed.weights.gate_up.tiles.nbytes < 0.55 * fine.weights.gate_up.tiles.nbytes
    assert snr_db(run_in_pieces(reference, x, 20), run_in_pieces(mixed, x, [1, 19])) > 14


@pytest.mark.parametrize("wide", [96, 130])
def test_a_depth_decoder_in_one_call_draws_what_the_reference_draws(wide):
    sampler = Sampler(TopPMode.AFTER_TOP_K)
    reference = seeded(DepthDecoder(CONFIGS["qwen3"], sampler, inputs=wide, ids=50, first=1, count=4, shared=False))
    for layer in [*reference.heads, *reference.embeddings]:
        layer.weight *= layer.weight.shape[1] ** 0.5  # to a deviation of 1
    optimized(reference)
    fast = KernelDepthDecoder(copy.deepcopy(reference), chosen_variant().int8, POOL, None)
    settings, rows = torch.tensor([[8.0, 20, 0.9, 2.0]]).repeat(30, 1), torch.arange(30)
    inputs = noise(30, 2, wide), SamplingBatch(settings, rows, rows, rows < 0), noise(30, 4, 50, seed=3) > 0
    expected = reference.generate(*inputs)
    assert snr_db(torch.stack(expected.logits), fast.generate(*inputs, forced=expected.codes).logits) > 28
    assert (fast.generate(*inputs).codes == expected.codes).float().mean() > 0.8


def test_batching_and_splitting_change_no_bit(variant):
    fast, x = KernelTransformer(seeded_transformer("qwen3"), variant.int8, POOL), noise(7, 12, 96)
    assert torch.equal(run_in_pieces(fast, x, 12)[4], run_in_pieces(fast, x[4:5], 1)[0])


def test_a_row_outside_the_cache_is_refused_before_memory_is_touched():
    fast = KernelTransformer(seeded_transformer("qwen3"), chosen_variant().int8, POOL)
    for slot, start in ((2, 0), (-1, 0), (0, 7)):
        with pytest.raises(IndexError):
            fast(noise(1, 2, 96), fast.new_cache(2, 8), torch.tensor([slot]), torch.tensor([start]))
    with pytest.raises(ValueError, match="do not fit"):
        fast(noise(1, 2, 95), fast.new_cache(2, 8), torch.tensor([0]), torch.tensor([0]))


@pytest.mark.parametrize("pieces", [[600], [1, 0, 2, 590, 7]])
def test_convolutions(variant, pieces):
    reference = Chain(
        Conv(5, 33, 7),
        Residual(SnakeBeta(33), Conv(33, 20, 7, dilation=3, padding="same"), nn.GELU(), Conv(20, 33, 1)),
        Conv(33, 33, 7, groups=33, padding="same"),
        Conv(33, 64, 1, bias=False),
        Residual(Conv(64, 80, 7, dilation=9, padding="same"), Conv(80, 64, 11, dilation=3)),
        nn.SiLU(),
        Conv(64, 64, 16),
        Conv(64, 33, 1),
        nn.SiLU(),
        Upsample(33, 6, 11, 5, trim=3),
        nn.LeakyReLU(0.1),
        Conv(6, 1, 4, padding="ahead"),
    )
    optimized(seeded(reference))
    fast, x = copy.deepcopy(reference), 2 * noise(600, 5)
    use_kernels(fast, variant.float32, POOL)

    def run(layers, pieces):
        state, outputs = StreamState(), []
        for index, piece in enumerate(x.split(pieces), start=1):
            state.last = index == len(pieces)
            outputs.append(layers(piece, state))
        return torch.cat(outputs)

    assert snr_db(run(reference, [600]), run(fast, pieces)) > 105


@pytest.mark.parametrize("counted", [0, 2, 4])
def test_callers_who_share_a_pool_each_get_their_own_result(counted):
    layer = KernelLinear(linear_of(noise(300, 64)), chosen_variant().int8, POOL)
    inputs = [noise(9, 64, seed=seed) for seed in range(4)]
    expected, agreed = [layer(x) for x in inputs], []

    def repeat(index):
        if index % 2:
            POOL.use_second_lane()
        with POOL.calling() if index < counted else nullcontext():
            agreed.append(all(torch.equal(layer(inputs[index]), expected[index]) for _ in range(300)))

    threads = [threading.Thread(target=repeat, args=(index,)) for index in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert agreed == [True] * 4


@pytest.mark.parametrize(
    ("threads", "all_cores", "one_fewer", "pays"),
    [(2, 0.013, 0.016, True), (2, 0.022, 0.043, False), (2, 0.0001, 0.0001, False), (1, 0.02, 0.02, False)],
)
def test_the_codec_gets_a_core_where_the_transformers_hardly_miss_it(threads, all_cores, one_fewer, pays, monkeypatch):
    pool, backbone, clock = ThreadPool(threads), seeded_transformer("qwen3"), [0.0]

    def step(*_):
        clock[0] += all_cores if pool.wake()[WORKERS] == threads - 1 else one_fewer

    backbone.register_forward_hook(step)
    monkeypatch.setattr(overlap, "time", SimpleNamespace(perf_counter=lambda: clock[0]))
    assert overlap.overlap_pays(backbone, pool) == pays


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
