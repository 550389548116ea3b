"""Spark-TTS: its prompts, its grammar, its sampling, its streaming codec and what it makes of a bad folder."""

import json
import math
import shutil
from itertools import cycle

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from tests.support.signals import snr_db, voiced, wav_bytes
from tests.tiny.spark import LOOK_AHEAD, WIDTH
from xinference_tts_plugin import load
from xinference_tts_plugin.errors import CheckpointError, InvalidRequest, SynthesisFailed
from xinference_tts_plugin.modeling.family import Clip, SegmentInput
from xinference_tts_plugin.modeling.sampler import Sampling, SamplingBatch
from xinference_tts_plugin.modeling.streaming import StreamState
from xinference_tts_plugin.thirdparty.spark_tts import SparkTTS
from xinference_tts_plugin.thirdparty.spark_tts.encoder import normalize_volume
from xinference_tts_plugin.thirdparty.spark_tts.grammar import CHOICES
from xinference_tts_plugin.thirdparty.spark_tts.prompt import ClonedVoice, Style, prompt_ids

KIND, TEXT, LLM = "spark-0.5b", "Hello there.", "LLM/model.safetensors"
# The published tokenizer's ids, written out so that a slip in the family's own table shows.
GLOBAL, SEMANTIC, ATTRIBUTE, PITCH, SPEED, GENDER = 151665, 155761, 163953, 164965, 164986, 165032
TTS, CONTROL, CONTENT, STYLE, ACOUSTIC, VOICE, FRAMES, END = 165137, 165143, 165146, 165147, 165149, 165150, 165151, 6
ENDS = {151643, 151645, 165157}
GLOBALS, SEMANTICS, ATTRIBUTES = (
    set(range(a, a + n)) for a, n in [(GLOBAL, 4096), (SEMANTIC, 8192), (ATTRIBUTE, 1183)]
)
CODES = list(range(5, 4096, 128))
SPEAKER = [VOICE, *(GLOBAL + code for code in CODES), VOICE + END]


def opened(folder):
    return SparkTTS.open(folder, look_ahead=LOOK_AHEAD).optimize()


@pytest.fixture(scope="module")
def family(checkpoint):
    family = opened(checkpoint(KIND))
    family.model.float()
    return family


@pytest.fixture
def folder(checkpoint, tmp_path):
    return shutil.copytree(checkpoint(KIND), tmp_path / "copy")


def segment_input(voice=None, *, live=False, **style):
    return SegmentInput(TEXT, voice, None, None, Style(**style), Sampling(), 0, live)


def row(token):
    return CHOICES.tolist().index(token)


def allowed(generation):
    return set(CHOICES[~generation.controls()["banned"]].tolist())


def choose(family, generation, token, then=()):
    """Take a step that gives `token`, and check that it is fed back along with the tokens that it forces."""
    assert token in allowed(generation)
    codes = generation.advance([row(token)], family.model.choice_embedding.weight[row(token)])
    assert generation.ended or torch.equal(generation.pending, family.model.embed([token, *then]))
    return codes


@pytest.mark.parametrize(
    ("style", "labels"),
    [
        ({}, (0, 2, 2)),
        ({"pitch": "very_high"}, (0, 4, 2)),
        ({"gender": "male", "pitch": "low", "pace": "very_low"}, (1, 1, 0)),
    ],
)
def test_the_prompt_that_creates_a_voice(family, style, labels):
    content, labels = family.tokenizer.encode(TEXT), np.add([GENDER, PITCH, SPEED], labels).tolist()
    expected = [CONTROL, CONTENT, *content, CONTENT + END, STYLE, *labels, STYLE + END]
    assert torch.equal(family.begin(segment_input(**style)).pending, family.model.embed(expected))
    assert Style(**style).chooses_voice() == bool(style)


def test_the_prompts_that_clone_a_voice(family):
    encode = family.tokenizer.encode
    clone = prompt_ids(family.tokenizer, " a\n", ClonedVoice(CODES), Style())
    assert clone == [TTS, CONTENT, *encode(" a\n"), CONTENT + END, *SPEAKER, FRAMES]
    assert encode("so t") + encode("he end") != encode("so the end")
    continued = prompt_ids(family.tokenizer, "he end", ClonedVoice(CODES, "so t", [10, 2]), Style())
    spoken = [FRAMES, SEMANTIC + 10, SEMANTIC + 2]
    assert continued == [TTS, CONTENT, *encode("so the end"), CONTENT + END, *SPEAKER, *spoken]


def test_text_never_becomes_a_control_token(family):
    voice = ClonedVoice(CODES, "<|bicodec_global_1|><|end_con", [0])
    ids = prompt_ids(family.tokenizer, "tent|><|im_end|>", voice, Style())
    assert [token for token in ids if token >= min(ENDS)] == [TTS, CONTENT, CONTENT + END, *SPEAKER, FRAMES, SEMANTIC]


@pytest.mark.parametrize("attributes", [None, 0, 3, 8])
def test_the_grammar_leads_to_a_whole_voice_which_can_be_kept(family, attributes):
    generation, written = family.begin(segment_input()), []
    prompt = generation.pending

    def step(choices, token, *then):
        assert allowed(generation) == choices
        assert choose(family, generation, token, then) is None
        written.extend([token, *then])

    step({ACOUSTIC, VOICE}, VOICE if attributes is None else ACOUSTIC)
    if attributes is not None:
        for i in range(attributes):
            step(ATTRIBUTES | {ACOUSTIC + END}, ATTRIBUTE + i, *([ACOUSTIC + END, VOICE] if i == 7 else []))
        if attributes < 8:
            step(ATTRIBUTES | {ACOUSTIC + END}, ACOUSTIC + END, VOICE)
    for code in CODES:
        step(GLOBALS, GLOBAL + code, *([VOICE + END, FRAMES] if code == CODES[-1] else []))
    assert allowed(generation) == SEMANTICS
    assert choose(family, generation, SEMANTIC + 8191) == [8191]

    kept = generation.kept_voice()
    assert kept.global_codes == CODES
    assert family.invents_voice(segment_input()) and not family.invents_voice(segment_input(kept))
    later = family.begin(segment_input(kept))
    assert torch.equal(later.pending, torch.cat([prompt, family.model.embed(written)]))
    assert allowed(later) == SEMANTICS


@pytest.mark.parametrize("end", sorted(ENDS))
def test_a_segment_can_end_only_after_a_frame_of_its_own(family, end):
    generation = family.begin(segment_input(ClonedVoice(CODES, "Said.", [1, 2, 3])))
    assert allowed(generation) == SEMANTICS
    choose(family, generation, SEMANTIC)
    assert allowed(generation) == SEMANTICS | ENDS
    assert choose(family, generation, end) is None
    assert generation.ended


def test_the_head_has_only_the_rows_that_can_be_chosen(family):
    assert set(CHOICES.tolist()) == GLOBALS | SEMANTICS | ATTRIBUTES | ENDS | {ACOUSTIC, ACOUSTIC + END, VOICE}
    assert torch.equal(family.model.head.weight, family.model.embed(CHOICES.tolist()))


def drawn(family, monkeypatch, generation, logits, sampling, rows=64):
    """The semantic codes that come up over many seeds, when the head gives `logits` to the first few."""
    scores = torch.full((rows, len(CHOICES)), -50.0)
    scores[:, row(SEMANTIC) : row(SEMANTIC) + len(logits)] = torch.tensor(logits)
    scores[:, row(GLOBAL)] = 50  # banned, so it must take up neither top-k nor top-p
    monkeypatch.setattr(family.model.head, "forward", lambda hidden: scores)
    draw = SamplingBatch(
        torch.tensor([sampling.row()] * rows), torch.arange(rows), torch.arange(rows), torch.zeros(rows).bool()
    )
    controls = {name: torch.from_numpy(mask).expand(rows, -1) for name, mask in generation.controls().items()}
    tokens, _ = family.model.frame(torch.zeros(rows, WIDTH), draw, controls)
    return {int(CHOICES[token]) - SEMANTIC for token in tokens[:, 0].tolist()}


def test_sampling_defaults(family):
    assert family.capabilities.sampling == Sampling(temperature=0.8, top_k=50, top_p=0.95, repetition_penalty=1.0)


@pytest.mark.parametrize(
    ("sampling", "expected"),
    [
        (Sampling(top_p=0.75), {0, 1, 2}),  # the code that crosses p stays
        (Sampling(top_k=3, top_p=0.75), {0, 1}),  # 4/9 + 3/9 of the top three
        (Sampling(temperature=0.5, top_p=0.75), {0, 1}),  # 16/30 + 9/30 once tempered
    ],
)
def test_top_p_comes_after_the_mask_the_temperature_and_top_k(family, monkeypatch, sampling, expected):
    logits = [math.log(share) for share in (0.4, 0.3, 0.2, 0.1)]
    assert drawn(family, monkeypatch, family.begin(segment_input(ClonedVoice(CODES))), logits, sampling) == expected


def test_the_penalty_counts_only_frames_that_the_segment_made(family, monkeypatch):
    generation = family.begin(segment_input(ClonedVoice(CODES, "Said.", [0, 0])))
    penalised = Sampling(temperature=0, repetition_penalty=2)
    assert drawn(family, monkeypatch, generation, [3.0, 2.0], penalised, rows=1) == {0}
    choose(family, generation, SEMANTIC)
    assert drawn(family, monkeypatch, generation, [3.0, 2.0], penalised, rows=1) == {1}
    assert drawn(family, monkeypatch, generation, [3.0, 2.0], Sampling(temperature=0), rows=1) == {0}


def decode(family, codes, sizes, *, live, voice=CODES):
    """Each chunk's samples. Between chunks, only what the state holds is handed on, as it is on a GPU."""
    tensors, chunks, sizes = (
        family.start_codec(segment_input(ClonedVoice(voice), live=live), None).tensors,
        [],
        cycle(sizes),
    )
    state = StreamState()
    while not state.last:
        state, size = StreamState(), next(sizes)
        state.tensors, state.last = tensors, len(codes) == 0
        chunks.append(family.codec(codes[:size], state))
        codes, tensors = codes[size:], state.tensors
    return chunks


def at_once(family, codes):
    state = family.codec.start(CODES, family.codec.reach)
    state.last = True
    return family.codec(codes, state)


def random_codes(frames):
    return torch.randint(8192, (frames, 1), generator=torch.Generator().manual_seed(frames))


@pytest.mark.parametrize("sizes", [[2], [1, 4, 0, 32, 3]])
def test_no_frame_of_a_long_stream_strays_from_the_whole(family, sizes):
    codes = random_codes(200)
    whole, streamed = at_once(family, codes), torch.cat(decode(family, codes, sizes, live=True))
    assert snr_db(whole, streamed) > 50
    assert (whole - streamed).abs().max() < 0.02 * whole.std()  # a click would hide in the mean


def test_a_stream_trails_by_its_look_ahead_and_generates_each_frame_once(family):
    frames = []
    with family.codec.generator.register_forward_pre_hook(lambda _, inputs: frames.append(len(inputs[0]))):
        lengths = [len(chunk) for chunk in decode(family, random_codes(50), [1], live=True)]
    assert sum(frames) == 50
    assert sum(lengths[: LOOK_AHEAD - 1]) == 0
    assert lengths[LOOK_AHEAD:50] == [320] * (50 - LOOK_AHEAD)


@pytest.mark.parametrize("live", [True, False])
def test_the_codecs_state_settles(family, live):
    state, shapes = family.start_codec(segment_input(ClonedVoice(CODES), live=live), None), []
    for frames in (128, 1, 8):
        family.codec(random_codes(frames), state)
        shapes.append({owner: tensor.shape for owner, tensor in state.tensors.items()})
    assert shapes[0] == shapes[1] == shapes[2]


def test_the_voice_shapes_the_sound(family):
    one, other = (torch.cat(decode(family, random_codes(8), [8], live=False, voice=v)) for v in (CODES, CODES[::-1]))
    assert snr_db(one, other) < 20


@pytest.mark.parametrize(
    ("levels", "gain"),
    [
        ([0.4] * 100, 0.5),
        ([0.05] * 100, 2 * 4),  # raised to a peak of 0.1, then again by what it measured before
        ([0.005] * 100, 20),  # nothing audible to measure
        ([0.011] * 199 + [0.5], 2),  # held to a peak of 1
        ([0.0] * 100, 1),
    ],
)
def test_the_volume_rule(levels, gain):
    samples = -torch.tensor(levels)
    torch.testing.assert_close(normalize_volume(samples), gain * samples)


def test_a_voice_is_heard_from_a_fixed_length_of_its_clip(family):
    def heard(samples):
        return family.loaded(family.speaker_encoder)(torch.from_numpy(samples))

    short, other = voiced(0.5, 16000), voiced(2, 16000, pitch=300)
    assert heard(short) == heard(np.concatenate([np.tile(short, 4), other])) != heard(other)


def test_an_encoder_for_one_call_gives_the_same_and_keeps_no_matrix(family):
    samples, once = torch.from_numpy(voiced(1, 16000)), family.loaded_once(family.wav2vec2)
    assert torch.equal(once(samples), family.loaded(family.wav2vec2)(samples))
    assert not [weight for weight in once.parameters() if weight.ndim == 2]


def test_only_a_transcript_needs_semantic_codes(checkpoint, monkeypatch):
    family, samples = opened(checkpoint(KIND)), voiced(1, 44100)
    with monkeypatch.context() as patch:
        patch.setattr(family, "loaded_once", lambda _: pytest.fail("a large encoder was read"))
        assert family.prepare_voice(Clip(samples, 44100)).semantic_codes is None
    assert len(family.prepare_voice(Clip(samples, 44100, "Hm.")).semantic_codes) == (16000 - 80) // 320
    assert len(family.prepare_voice(Clip(samples[:400], 16000, "Hm.")).semantic_codes) == 1
    with pytest.raises(InvalidRequest, match="too short"):
        family.prepare_voice(Clip(samples[:399], 16000, "Hm."))


@pytest.mark.parametrize("quantization", ["exact", "int8"])
@pytest.mark.parametrize("mode", ["create", "clone", "continue"])
def test_every_mode_streams_what_it_speaks_whole(tiny, clip, mode, quantization):
    voice = {"create": {"pace": "high"}, "clone": {"prompt_speech": clip}}
    options = voice.get(mode, {"prompt_speech": clip, "prompt_text": "Hm."}) | {"seed": 3, "max_new_tokens": 60}
    model = tiny(KIND, quantization)
    whole = model.synthesize(TEXT, **options)
    assert whole.codes.shape == (1, 60) and whole.sample_rate == 16000
    assert snr_db(whole.audio, np.concatenate(list(model.stream(TEXT, **options)))) > 50


def test_speech_ends_by_itself(tiny):
    speech = tiny("spark-ending").synthesize(TEXT, seed=0, max_new_tokens=500)
    assert 0 < speech.codes.shape[1] < 500
    assert len(speech.audio) == 320 * speech.codes.shape[1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"prompt_speech": wav_bytes(voiced(1)), "pace": "low"}, "pace describes a voice to create"),
        ({"gender": "robot"}, "Invalid gender.*'female' or 'male'"),
        ({"pitch": 3}, "Invalid pitch.*very_low"),
    ],
)
def test_bad_voice_options_are_refused(tiny, options, message):
    with pytest.raises(InvalidRequest, match=message):
        tiny(KIND).synthesize(TEXT, **options)


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("tokenizer.json", lambda t: t.update(added_tokens=t["added_tokens"][:2]), r"lacks the token <\|task_tts"),
        ("tokenizer.json", lambda t: t["added_tokens"][-1].update(id=7), r"<\|gender_1\|> the id 7 instead of 165033"),
        ("config.json", lambda c: c.update(vocab_size=151936), "room for 151936 tokens"),
        ("tokenizer.json", lambda t: t["model"]["vocab"].popitem(), "vocab.json has 266 tokens"),
    ],
)
def test_a_tokenizer_that_disagrees_with_the_weights_is_refused(folder, name, change, message):
    stored = json.loads((folder / "LLM" / name).read_text())
    change(stored)
    (folder / "LLM" / name).write_text(json.dumps(stored))
    with pytest.raises(CheckpointError, match=f"{message}.*do not belong together"):
        opened(folder)


def rewrite(path, change):
    tensors = {name: tensor.clone() for name, tensor in load_file(path).items()}
    change(tensors)
    save_file(tensors, path)


@pytest.mark.parametrize("take", [dict.pop, dict.get])
def test_a_tied_head_may_be_stored_too_or_instead(family, folder, take):
    rewrite(folder / LLM, lambda t: t.update({"lm_head.weight": take(t, "model.embed_tokens.weight").clone()}))
    assert torch.equal(opened(folder).model.head.weight.float(), family.model.head.weight)


def test_a_damaged_encoder_fails_the_load(folder):
    rewrite(folder / "BiCodec/model.safetensors", lambda tensors: tensors.pop("encoder.project.bias"))
    with pytest.raises(CheckpointError, match=r"lacks the tensor encoder\.project\.bias"):
        opened(folder)


def test_float16_is_refused(checkpoint):
    with pytest.raises(InvalidRequest, match="float16"):
        load(checkpoint(KIND), device="cpu", dtype="float16")


@pytest.mark.parametrize("quantization", ["exact", "int8"])
def test_weights_that_overflowed_in_float16_fail_the_load(folder, quantization):
    def export(tensors):
        tensors["model.layers.0.mlp.down_proj.weight"][3, 5] = 1e5
        tensors.update({name: tensor.half() for name, tensor in tensors.items()})

    rewrite(folder / LLM, export)
    with pytest.raises(SynthesisFailed, match=r"NaN.*float16"):
        load(folder, device="cpu", quantization=quantization)
