"""What sampling means, held against both the PyTorch sampler and its CPU kernel."""

import random

import pytest
import torch

from tests.support.stacks import draw_of, noise
from xinference_tts_plugin.backends.cpu.sampler import KernelSampler
from xinference_tts_plugin.modeling.sampler import Sampler, Sampling, TopPMode

SHARES = torch.tensor([0.05, 0.4, 0.1, 0.25, 0.2])  # by rank: ids 1, 3, 4, 2, 0


@pytest.fixture(params=["pytorch", "kernel"])
def make(request):
    return Sampler if request.param == "pytorch" else lambda *arguments: KernelSampler(Sampler(*arguments))


def frequencies(sampler, sampling, rows=8000):
    tokens = sampler(SHARES.log().expand(rows, -1), draw_of([sampling] * rows), 0)
    return torch.bincount(tokens, minlength=len(SHARES)) / rows


@pytest.mark.parametrize(
    ("top_p_mode", "sampling", "kept"),
    [
        (TopPMode.AFTER_TOP_K, Sampling(), [0, 1, 2, 3, 4]),
        (TopPMode.AFTER_TOP_K, Sampling(temperature=2.0, top_k=3), [1, 3, 4]),
        (TopPMode.AFTER_TOP_K, Sampling(top_p=0.7), [1, 3, 4]),  # the id that crosses p stays
        (TopPMode.AFTER_TOP_K, Sampling(top_k=3, top_p=0.7), [1, 3]),  # 0.65 / 0.85 is past p
        (TopPMode.WHOLE, Sampling(top_k=3, top_p=0.7), [1, 3, 4]),  # 0.65 is not
        (TopPMode.WHOLE, Sampling(temperature=0.5, top_p=0.7), [1, 3]),
        (TopPMode.UNTEMPERED, Sampling(top_p=0.7), [1, 3]),  # the id that crosses p goes
        (TopPMode.UNTEMPERED, Sampling(temperature=0.5, top_p=0.9), [1, 3, 4]),
        (TopPMode.UNTEMPERED, Sampling(top_p=0.1), [1]),  # but never the best one
    ],
)
def test_draws_follow_the_distribution(make, top_p_mode, sampling, kept):
    expected = torch.zeros(len(SHARES))
    expected[kept] = SHARES[kept] ** (1 / sampling.temperature)
    observed = frequencies(make(top_p_mode), sampling)
    assert observed.nonzero().flatten().tolist() == kept
    assert (observed - expected / expected.sum()).abs().max() < 0.02


def test_penalty_and_ban_apply_before_the_greedy_choice(make):
    logits = torch.tensor([[3.0, 2.0, 0.0], [-1.0, -1.5, -9.0], [3.0, 2.0, 0.0], [3.0, 2.0, 0.0]])
    seen = torch.tensor([[True, False, False]] * 4)
    banned = torch.tensor([[False] * 3] * 3 + [[True, True, False]])
    draw = draw_of([Sampling(temperature=0, repetition_penalty=penalty) for penalty in (2, 2, 1.2, 1)])
    assert make(TopPMode.WHOLE)(logits, draw, 0, seen=seen, banned=banned).tolist() == [1, 1, 0, 2]


def test_a_repeated_id_is_drawn_again_once_from_all_the_others(make):
    rows, repeated = 20000, torch.tensor([False, True, False, True, False])
    draw = draw_of([Sampling(top_k=3)] * rows)
    tokens = make(TopPMode.WHOLE)(SHARES.log().expand(rows, -1), draw, 0, repeated=repeated.expand(rows, -1))
    first = SHARES * torch.tensor([0, 1, 0, 1, 1]) / 0.85
    expected = first * ~repeated
    for rejected in (1, 3):  # the second draw ignores top-k, and may be the other repeated id
        expected += first[rejected] * SHARES * (torch.arange(5) != rejected) / (1 - SHARES[rejected])
    assert (torch.bincount(tokens) / rows - expected).abs().max() < 0.01


def test_greedy_and_the_only_possible_id_are_never_rejected(make):
    banned = torch.tensor([[False] * 5, [True, False, True, True, True], [False] * 5, [False] * 5])
    repeated = torch.tensor([[True] * 5] * 3 + [[False] * 5])
    draw = draw_of([Sampling(temperature=0), Sampling(), Sampling(top_k=1), Sampling(top_k=1)])
    tokens = make(TopPMode.WHOLE)(SHARES.log().expand(4, -1), draw, 0, banned=banned, repeated=repeated)
    assert (tokens == 1).tolist() == [True, True, False, True]


def test_a_draw_is_addressed_by_seed_step_and_codebook(make):
    sampler, flat = make(TopPMode.WHOLE), torch.zeros(4, 5000)
    draw = draw_of([Sampling()] * 4, seeds=[7, 8, 7, 7], steps=[3, 3, 4, 3])
    first, other_seed, other_step, same = sampler(flat, draw, 0).tolist()
    assert first == same
    assert len({first, other_seed, other_step, sampler(flat, draw, 1)[0].item()}) == 4


def test_logits_that_are_not_finite_mark_their_row_alone(make):
    logits, draw = noise(3, 10), draw_of([Sampling()] * 3)
    logits[1, 4] = torch.nan
    tokens = make(TopPMode.WHOLE)(logits, draw, 0)
    assert draw.not_finite.tolist() == [False, True, False]
    assert 0 <= tokens[1] < 10


@pytest.mark.parametrize("top_p_mode", TopPMode)
def test_the_kernel_chooses_what_pytorch_does_in_a_mixed_batch(top_p_mode):
    rng, rows = random.Random(0), 300
    options = [0, 0.3, 1, 1.7], [0, 1, 25, 50, 400, 5000], [0.2, 0.8, 1], [1, 1.5]
    settings = [Sampling(*map(rng.choice, options)) for _ in range(rows)]
    draw = draw_of(settings, [rng.getrandbits(63) for _ in range(rows)], [rng.randrange(9000) for _ in range(rows)])
    logits = (3 * noise(rows, 1001)).round(decimals=1)  # with ties
    masks = {"seen": noise(rows, 1001, seed=1) > 1, "banned": noise(rows, 1001, seed=2) > 0.5}
    masks["repeated"] = noise(rows, 1001, seed=3) > 0.5
    sampler = Sampler(top_p_mode)
    assert KernelSampler(sampler)(logits, draw, 5, **masks).tolist() == sampler(logits, draw, 5, **masks).tolist()
