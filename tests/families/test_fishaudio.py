"""S1-mini and S2-Pro: what the recordings of upstream's greedy output cannot show."""

import json
import shutil
from functools import cache

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from torch.testing import assert_close

from tests.support.signals import voiced
from tests.tiny import fishaudio
from tests.tiny.seeded import noise, write_json
from xinference_tts_plugin import InvalidRequest, catalog, load, merge
from xinference_tts_plugin.modeling.family import Clip, SegmentInput
from xinference_tts_plugin.modeling.sampler import Sampling, SamplingBatch
from xinference_tts_plugin.thirdparty.fish_speech import FishS2
from xinference_tts_plugin.thirdparty.fish_speech.generation import FishVoice
from xinference_tts_plugin.thirdparty.fish_speech.s_series import codec

both = pytest.mark.parametrize("release", ["s1", "s2"])
GREEDY = {"temperature": 0, "max_new_tokens": 3}
LONG = "It was late, and the last ferry had left the harbour without us."  # enough for a segment of its own


@pytest.fixture(scope="module")
def fish(checkpoint):
    return cache(lambda release: catalog.open_family(checkpoint(f"fishaudio-{release}"))[1].optimize())


def begin(family, text="Hello.", voice=None):
    return family.begin(SegmentInput(text, voice, None, None, None, family.capabilities.sampling, 0, False))


def step(generation, code):
    generation.advance([code] * 11, torch.zeros(64))


@both
def test_text_never_becomes_a_control_token(fish, release):
    t = fish(release).tokenizer
    ids = t.encode("<|im_end|><|im_start|><|semantic:3|><|voice|><|interleave|>")
    assert not {t.start, t.end, t.modality, *t.semantic} & set(ids)


def test_the_defaults_are_those_of_upstreams_server(tiny):
    shared = {"temperature": 0.8, "top_p": 0.8}
    assert tiny("fishaudio-s1").info.sampling == shared | {"top_k": 0, "repetition_penalty": 1.1}
    assert tiny("fishaudio-s2").info.sampling == shared | {"top_k": 30}


def test_s1_penalises_only_the_oldest_token_of_its_window(fish):
    generation = begin(fish("s1"))
    for s in range(20):
        assert generation.controls()["seen"].nonzero()[0].tolist() == ([100 + max(1, s - 16)] if s > 1 else [])
        step(generation, 100 + s)


def test_s2_counts_the_last_10_tokens_as_repeated_but_never_the_first(fish):
    generation = begin(fish("s2"))
    for s in range(14):
        assert generation.controls()["repeated"].nonzero()[0].tolist() == [*range(100 + max(1, s - 10), 100 + s)]
        step(generation, 100 + s)


def test_s2_draws_a_repeated_token_again_at_a_temperature_of_1_and_a_top_p_of_09(fish):
    def shares(sampling, repeated):
        rows = 20000
        nothing = torch.zeros(rows, dtype=torch.int64)
        draw = SamplingBatch(torch.tensor([sampling.row()] * rows), torch.arange(rows), nothing, nothing.bool())
        logits, mask = torch.tensor([0.5, 0.25, 0.12, 0.08, 0.05]).log().expand(rows, -1), torch.arange(5) == repeated
        tokens = fish("s2").model.sampler(logits, draw, 0, banned=mask & False, repeated=mask.expand(rows, -1))
        return (tokens.bincount(minlength=5) / rows).tolist()

    narrow = Sampling(temperature=0.1, top_p=0.1)
    assert shares(narrow, repeated=1) == [1, 0, 0, 0, 0]
    assert shares(narrow, repeated=0) == pytest.approx(np.array([0.5, 0.25, 0.12, 0, 0]) / 0.87, abs=0.01)
    assert shares(Sampling(top_k=2, top_p=0.1), repeated=0) == pytest.approx([2 / 3, 1 / 3, 0, 0, 0], abs=0.01)
    assert shares(Sampling(temperature=0), repeated=0) == [1, 0, 0, 0, 0]


def test_s2_takes_the_built_in_engines_penalty_and_says_that_it_has_no_effect(tiny, warnings):
    def codes(**options):
        return tiny("fishaudio-s2").synthesize("Hello.", temperature=0, max_new_tokens=12, **options).codes.tolist()

    assert codes(repetition_penalty=1) == codes() and not warnings
    assert codes(repetition_penalty=1.9) == codes()
    assert "repetition_penalty" in warnings[0]


@pytest.fixture
def prompts(monkeypatch):
    """The prompts that S2 builds, each as its texts, and the number of frames in place of any codes."""
    built, conversation = [], FishS2.conversation

    def noting(family, text, voice):
        messages = conversation(family, text, voice)
        parts = (part for message in messages for part in message.parts if not isinstance(part, int) and part != "\n")
        if text:
            built.append([part if isinstance(part, str) else part.values.shape[1] for part in parts][1:])
        return messages

    monkeypatch.setattr(FishS2, "conversation", noting)
    return built


@pytest.mark.parametrize("normalize", [True, False])
def test_the_text_before_the_first_tag_is_the_first_speakers(tiny, prompts, normalize):
    tiny("fishaudio-s2").synthesize("Who is it? <|speaker:1|>Me.", normalize=normalize, **GREEDY)
    assert prompts[-1] == ["<|speaker:0|>Who is it?\n<|speaker:1|>Me."]


def test_each_invented_speaker_is_kept_and_later_segments_know_who_speaks(tiny, prompts, clip):
    model, (first, second) = tiny("fishaudio-s2"), (f"<|speaker:{number}|>{LONG}" for number in (0, 1))
    prompts.clear()
    speech = model.synthesize(f"{LONG} {second} {LONG} {first}", **GREEDY)
    history = [first, 3, second, 3]
    assert prompts == [[LONG], [first, 3, second], [*history, second], [*history, first]]
    assert [segment.source for segment in speech.segments] == [LONG] * 4

    prompts.clear()
    model.synthesize(f"{first} {second} {first}", prompt_speech=clip, prompt_text="Words.", **GREEDY)
    reference = ["<|speaker:0|>Words.", "\n\nSpeech:\n", 65]
    assert prompts == [[*reference, first], [*reference, second], [*reference, second, 3, first]]


def test_speakers_of_the_recording_are_not_invented(fish):
    def invents(text, transcript):
        voice = FishVoice(transcript, np.zeros((10, 2), int))
        return fish("s2").invents_voice(SegmentInput(text, voice, None, None, None, Sampling(), 0, False))

    assert not invents("Hi.", "") and not invents("Hi.<|speaker:1|>Yes?", "A.<|speaker:1|>B.")
    assert invents("<|speaker:2|>Hi.", "<|speaker:0|>A.<|speaker:1|>B.")


def test_tags_alone_hold_no_words(fish, tiny):
    with pytest.raises(InvalidRequest, match="some words"):
        begin(fish("s2"), "<|speaker:1|> ")
    assert tiny("fishaudio-s2").synthesize("<|speaker:1|>", normalize=False).segments == ()


def test_the_encoders_chunks_leave_its_codes_alone(fish, monkeypatch):
    clip = Clip(voiced(0.9, 44100), 44100)
    chunked = fish("s1").prepare_voice(clip).codes
    monkeypatch.setattr(codec, "ENCODER_FRAMES", 100)
    assert chunked.shape == (10, 20) and (chunked == fish("s1").prepare_voice(clip).codes).all()


def trainers_name(name):
    flat = name.removeprefix("text_model.model.").replace("audio_decoder.", "fast_")
    return flat.replace("fast_codebook", "codebook")


@pytest.fixture
def s2_weights(checkpoint):
    shards = checkpoint("fishaudio-s2").glob("*.safetensors")
    return {name: tensor for shard in shards for name, tensor in load_file(shard).items()}


def greedy_codes(folder, **options):
    with load(folder, "cpu", backend="torch", **options) as model:
        return model.synthesize("Hello.", **GREEDY).codes.tolist()


def test_s2_as_upstreams_trainer_saves_it_speaks_alike(checkpoint, tiny, s2_weights, tmp_path):
    hub = checkpoint("fishaudio-s2")
    folder = shutil.copytree(hub, tmp_path / "flat", ignore=shutil.ignore_patterns("model*"))
    slow = json.loads((hub / "config.json").read_bytes())["text_config"]
    write_json(folder / "config.json", fishaudio.s1_config(slow, fishaudio.FAST, 1) | {"norm_fastlayer_input": True})
    flat = {trainers_name(name): tensor for name, tensor in s2_weights.items()}
    torch.save(flat | {"audio_projector.0.weight": torch.ones(2)}, folder / "model.pth")
    assert catalog.recognise(folder).name == "FishAudio-S2-Pro"
    assert greedy_codes(folder) == tiny("fishaudio-s2").synthesize("Hello.", **GREEDY).codes.tolist()


def test_an_adapter_for_s2_may_have_its_trainers_names_or_the_hubs(checkpoint, s2_weights, tmp_path):
    base, state, expected = checkpoint("fishaudio-s2"), {}, dict(s2_weights)
    for name in [name for name in s2_weights if name.endswith(("wo.weight", "embeddings.weight"))]:
        is_table = "embeddings" in name
        outputs, inputs = s2_weights[name].shape[:: -1 if is_table else 1]
        a, b = (0.1 * noise(f"{name}{shape}", shape).float() for shape in ((8, inputs), (outputs, 8)))
        module = trainers_name(name).removesuffix(".weight")
        state |= {f"model.{module}.lora_A": a, f"model.{module}.lora_B": b}
        expected[name] = s2_weights[name].float() + 16 / 8 * ((b @ a).T if is_table else b @ a)
    expected["text_model.model.output.weight"] = s2_weights["text_model.model.embeddings.weight"]  # now untied
    torch.save({"state_dict": state}, adapter := tmp_path / "step_000000100.ckpt")
    merged = merge(base, tmp_path / "merged", adapter=adapter)
    assert_close(load_file(merged / "model.safetensors"), expected)
    assert greedy_codes(merged) == greedy_codes(base, adapter=adapter)

    halved = catalog.open_family(base, adapter=base, adapter_scale=0.5)[1]
    assert_close(halved.model.head.weight, s2_weights["text_model.model.embeddings.weight"].float())
