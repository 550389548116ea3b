"""However a segment's codes are cut into chunks, each codec gives the audio that its family promises."""

from functools import cache

import numpy as np
import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st

from tests.support.signals import snr_db, voiced
from xinference_tts_plugin import catalog
from xinference_tts_plugin.backends import place, resolve_placement
from xinference_tts_plugin.modeling.family import Clip, SegmentInput

CODES = 200  # every tiny codec has as many
SAME, INT16, NEAR = 80, 65, 50  # dB
# A kind, whether it streams, how close to one chunk it comes, and frames enough to outlast its window or look-ahead.
CASES = [
    pytest.param("qwen3-base", True, SAME, 14, id="qwen3"),
    pytest.param("fish-1.5", True, SAME, 10, id="fish"),
    pytest.param("fishaudio-s1", True, SAME, 10, id="fishaudio"),
    pytest.param("spark-0.5b", False, SAME, 90, id="spark-whole"),
    pytest.param("spark-0.5b", True, NEAR, 90, id="spark-stream"),
    pytest.param("cosyvoice3-0.5b", False, SAME, 12, id="cosyvoice3-whole"),
    pytest.param("cosyvoice3-0.5b", True, NEAR, 16, id="cosyvoice3-stream"),
]
FLOAT_CASES = [case for case in CASES if "cosyvoice3" not in case.id]  # its codec is partly int8 on the CPU backend


@pytest.fixture(scope="module")
def decoders(checkpoint):
    @cache
    def decoder(kind, quantization, backend="auto"):
        family = catalog.open_family(checkpoint(kind))[1]
        runner = place(family, resolve_placement("cpu", "float32", quantization, backend), 1)
        voice = family.prepare_voice(next(iter(family.capabilities.presets), Clip(voiced(0.5), 24000, "Oh.")))

        @torch.inference_mode()
        def decode(seed, frames, cuts, live):
            codes = np.random.default_rng(seed).integers(CODES, size=(frames, family.codebooks))
            state = family.start_codec(
                SegmentInput("", voice, None, None, None, family.capabilities.sampling, 0, live), None
            )
            chunks = [runner.decode(chunk, state) for chunk in np.split(codes, cuts)[:-1]]
            state.last = True
            samples = np.concatenate([*chunks, runner.decode(np.split(codes, cuts)[-1], state)])
            assert len(samples) == frames * family.frame_samples
            return samples

        return decode

    return decoder


@pytest.mark.parametrize("quantization", ["exact", "int8"])
@pytest.mark.parametrize(("kind", "live", "floor", "longest"), CASES)
def test_any_cutting_gives_the_audio_of_one_chunk(decoders, kind, live, floor, longest, quantization):
    decode = decoders(kind, quantization)

    @settings(max_examples=6, derandomize=True, database=None, deadline=None)
    @given(st.integers(0, 999), st.integers(1, longest), st.lists(st.integers(0, longest), min_size=1, max_size=6))
    @example(0, 1, [0, 1])  # nothing in the first chunk, and nothing in the last
    @example(1, longest, range(0, longest, 1 + longest // 20))
    def check(seed, frames, cuts):
        whole = decode(seed, frames, [], live)
        assert snr_db(whole, decode(seed, frames, sorted(cut % (frames + 1) for cut in cuts), live)) > floor

    check()


@pytest.mark.parametrize(("kind", "live", "floor", "longest"), FLOAT_CASES)
def test_the_cpu_backends_chunks_give_the_reference_paths_whole(decoders, kind, live, floor, longest):
    whole = decoders(kind, "exact")(0, longest, [], live)
    for quantization, least in (("exact", floor), ("int8", min(floor, INT16))):
        assert snr_db(whole, decoders(kind, quantization, "cpu")(0, longest, [1, 3, longest // 2], live)) > least
