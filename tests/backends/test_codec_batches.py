"""Streams share the codec's batches, and none hears its neighbours."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
import torch

from tests.support.signals import snr_db, voiced
from tests.support.timing import until
from xinference_tts_plugin import SynthesisFailed, catalog, load
from xinference_tts_plugin.backends import place, resolve_placement
from xinference_tts_plugin.backends.cuda import codec
from xinference_tts_plugin.backends.pytorch import TorchRunner
from xinference_tts_plugin.modeling.family import Clip, SegmentInput

CODES = 200  # every tiny codec has as many


@pytest.fixture(scope="module", params=["qwen3-base", "qwen3-customvoice", "fish-1.5", "fishaudio-s2", "spark-0.5b"])
def streams(request, checkpoint):
    """A runner, and (n, frames) -> the state of a stream that has come so far, in the n-th of three voices."""
    family = catalog.open_family(checkpoint(request.param))[1]
    runner = place(family, resolve_placement("cpu", "float32", "exact", "torch"), 1)
    clips = [Clip(voiced(0.4 + n / 4), 24000 - 5000 * n, "Oh.") for n in range(3)]
    voices = [family.prepare_voice(next(iter(family.capabilities.presets), clip)) for clip in clips]

    def start(n, frames):
        segment = SegmentInput("", voices[n], None, None, None, family.capabilities.sampling, 0, True)
        state = family.start_codec(segment, None)
        if frames:
            runner.decode(random_codes(runner, n, frames), state)
        return state

    with torch.inference_mode():
        yield runner, start


def random_codes(runner, seed, *shape):
    return np.random.default_rng(seed).integers(CODES, size=(*shape, runner.family.codebooks))


def in_batches(decode, codes, states, cuts):
    return np.concatenate([decode(chunk, states) for chunk in np.split(codes, cuts, axis=1)], axis=1)


def alone(runner, codes, states):
    return np.stack([runner.decode(chunk, state) for chunk, state in zip(codes, states, strict=True)])


@pytest.mark.parametrize("so_far", [(0, 0, 0), (60, 75, 111)])
def test_a_batch_gives_each_stream_its_own_audio_to_the_end(streams, so_far):
    runner, start = streams
    codes, results = random_codes(runner, 9, 3, 70), []
    for decode in (partial(alone, runner), runner.decode_batch):
        states = [start(n, frames) for n, frames in enumerate(so_far)]
        most = in_batches(decode, codes[:, :-3], states, [1, 3, 40])
        for state in states:
            state.last = True
        results.append(np.concatenate([most, decode(codes[:, -3:], states)], axis=1))
    assert min(map(snr_db, *results)) > 100


def test_not_a_bit_depends_on_a_neighbour_even_one_that_is_not_finite(streams):
    runner, start = streams
    codes, others = random_codes(runner, 1, 2, 9), random_codes(runner, 2, 2, 9)
    others[0] = codes[0]
    broken = start(2, 90)
    for tensor in broken.tensors.values():
        if tensor.is_floating_point():
            tensor.fill_(torch.nan)
    expected = in_batches(runner.decode_batch, codes, [start(0, 60), start(1, 70)], [4])
    actual = in_batches(runner.decode_batch, others, [start(0, 60), broken], [4])
    assert np.array_equal(expected[0], actual[0]) and np.isnan(actual[1]).any()


class Uncaptured:
    """Runs a graph's function on its fixed inputs, which is all that a CPU can do."""

    def __init__(self, function, examples, pool, state):
        self.function, self.inputs = function, [example.clone() for example in examples]

    def __call__(self):
        return self.function(*self.inputs)


@pytest.mark.parametrize("count", [1, 3, codec.MOST_STREAMS + 1])
def test_states_pass_through_the_graphs_buffers_unharmed(streams, monkeypatch, count):
    runner, start = streams
    monkeypatch.setattr(codec, "Graph", Uncaptured)
    family, first = runner.family, runner.family.look_ahead + 1
    codes = random_codes(runner, 5, count, first + 6)
    example = torch.from_numpy(codes[0, :first])
    captured = codec.CapturedCodec(family.codec, example, start(0, 0), 256, causal=first == 1, pool=None)
    monkeypatch.setattr(codec.StreamState, "split", None)  # only a chunk that has no graph needs it
    expected, actual = (
        in_batches(decode, codes, [start(n % 3, 0) for n in range(count)], [first, first + 4])
        for decode in (partial(alone, runner), lambda chunk, states: captured(torch.from_numpy(chunk), states).numpy())
    )
    assert min(map(snr_db, expected, actual)) > 100


@pytest.mark.parametrize("faulty", [False, True])
def test_the_engine_batches_chunks_and_a_fault_fails_one_stream(tiny, checkpoint, monkeypatch, faulty):
    kind, requests = "qwen3-customvoice", [{"text": "Hello.", "seed": n, "max_new_tokens": 20 + n} for n in range(4)]
    expected = [tiny(kind).synthesize(**request) for request in requests]
    monkeypatch.setattr(TorchRunner, "codec_batch", 64)
    with load(checkpoint(kind), backend="torch", device="cpu") as model, ThreadPoolExecutor(4) as pool:
        sizes, step, bad = [], TorchRunner.step, torch.from_numpy(expected[0].codes[:, 10])

        def check(_, arguments):
            sizes.append(len(arguments[0]) if arguments[0].dim() == 3 else 1)
            if faulty and (arguments[0] == bad).all(-1).any():
                raise RuntimeError("a bad frame")

        def together(*call):
            until(lambda: sizes or model._engine.load()["queued"] == 4)
            return step(*call)

        model._family.codec.register_forward_pre_hook(check)
        monkeypatch.setattr(TorchRunner, "step", together)
        results = [pool.submit(model.stream(**request).collect) for request in requests]
        for speech, result in list(zip(expected, results, strict=True))[faulty:]:
            assert snr_db(speech.audio, result.result().audio) > 100
        assert isinstance(results[0].exception(), SynthesisFailed) == faulty
    assert max(sizes) > 1
