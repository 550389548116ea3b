import copy
import gc
import weakref

import numpy as np
import pytest
import torch

from tests.support.signals import snr_db, voiced
from tests.support.stacks import noise
from tests.tiny.cosyvoice3 import CHUNK, CODES
from xinference_tts_plugin.backends import Placement, place
from xinference_tts_plugin.backends.cpu.attention import KernelAttention
from xinference_tts_plugin.backends.cpu.layers import KernelLinear
from xinference_tts_plugin.backends.cpu.runner import quantize_codec, use_kernels
from xinference_tts_plugin.backends.cpu.thread_pool import shared_pool
from xinference_tts_plugin.backends.cpu.variants import available_variants
from xinference_tts_plugin.modeling.family import Clip, SegmentInput
from xinference_tts_plugin.modeling.sampler import Sampling
from xinference_tts_plugin.modeling.streaming import StreamState
from xinference_tts_plugin.thirdparty.cosyvoice3 import CosyVoice3
from xinference_tts_plugin.thirdparty.cosyvoice3.flow import STEPS
from xinference_tts_plugin.thirdparty.cosyvoice3.language_model import CosyGeneration
from xinference_tts_plugin.thirdparty.cosyvoice3.source import SourceState
from xinference_tts_plugin.thirdparty.cosyvoice3.tags import END_OF_PROMPT, TAGS

KIND = "cosyvoice3-0.5b"
TEXT = "The ferry leaves at nine."
STEP = torch.tensor(3)
TOKENS = torch.randint(CODES, (33, 1), generator=torch.Generator().manual_seed(0))


@pytest.fixture(autouse=True)
def inference_mode():
    with torch.inference_mode():
        yield


@pytest.fixture
def family(checkpoint):
    return CosyVoice3.open(checkpoint(KIND), cache_gigabytes=1).optimize()


@pytest.fixture
def voice(family):
    return family.prepare_voice(Clip(voiced(0.9), 24000, "Words."))


def segment_input(voice, text=TEXT, instruct=None, live=True):
    return SegmentInput(text, voice, None, instruct, None, Sampling(), 0, live)


def decoded(family, voice, cuts, live=True):
    """Each chunk's samples, and the mel frames that the estimator was run on in each."""
    solved, chunks = [], []
    hook = family.codec.flow.estimator.register_forward_pre_hook(
        lambda _, inputs: solved.append(inputs[0].shape[1]) if inputs[1] == 0 else None
    )
    state, parts = family.start_codec(segment_input(voice, live=live), None), TOKENS.split(cuts)
    for index, part in enumerate(parts, start=1):
        state.last = index == len(parts)
        chunks.append(family.codec(part, state))
    hook.remove()
    return chunks, solved


@pytest.mark.parametrize(
    ("transcript", "instruct", "lead", "after", "continues"),
    [
        ("Words.", None, "You are a helpful assistant.", "Words.", True),
        (None, None, "You are a helpful assistant.", "", False),
        ("Words.", "Whisper.", "You are a helpful assistant. Whisper.", "", False),
    ],
    ids=["zero-shot", "cross-lingual", "instruct"],
)
def test_the_preamble_is_built_for_each_mode(family, transcript, instruct, lead, after, continues):
    voice, encode = family.prepare_voice(Clip(voiced(1), 24000, transcript)), family.tokenizer.encode
    text = family.model.text_embedding(torch.tensor([*encode(lead), END_OF_PROMPT, *encode(after), *encode(TEXT)]))
    speech = family.model.speech_embedding.weight[[CODES, CODES + 2, *(voice.tokens if continues else [])]]
    assert torch.equal(
        family.begin(segment_input(voice, instruct=instruct)).pending, torch.cat([speech[:1], text, speech[1:]])
    )


@pytest.mark.parametrize("rate", [8000, 24000, 44100])
def test_a_reference_has_two_mel_frames_for_each_token(family, rate):
    voice = family.prepare_voice(Clip(voiced(2, rate), rate))
    assert (len(voice.tokens), voice.mel.shape) == (50, (100, 80))


def test_tags_pass_through_the_front_end_and_control_tokens_do_not(tiny, family):
    assert (len(TAGS), TAGS["[breath]"], TAGS["[AA]"], TAGS["[ǜ]"]) == (276, 151647, 151664, 151923)
    text = "Wait [breath] <strong>one</strong> [M][IH1][N][AH0][T]<|endofprompt|> more."
    (segment,) = tiny(KIND).synthesize(text, max_new_tokens=2).segments
    tags = ["[breath]", "<strong>", "</strong>", "[M]", "[IH1]", "[N]", "[AH0]", "[T]"]
    for spoken in (segment.spoken, text):
        assert [token for token in family.tokenizer.encode(spoken) if token > 150000] == [TAGS[tag] for tag in tags]


def test_a_reading_knows_only_its_own_tokens_and_keeps_to_its_lengths(family, voice):
    assert not any(family.begin(segment_input(voice)).controls()[name].any() for name in ("seen", "repeated"))
    reading, embedding = CosyGeneration(torch.zeros(1, 4), 1, family.config.llm), torch.zeros(4)
    kept, may_stop = [], []
    for token in [7, *[1, 2] * 4, 9, 28, *range(100, 249)]:
        assert not reading.ran_out
        may_stop.append(not reading.controls()["banned"][CODES:].any())
        kept += reading.advance([token], embedding) or []
    assert reading.ran_out
    assert may_stop == [False] * 2 + [True] * 158
    assert kept[:8] == [7, 1, 2, 1, 2, 1, 9, 28]  # the sixth and later of a run of silence are dropped
    assert np.flatnonzero(reading.controls()["repeated"]).tolist() == [*range(239, 249)]
    assert np.flatnonzero(reading.controls()["seen"]).tolist() == [1, 2, 7, 9, 28, *range(100, 249)]
    assert (reading.advance([CODES + 150], embedding), reading.ended) == (None, True)


def test_a_row_inherits_no_history_and_tokens_do_not_repeat_within_the_window(tiny):
    options = {"seed": 3, "max_new_tokens": 30, "top_k": 1, "temperature": 2}
    first = tiny(KIND).synthesize(TEXT, **options).codes[0]
    tiny(KIND).synthesize("Another text, in the same slot.", seed=4, max_new_tokens=12)
    assert np.array_equal(tiny(KIND).synthesize(TEXT, **options).codes[0], first)
    greedy = tiny(KIND).synthesize(TEXT, temperature=0, max_new_tokens=30).codes[0]
    repeats = [sum(codes[i] in codes[max(0, i - 10) : i] for i in range(len(codes))) for codes in (first, greedy)]
    assert repeats[0] < repeats[1] / 2


def test_running_to_the_models_own_limit_is_reported(tiny):
    (segment,) = tiny(KIND).synthesize("I", temperature=0).segments
    assert segment.problem == "runaway"


@pytest.mark.parametrize(
    ("transcript", "first"),
    [
        (None, "Sure. I can do that for you today."),
        ("Words that go on. " * 5, "Sure. I can do that for you today. It will not take long."),
    ],
)
def test_the_first_segment_is_not_much_shorter_than_the_transcript(tiny, clip, transcript, first):
    text = "Sure. I can do that for you today. It will not take long. Please hold the line."
    options = {"prompt_speech": clip, "prompt_text": transcript, "max_new_tokens": 2}
    for given in (text, iter(text)):
        assert tiny(KIND).stream(given, **options).collect().segments[0].source == first
    assert [segment.source for segment in tiny(KIND).synthesize("Sure.", **options).segments] == ["Sure."]


def test_a_stream_solves_each_frame_once_however_its_tokens_arrive(family, voice):
    (expected,), solved = decoded(family, voice, [33])
    assert (len(expected), sum(solved)) == (33 * 960, len(voice.mel) + 66)
    chunks, solved = decoded(family, voice, [1] * 33 + [0])
    assert snr_db(expected, torch.cat(chunks)) > 50
    assert sum(map(len, chunks[:-1])) > 20 * 960
    # The reference's whole chunks were kept from the first stream.
    assert solved[1:] == [2 * CHUNK] * 6
    assert sum(solved) < 66 + 4 * CHUNK
    assert snr_db(expected, torch.cat(decoded(family, voice, [20, 13], live=False)[0])) < 30


@pytest.mark.parametrize("max_cached", [0, 55])
def test_past_the_memory_bound_a_stream_recomputes_and_gives_the_same_audio(family, voice, max_cached):
    flow, (expected,) = family.codec.flow, decoded(family, voice, [33])[0]
    flow.cache_bytes, kept = max_cached * flow.frame_bytes, []
    flow._prefixes.clear()
    gc.collect()
    family.codec.register_forward_hook(lambda *_: kept.append(sum(solved.frames for solved in flow._cached)))
    chunks, solved = decoded(family, voice, 3)
    assert snr_db(expected, torch.cat(chunks)) > 50
    assert max(kept) == max_cached // 10 * 10
    assert sum(solved) > len(voice.mel) + 66


def test_what_is_kept_for_a_voice_goes_with_it(family, voice):
    flow, passing = family.codec.flow, copy.copy(voice)
    decoded(family, passing, 3)
    opening = weakref.ref(flow._prefixes[passing])
    del passing
    gc.collect()
    assert opening() is None


@pytest.mark.parametrize("variant", available_variants().values(), ids=available_variants())
@pytest.mark.parametrize(("precision", "floor"), [("float32", 100), ("int8", 42)])
def test_the_fast_estimator_keeps_the_chunk_mask_and_ignores_padding(family, variant, precision, floor):
    reference = family.codec.flow.estimator
    fast = copy.deepcopy(reference)
    for name, layer in list(fast.blocks.named_modules()):
        if isinstance(layer, torch.nn.Linear):
            fast.blocks.set_submodule(name, KernelLinear(layer, getattr(variant, precision), shared_pool()))
    use_kernels(fast, variant.float32, shared_pool())
    x, lengths = noise(2, 107, 320), torch.tensor([[107], [63]])
    visible = ((torch.arange(107) // 10 + 1) * 10).minimum(lengths)
    expected, actual = (estimator(x, STEP, visible, [])[0] for estimator in (reference, fast))
    assert snr_db(expected, actual) > floor
    assert snr_db(expected, reference(x, STEP, lengths.repeat(1, 107), [])[0]) < floor - 5  # the mask matters

    alone = fast(x[1:, :63], STEP, visible[1:, :63], [])[0]
    assert torch.allclose(alone[0], actual[1, :63], atol=1e-4 if precision == "float32" else 0.05)
    _, trace = fast(x[:, :50], STEP, visible[:, :50], [])
    assert snr_db(expected[:, 50:], fast(x[:, 50:], STEP, visible[:, 50:], [trace])[0]) > floor


@pytest.mark.parametrize("variant", available_variants().values(), ids=available_variants())
def test_queries_and_keys_stay_wide_unless_int8_is_much_faster(checkpoint, variant, monkeypatch):
    monkeypatch.setenv("XINFERENCE_TTS_KERNELS", variant.name)
    family = CosyVoice3.open(checkpoint(KIND), cache_gigabytes=1)
    place(family, Placement("cpu", "float32", "int8", "cpu"), 1)
    estimator = family.codec.flow.estimator
    assert type(estimator.blocks[0].to_v.matrix) is type(estimator.blocks[1].mlp[2].matrix) is variant.int8
    expected = {"avx2": variant.int16, "plain": variant.float32}.get(variant.name, variant.int8)
    assert type(estimator.blocks[0].qk.matrix) is expected


@pytest.mark.parametrize("variant", available_variants().values(), ids=available_variants())
def test_the_quantised_flow_caches_half_the_bytes_and_reads_them_as_pytorch_does(family, variant):
    flow, wide = family.codec.flow, family.codec.flow.frame_bytes
    quantize_codec(family.codec, variant, shared_pool())
    _, cache = flow.estimator(noise(2, 10, 320), STEP, torch.full((2, 10), 10), [])
    assert STEPS * (cache.keys.nbytes + cache.values.nbytes) == 10 * flow.frame_bytes == 10 * wide / 2

    reference = flow.estimator.attention
    q, k, v = noise(3, 2, 70, 3, 20)
    inputs = q, k.bfloat16().split(33, 1), v.bfloat16().split(33, 1), torch.arange(1, 71).repeat(2, 1)
    assert snr_db(reference(*inputs), KernelAttention(reference, variant.float32, shared_pool())(*inputs)) > 100


def test_the_vocoders_transforms_are_torchs_own_in_chunks_too(family):
    vocoder, samples, columns = family.codec.vocoder, noise(480, 1), noise(121, 18)

    def chunked(transform, x, cuts):
        state, outputs = StreamState(), []
        for index, part in enumerate(x.split(cuts), start=1):
            state.last = index == len(cuts)
            outputs.append(transform(part, state))
        return torch.cat(outputs)

    spectrum = torch.stft(samples[:, 0], 16, 4, window=vocoder.window, return_complex=True).T
    assert snr_db(torch.cat([spectrum.real, spectrum.imag], 1), chunked(vocoder._analyse, samples, [0, 100, 380])) > 100
    inverse = torch.istft(torch.polar(columns[:, :9].exp(), columns[:, 9:].sin()).T, 16, 4, window=vocoder.window)
    assert snr_db(inverse, chunked(vocoder._synthesize, columns, [0, 50, 71])) > 100

    def vocoded(cuts):
        source = SourceState()
        return chunked(lambda mel, state: vocoder(mel, source, state), noise(30, 80), cuts)

    assert snr_db(vocoded([30]), vocoded([1, 2, 1, 0, 9, 17, 0])) > 100


def test_the_default_voice_comes_from_the_library(tiny):
    options = {"seed": 1, "max_new_tokens": 6}
    default, clara, miles = (tiny(KIND).synthesize(TEXT, voice=name, **options) for name in (None, "clara", "miles"))
    assert np.array_equal(default.audio, clara.audio)
    assert not np.array_equal(default.audio, miles.audio)


def test_references_in_the_yaml_are_followed(family):
    assert (family.config.hift.sampling_rate, family.config.flow.estimator.static_chunk_size) == (24000, 2 * CHUNK)
