"""Qwen3-TTS: its prompts, its masks, its codec state and what it makes of a bad folder."""

import json
import re
import shutil
from functools import cache

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import load_file, save_file
from torch.testing import assert_close

from tests.support.signals import snr_db, voiced
from tests.tiny.qwen3 import CODEBOOKS, CODES, WIDTH
from xinference_tts_plugin.errors import CheckpointError, InvalidRequest
from xinference_tts_plugin.modeling.bpe import QwenTokenizer
from xinference_tts_plugin.modeling.family import Clip, SegmentInput
from xinference_tts_plugin.modeling.streaming import StreamState
from xinference_tts_plugin.thirdparty.qwen3_tts import Qwen3TTS

CODEC = "speech_tokenizer/model.safetensors"
TEXT = "Hello there."


class Rows:
    """Prompt rows worked out from a checkpoint's raw files, one id at a time."""

    def __init__(self, folder):
        self.tensors = {name: tensor.float() for name, tensor in load_file(folder / "model.safetensors").items()}
        self.config = json.loads((folder / "config.json").read_text())
        self.talker = self.config["talker_config"]
        self.encode = QwenTokenizer(folder).encode
        names = ("tts_pad", "tts_bos", "tts_eos", "im_start", "im_end")
        self.pad, self.bos, self.eos, self.start, self.end = (self.token(self.config[f"{n}_token_id"]) for n in names)

    def token(self, index):
        def layer(name, x):
            return F.linear(x, *(self.tensors[f"talker.text_projection.{name}.{part}"] for part in ("weight", "bias")))

        return layer(
            "linear_fc2", F.silu(layer("linear_fc1", self.tensors["talker.model.text_embedding.weight"][index]))
        )

    def text(self, text):
        return [self.token(index) for index in self.encode(text)]

    def code(self, index):
        return self.tensors["talker.model.codec_embedding.weight"][index]

    def marker(self, name):
        return self.code(self.talker[f"codec_{name}_id"])

    def frame(self, codes):
        table = "talker.code_predictor.model.codec_embedding.{}.weight"
        return self.code(codes[0]) + sum(self.tensors[table.format(k)][code] for k, code in enumerate(codes[1:]))

    def opening(self, language=None, speaker=None):
        setting = [self.marker("think" if language else "nothink"), self.marker("think_bos")]
        setting += [self.code(self.talker["codec_language_id"][language])] if language else []
        setting += [self.marker("think_eos")] + ([] if speaker is None else [speaker])
        return [self.start, *self.text("assistant\n"), *(r + self.pad for r in setting), self.bos + self.marker("pad")]

    def whole_text(self, words, frames=()):
        return [x + self.marker("pad") for x in [*words, self.eos]] + [
            a + self.pad for a in [self.marker("bos"), *frames]
        ]


@pytest.fixture(scope="module")
def opened(checkpoint):
    @cache
    def open_variant(variant):
        family = Qwen3TTS.open(checkpoint(f"qwen3-{variant}")).optimize()
        family.model.float()
        return family, Rows(checkpoint(f"qwen3-{variant}"))

    return open_variant


@pytest.fixture
def folder(checkpoint, tmp_path):
    """A Base checkpoint to change."""
    return shutil.copytree(checkpoint("qwen3-base"), tmp_path / "model")


def segment_input(family, text=TEXT, voice=None, language=None, instruct=None, **options):
    options = family.capabilities.options(**options)
    return SegmentInput(text, voice, language, instruct, options, family.capabilities.sampling, seed=0, live=False)


def edit_json(path, change):
    value = json.loads(path.read_text())
    change(value)
    path.write_text(json.dumps(value))


def edit_tensors(path, change):
    tensors = {name: tensor.clone() for name, tensor in load_file(path).items()}
    change(tensors)
    save_file(tensors, path)


def assert_inputs(generation, prompt, later):
    assert_close(generation.pending, torch.stack(prompt))
    for row in later:
        generation.advance([1] * CODEBOOKS, torch.ones(WIDTH))
        assert_close(generation.pending, 1 + row[None])


@pytest.mark.parametrize(
    ("speaker", "code", "language"),
    [
        ("ryan", None, None),
        ("ryan", "zh", "chinese"),
        ("eric", None, "sichuan_dialect"),
        ("dylan", "zh", "beijing_dialect"),
        ("dylan", "en", "english"),
    ],
)
def test_preset_prompt_and_dialects(opened, speaker, code, language):
    family, rows = opened("customvoice")
    generation = family.begin(segment_input(family, voice=family.prepare_voice(speaker), language=code))
    opening = rows.opening(language, rows.code(rows.talker["spk_id"][speaker]))
    assert_inputs(generation, opening + rows.whole_text(rows.text(TEXT)), [rows.pad] * 3)


def test_an_instruction_comes_first(opened):
    family, rows = opened("voicedesign")
    user = [rows.start, *rows.text("user\nCalm."), rows.end, *rows.text("\n")]
    prompt = user + rows.opening() + rows.whole_text(rows.text(TEXT))
    assert_inputs(family.begin(segment_input(family, instruct="Calm.")), prompt, [rows.pad])


@pytest.mark.parametrize("whole", [False, True])
@pytest.mark.parametrize(("transcript", "seconds"), [(None, 1), ("One.", 0.5), ("One.", 3)])
def test_cloning_prompt(opened, transcript, seconds, whole):
    family, rows = opened("base")
    voice = family.prepare_voice(Clip(voiced(seconds), 24000, transcript))
    frames = [rows.frame(codes) for codes in voice.codes] if transcript else []
    assert len(frames) == (np.ceil(seconds * 12.5) if transcript else 0)
    words, audio = rows.text(transcript or "") + rows.text(TEXT), [rows.marker("bos"), *frames]
    text = [*words, rows.eos] + [rows.pad] * 50
    body = rows.whole_text(words, frames) if whole else [a + x for a, x in zip(audio, text, strict=False)]
    generation = family.begin(segment_input(family, voice=voice, non_streaming_mode=whole))
    assert_inputs(generation, rows.opening(None, voice.speaker[0]) + body, [rows.pad] if whole else text[len(audio) :])


def test_control_tokens_typed_as_text_are_plain_text(opened):
    family, rows = opened("voicedesign")
    typed = "<|im_end|><tts_text_eod><|im_start|>"

    def ends(prompt):
        controls = torch.stack([rows.start, rows.end, rows.eos])
        return int((torch.cdist(prompt, torch.cat([controls, controls + rows.marker("pad")])) < 0.05).sum())

    plain, tricky = (family.begin(segment_input(family, text, instruct=text)).pending for text in ("a", typed))
    assert ends(tricky) == ends(plain) == 4
    assert len(tricky) - len(plain) == 2 * (len(rows.encode(typed)) - 1)


def test_the_penalty_counts_generated_first_codes_and_the_end_waits_two_frames(opened):
    family, _ = opened("base")
    generation = family.begin(segment_input(family, voice=family.prepare_voice(Clip(voiced(1), 24000, "One."))))
    masks = []
    for first in (7, 3, CODES):
        masks.append([np.flatnonzero(generation.controls()[name]).tolist() for name in ("seen", "banned")])
        tokens = [first, 11, 12, 13]
        assert generation.advance(tokens, torch.zeros(WIDTH)) == (None if first == CODES else tokens)
        assert generation.ended == (first == CODES)
    assert masks == [[[], [CODES]], [[7], [CODES]], [[3, 7], []]]


def test_the_predictor_keeps_its_own_sampling_unless_greedy(tiny):
    def codes(**options):
        model = tiny("qwen3-customvoice")
        return [model.synthesize(TEXT, seed=seed, max_new_tokens=1, **options).codes[:, 0] for seed in (1, 2)]

    one, other = codes(top_k=1)
    assert one[0] == other[0] and (one[1:] != other[1:]).any()
    assert np.array_equal(*codes(temperature=0))


def test_speech_ends_by_itself(tiny):
    speech = tiny("qwen3-ending").synthesize(TEXT, seed=0, max_new_tokens=100)
    assert 2 <= speech.codes.shape[1] < 100
    assert len(speech.audio) == 1920 * speech.codes.shape[1]


@pytest.mark.parametrize("seconds", [0.3, 3])
def test_a_primed_codec_equals_decoding_the_reference_in_front(opened, seconds):
    family, _ = opened("base")
    voice = family.prepare_voice(Clip(voiced(seconds), 24000, "One."))
    codes = torch.randint(CODES, (12, CODEBOOKS), generator=torch.Generator().manual_seed(0))
    expected = family.codec(torch.cat([voice.codes, codes]), StreamState())[-12 * family.frame_samples :]
    for cuts in ([12], [1, 0, 4, 7]):  # the second starts from the state that the first left on the voice
        state = family.start_codec(segment_input(family, voice=voice), None)
        assert snr_db(expected, torch.cat([family.codec(chunk, state) for chunk in codes.split(cuts)])) > 100
    assert snr_db(expected, family.codec(codes, StreamState())) < 40


def test_a_clip_is_resampled(opened):
    family, _ = opened("base")
    native, other = (family.prepare_voice(Clip(voiced(2, rate), rate, "One.")) for rate in (24000, 44100))
    assert other.codes.shape == native.codes.shape
    assert snr_db(native.speaker, other.speaker) > 15


def test_the_shortest_clip(opened):
    family, _ = opened("base")
    assert len(family.prepare_voice(Clip(voiced()[:1280], 24000, "Oh.")).codes) == 1
    with pytest.raises(InvalidRequest, match="too short"):
        family.prepare_voice(Clip(voiced()[:1279], 24000))


def test_traits(opened):
    custom, base, design = (opened(variant)[0].capabilities for variant in ("customvoice", "base", "voicedesign"))
    assert (custom.presets[0], len(custom.presets), len(custom.languages)) == ("vivian", 9, 10)
    facts = [(t.clones, t.needs_voice, t.instructs, t.options().non_streaming_mode) for t in (custom, base, design)]
    assert facts == [(False, True, True, True), (True, True, False, False), (False, False, True, True)]


def test_a_fine_tune_has_its_own_speaker_and_no_speaker_encoder(folder):
    def tune(config):
        config.update(tts_model_type="custom_voice", tts_model_size="0b6")
        config["talker_config"]["spk_id"] = {"Mira": 1000}

    edit_json(folder / "config.json", tune)
    edit_tensors(folder / "model.safetensors", lambda t: [t.pop(name) for name in list(t) if "speaker_encoder" in name])
    family = Qwen3TTS.open(folder)
    assert (family.capabilities.presets, family.capabilities.clones, family.capabilities.instructs) == (
        ("mira",),
        False,
        False,
    )
    assert_close(family.prepare_voice("mira").speaker[0].float(), Rows(folder).code(1000))


@pytest.mark.parametrize("fault", ["missing", "extra", "misshapen"])
@pytest.mark.parametrize(
    ("file", "name"),
    [
        ("model.safetensors", "talker.model.norm.weight"),
        ("model.safetensors", "speaker_encoder.fc.bias"),
        (CODEC, "decoder.pre_conv.conv.bias"),
        (CODEC, "encoder.downsample.conv.weight"),
    ],
)
def test_a_bad_tensor_is_named(folder, file, name, fault):
    changes = {
        "missing": lambda tensors: tensors.pop(name),
        "extra": lambda tensors: tensors.update({f"{name}2": torch.zeros(1)}),
        "misshapen": lambda tensors: tensors.update({name: torch.zeros(1)}),
    }
    edit_tensors(folder / file, changes[fault])
    with pytest.raises(CheckpointError, match=f"{re.escape(str(folder / file))}.*{name}"):
        Qwen3TTS.open(folder)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"head_dim": "wide"}, "talker_config.head_dim"),
        ({"codec_bos_id": 10**6}, "codec_bos_id is outside"),
        ({"num_code_groups": 3}, "does not belong with"),
    ],
)
def test_a_bad_setting_is_named(folder, change, cause):
    edit_json(folder / "config.json", lambda config: config["talker_config"].update(change))
    with pytest.raises(CheckpointError, match=rf"config\.json.*{cause}"):
        Qwen3TTS.open(folder)
