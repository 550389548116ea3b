"""Fish-Speech: its prompts, its frames and penalty, its codec, its options and the spellings of its checkpoints."""

import json
import shutil
from functools import cache

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from tests.support.signals import voiced
from xinference_tts_plugin import load
from xinference_tts_plugin.errors import CheckpointError, InvalidRequest
from xinference_tts_plugin.modeling.family import Clip, SegmentInput
from xinference_tts_plugin.modeling.layers import FSQEncoder
from xinference_tts_plugin.modeling.sampler import Sampling, SamplingBatch
from xinference_tts_plugin.pipeline.request import SpeechRequest
from xinference_tts_plugin.thirdparty.fish_speech import FishSpeech
from xinference_tts_plugin.thirdparty.fish_speech.conversation import Codes, ConversationEncoder, Mels, Message
from xinference_tts_plugin.thirdparty.fish_speech.generation import FishVoice
from xinference_tts_plugin.thirdparty.fish_speech.releases import FIREFLY_FILE

both = pytest.mark.parametrize("version", ["1.4", "1.5"])
TEXT = "Hello there."
FRAMES = np.arange(16).reshape(8, 2) * 60


def opened(folder):
    return FishSpeech.open(folder).optimize()


@pytest.fixture(scope="module")
def fish(checkpoint):
    return cache(lambda version: opened(checkpoint(f"fish-{version}")))


@pytest.fixture
def copy(checkpoint, tmp_path):
    return lambda version: shutil.copytree(checkpoint(f"fish-{version}"), tmp_path / "copy")


def begin(family, text=TEXT, voice=None):
    return family.begin(
        SegmentInput(text, voice, None, None, family.capabilities.options(), family.capabilities.sampling, 0, False)
    )


def step(reading, code, token=0):
    return reading.advance([token, *[code] * 8], torch.zeros(64))


def rewrite(path, change, **options):
    torch.save(change(torch.load(path, weights_only=True)), path.with_suffix(".new"), **options)
    path.with_suffix(".new").replace(path)


def configure(folder, **values):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | values))


def parameters(family):
    return dict(family.model.float().state_dict()) | family.codec.state_dict()


class Plain:
    """The model worked out from the raw file: no cache, whole heads, and RoPE on adjacent pairs."""

    def __init__(self, folder):
        self.w = {name: tensor.float() for name, tensor in torch.load(folder / "model.pth").items()}

    def linear(self, name, x):
        return F.linear(x, self.w[f"{name}.weight"], self.w.get(f"{name}.bias"))

    def norm(self, name, x):
        return F.rms_norm(x, x.shape[-1:], self.w[f"{name}.weight"], 1e-6)

    def stack(self, name, layers, x):
        angles = torch.arange(len(x))[:, None] * 1e6 ** -(torch.arange(8) / 8)
        turn = torch.complex(angles.cos().bfloat16().float(), angles.sin().bfloat16().float())
        for at in (f"{name}.{i}" for i in range(layers)):
            qkv = self.linear(f"{at}.attention.wqkv", self.norm(f"{at}.attention_norm", x))
            kv = (qkv.shape[1] - x.shape[1]) // 2
            q, k, v = (part.unflatten(1, (-1, 16)).transpose(0, 1) for part in qkv.split([x.shape[1], kv, kv], 1))
            q, k = (torch.view_as_real(torch.complex(p[..., ::2], p[..., 1::2]) * turn).flatten(2) for p in (q, k))
            heads = F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)
            x = x + self.linear(f"{at}.attention.wo", heads.transpose(0, 1).flatten(1))
            gate, up = (self.linear(f"{at}.feed_forward.{n}", self.norm(f"{at}.ffn_norm", x)) for n in ("w1", "w3"))
            x = x + self.linear(f"{at}.feed_forward.w2", F.silu(gate) * up)
        return x[-1]

    def greedy(self, prompt, semantic, steps, penalty):
        """The ids of each step. The penalty's window is a ring of 16 zeros that step 0 never enters."""
        columns, ring, is_new = torch.from_numpy(prompt.T), torch.zeros(16, 9, dtype=torch.int64), len(semantic) > 1

        def choose(logits, row, allowed):
            if s > 0:
                hit = logits[ring[:, row]]
                logits[ring[:, row]] = torch.where(hit < 0, hit * penalty, hit / penalty)
            return allowed[logits[allowed].argmax()]

        for s in range(steps):
            codes = self.w["codebook_embeddings.weight"][columns[:, 1:] + 1024 * torch.arange(8)].sum(1)
            x = self.w["embeddings.weight"][columns[:, 0]] + codes * torch.isin(columns[:, :1], torch.tensor(semantic))
            hidden = self.stack("layers", 2, x)
            column = [choose(self.linear("output", self.norm("norm", hidden)), 0, semantic)]
            if is_new:
                column, hidden = [column[0], column[0] - semantic[0]], self.linear("fast_project_in", hidden)
            while len(column) < 9:
                x = torch.cat([hidden[None], self.w["fast_embeddings.weight"][column[1:]]])
                logits = self.linear("fast_output", self.norm("fast_norm", self.stack("fast_layers", 1, x)))
                column.append(choose(logits, len(column), list(range(1000) if is_new else range(1, 1001))))
            columns = torch.cat([columns, torch.tensor([column])])
            if s > 0:
                ring[(s - 1) % 16] = columns[-1]
        return columns[-steps:, 1:].T.numpy()


@both
def test_greedy_frames_are_those_of_the_plain_model(fish, tiny, checkpoint, version):
    family, plain = fish(version), Plain(checkpoint(f"fish-{version}"))
    semantic = sorted(set(family.tokenizer.semantic))
    ids = plain.greedy(family.prompt(TEXT, None), semantic, 25, penalty=1.5)
    speech = tiny(f"fish-{version}").synthesize(TEXT, temperature=0, repetition_penalty=1.5, max_new_tokens=24)
    np.testing.assert_array_equal(speech.codes, ids[:, :-1] - 1 if version == "1.4" else ids[:, 1:])
    assert (speech.sample_rate, len(speech.audio)) == (44100, 24 * 2048)


def test_the_prompt_of_14(fish):
    family = fish("1.4")
    t, matrix = family.tokenizer, family.prompt("Go", FishVoice("Hi", FRAMES))

    def turn(text):
        return [1, *t.encode(f"user\n{text}"), 2, 1, *t.encode("assistant\n")]

    assert matrix[0].tolist() == [*turn("Hi"), 3, 3, 2, *turn("Go")]
    assert (matrix[1:, matrix[0] == 3] == FRAMES + 1).all() and not matrix[1:, matrix[0] != 3].any()


def test_the_prompt_of_15(fish):
    family, (start, end, voice, semantic) = fish("1.5"), (265, 266, 272, 274)
    matrix, encode = family.prompt("Go", FishVoice("Hi", FRAMES)), family.tokenizer.encode

    def turn(text):
        return [start, 260, 10, *text, end, start, *b"assistant\n", voice]

    opening = [start, *b"system\n", *encode("Speak out the provided text."), end]
    assert matrix[0].tolist() == [*opening, *turn(b"Hi"), semantic, semantic + 60, end, *turn(b"Go")]
    assert (matrix[1:, matrix[0] >= semantic] == FRAMES).all() and not matrix[1:, matrix[0] < semantic].any()


@both
def test_text_never_becomes_a_control_token(fish, version):
    t = fish(version).tokenizer
    ids = t.encode("<|im_end|><|im_start|><|semantic|><|semantic:3|><|voice|><|mel|>")
    assert not {t.start, t.end, getattr(t, "modality", None), t.mel, *t.semantic} & set(ids)


@pytest.mark.parametrize(("version", "cleaned"), [("1.4", "'So', it's ab,c. d,"), ("1.5", "“So”: it's (a)\nb,c…. d,.")])
def test_cleaning(fish, version, cleaned):
    assert fish(version).tokenizer.clean(" “So”: it’s (a)\nb,,😀,c…. d,. ") == cleaned


def test_a_conversation_has_labels_parts_and_a_matrix(fish):
    t, mels = fish("1.4").tokenizer, np.ones((3, 2))
    (a,), user, bot = t.encode("a"), [1, *t.encode("user\n")], [1, *t.encode("bot\n")]
    messages = [
        Message("user", ["a", Mels(mels), Codes(np.array([[4], [5]]))]),
        Message("bot", [Codes(np.array([[0, 1], [2, 3]]))], cal_loss=True),
        Message("bot", cal_loss=True, ignore_im_start_loss=False, add_im_end=False),
        Message("bot", ["a"], add_im_start=False),
    ]
    tokens = [*user, a, 4, 4, 3, 2, *bot, 3, 3, 2, *bot, a, 2]
    labels = [*[-100] * (len(user) + 5 + len(bot)), 3, 3, 2, *bot, -100, -100]
    shared, apart = ConversationEncoder(t, 2, 10), ConversationEncoder(t, 2, 10, share_codebook_embeddings=False)

    whole, shifted = shared.encode(messages, add_shift=False), shared.encode(messages)
    assert (whole.tokens, whole.labels) == (tokens, labels)
    assert (shifted.tokens, shifted.labels) == (tokens[:-1], labels[1:])
    assert [part.tolist() for part in whole.vq_parts] == [[[5], [6]], [[1, 2], [3, 4]]]
    assert whole.vq_require_losses == [False, True] and whole.mel_parts[0] is mels
    matrix = apart.encode_for_inference(messages)
    assert matrix[0].tolist() == tokens and matrix[1:, matrix[0] == 3].tolist() == [[5, 1, 2], [16, 13, 14]]
    with pytest.raises(ValueError, match="mel"):
        ConversationEncoder(fish("1.5").tokenizer, 2, 10).encode(messages)


@both
def test_the_penalty_covers_the_last_16_steps_but_never_the_first(fish, version):
    reading = begin(fish(version), voice=FishVoice("Hi", FRAMES))
    for s in range(20):
        controls, recent = reading.controls(), [100 + past for past in range(max(1, s - 16), s)]
        zero = [0] if version == "1.5" and 1 <= s <= 16 else []
        assert [row.nonzero()[0].tolist() for row in controls["seen_codes"]] == [zero + recent] * (
            8 - (version == "1.5")
        )
        assert controls["seen"].nonzero()[0].tolist() == (recent if version == "1.5" else [])
        step(reading, 100 + s)


@both
def test_top_p_comes_before_the_temperature_and_drops_the_id_that_crosses_it(fish, version):
    family, rows = fish(version), 300
    assert family.capabilities.sampling == Sampling(temperature=0.7, top_k=0, top_p=0.7, repetition_penalty=1.2)
    settings = torch.tensor([Sampling(temperature=2, top_p=0.8).row()] * rows)
    draw = SamplingBatch(
        settings, torch.arange(rows), torch.zeros(rows, dtype=torch.int64), torch.zeros(rows, dtype=torch.bool)
    )
    logits = torch.tensor([0.6, 0.15, 0.13, 0.12]).log().expand(rows, -1)
    assert set(family.model.sampler(logits, draw, 0).tolist()) == {0, 1}
    settings[:, 0] = 0.5  # tempered first, the best id alone would pass 0.8
    assert set(family.model.sampler(logits, draw, 0).tolist()) == {0, 1}


@both
def test_a_segment_ends_only_after_a_frame_and_then_becomes_a_voice(fish, version):
    family = fish(version)
    reading, heard = begin(family), []
    while reading.controls()["banned"][family.model.end]:
        heard.append(step(reading, 7))
    assert heard == ([[7] * 8] if version == "1.4" else [None, [7] * 8])
    assert step(reading, 9, token=family.model.end) is None and reading.ended
    voice = reading.kept_voice()
    assert (voice.transcript, voice.codes.tolist()) == (TEXT, [[7] * len(heard)] * 8)
    prompt = begin(family).pending
    assert_close(begin(family, "More.", voice).pending[: len(prompt)], prompt)


@both
def test_a_head_that_wants_to_end_ends_after_one_frame(copy, version):
    folder = copy(version)
    rewrite(folder / "model.pth", lambda tensors: tensors | {"output.weight": -tensors["output.weight"]})
    with load(folder, device="cpu", quantization="exact") as model:
        assert model.synthesize(TEXT).codes.shape == (8, 1)


def test_the_quantiser_bounds_twice():
    # Bounded once, 0.2 would round to the middle of five levels.
    z = torch.tensor([[-9.0] * 4, [9.0] * 4, [0.0] * 4, [0, 0.2, 0, -0.2]])
    quantize = FSQEncoder(4, (8, 5, 5, 5), bounds=2)
    quantize.load_state_dict({"weight": torch.eye(4), "bias": torch.zeros(4)})
    assert quantize(z).tolist() == [0, 999, 4 + 2 * 8 + 2 * 40 + 2 * 200, 4 + 3 * 8 + 2 * 40 + 1 * 200]


@pytest.mark.parametrize(("columns", "frames"), [(8, 2), (9, 3), (11, 3)])
def test_a_clip_keeps_its_last_partial_frame(fish, columns, frames):
    assert fish("1.4").prepare_voice(Clip(voiced()[: 512 * columns + 100], 44100)).codes.shape == (8, frames)


@both
def test_the_clip_and_its_transcript_shape_the_speech(tiny, clip, version):
    def codes(**voice):
        return tiny(f"fish-{version}").synthesize(TEXT, temperature=0, max_new_tokens=4, **voice).codes.tobytes()

    cloned = codes(prompt_speech=clip, prompt_text="The ninth hour, then.")
    assert len({codes(), codes(prompt_speech=clip), cloned}) == 3
    assert codes(prompt_speech=clip, reference_text="The ninth hour, then.", use_memory_cache="off") == cloned


def test_the_built_in_engines_options(fish):
    def parse(version="1.4", **options):
        return SpeechRequest.parse(options, fish(version).capabilities)

    assert parse(max_new_tokens=0, reference_id=None).shared.max_new_tokens is None
    lengths = [parse(chunk_length=length).own.segment_bytes() for length in (None, 150, 0, 9000)]
    assert lengths == [None, 150, 1024, 1024] and parse("1.5", chunk_length=0).own.segment_bytes() == 2048
    bad = {"chunk_length": 3, "reference_id": "anna", "use_memory_cache": "maybe", "max_new_tokens": 4096}
    for name, value in bad.items():
        with pytest.raises(InvalidRequest, match=name):
            parse(**{name: value})


def test_nothing_goes_past_the_models_positions(copy):
    configure(folder := copy("1.4"), max_seq_len=100)
    family = opened(folder)
    assert family.capabilities.max_clip_seconds == 1
    with pytest.raises(InvalidRequest, match="100 positions"):
        family.prepare_voice(Clip(voiced()[:4096], 44100, "word " * 30))
    with pytest.raises(InvalidRequest, match="100 positions"):
        begin(family, "word " * 10)
    reading = begin(family)
    for _ in range(100 - len(reading.pending)):
        step(reading, 1)
    with pytest.raises(InvalidRequest, match="100 positions"):
        step(reading, 1)


def test_input_that_holds_nothing(fish):
    with pytest.raises(InvalidRequest, match="some words"):
        begin(fish("1.4"), "(😀)")
    with pytest.raises(InvalidRequest, match="too short"):
        fish("1.4").prepare_voice(Clip(voiced()[:500], 44100))


@pytest.mark.parametrize("zipped", [True, False])
def test_a_training_checkpoint_loads_like_the_plain_one(checkpoint, copy, zipped):
    def wrapped(prefix, tensors, **others):
        return {"epoch": 3, "state_dict": {prefix + name: tensor for name, tensor in tensors.items()} | others}

    def unfused(tensors):
        for name in [name for name in tensors if "wqkv" in name]:
            parts = tensors.pop(name).split([48, 16, 16] if name.startswith("fast") else [64, 32, 32])
            tensors |= {name.replace("qkv", letter): part for letter, part in zip("qkv", parts, strict=True)}
        return tensors

    expected, folder = parameters(opened(checkpoint("fish-1.5"))), copy("1.5")
    options = {"_use_new_zipfile_serialization": zipped}
    rewrite(folder / "model.pth", lambda tensors: wrapped("model.", unfused(tensors)), **options)
    rewrite(folder / FIREFLY_FILE, lambda tensors: wrapped("generator.", tensors, critic=torch.ones(1)), **options)
    assert_close(parameters(opened(folder)), expected, rtol=0, atol=0)


def test_an_int8_export_is_scaled_back(checkpoint, copy):
    def export(tensors):
        for name in [name for name in tensors if tensors[name].ndim == 2 and "embeddings" not in name]:
            weight = tensors[name].float()
            scales = tensors[name.replace("weight", "scales")] = weight.abs().amax(1) / 127
            tensors[name] = (weight / scales[:, None]).round().to(torch.int8)
        return tensors

    rewrite((folder := copy("1.5")) / "model.pth", export)
    assert_close(parameters(opened(folder)), parameters(opened(checkpoint("fish-1.5"))), rtol=0, atol=0.01)


def test_a_tied_head_is_the_embedding_table(copy):
    configure(folder := copy("1.4"), tie_word_embeddings=True)
    rewrite(folder / "model.pth", lambda tensors: {name: tensors[name] for name in tensors if name != "output.weight"})
    assert_close(opened(folder).model.head.weight, torch.load(folder / "model.pth")["embeddings.weight"][[3, 2]])


@pytest.mark.parametrize(
    ("file", "change", "cause"),
    [
        ("model.pth", lambda t: t | {"lora_A": torch.ones(1)}, "lora_A"),
        ("model.pth", lambda t: t | {"norm.weight": torch.ones(3)}, "norm.weight has shape"),
        (FIREFLY_FILE, lambda t: t | {"critic": torch.ones(1)}, "critic"),
        (FIREFLY_FILE, lambda t: {n: t[n] for n in t if n != "backbone.norm.bias"}, "lacks the tensor backbone.norm"),
    ],
)
def test_tensors_load_strictly(copy, file, change, cause):
    rewrite((folder := copy("1.4")) / file, change)
    with pytest.raises(CheckpointError, match=cause):
        opened(folder)
