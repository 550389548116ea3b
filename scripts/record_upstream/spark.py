"""Spark-TTS through SparkAudio's own code, as `spark-tts-lib` packages it."""

from __future__ import annotations

import io
import json
from collections.abc import Generator, Sequence
from contextlib import redirect_stdout
from importlib import import_module
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch
from transformers import Qwen2Config, Qwen2ForCausalLM, Wav2Vec2Config, Wav2Vec2FeatureExtractor, Wav2Vec2ForPreTraining

from benchmarks.peers.spark import import_upstream
from tests.tiny.seeded import WEIGHT_NORM
from tests.tiny.spark import ENDS, MARKERS, SERIES
from tests.upstream.cases import Case

from .common import Recording, Speak, TensorList, editing, qwen_tokenizer, tensors_of, write_clip

SparkTTS = import_upstream()
bicodec = import_module("spark_tts_lib.models.bicodec")

WAV2VEC2 = "wav2vec2-large-xlsr-53"
GLOBALS, SEMANTICS, ATTRIBUTES = SERIES["bicodec_global"], SERIES["bicodec_semantic"], range(163953, 165136)
MAX_ATTRIBUTES, VOICE_CODES = 8, 32


def complete(folder: Path) -> None:
    """Add the settings and the files that only upstream reads."""
    with editing(folder / WAV2VEC2 / "config.json") as features:
        features |= {"model_type": "wav2vec2", "num_hidden_layers": 24}
    with editing(folder / "BiCodec/config.yaml") as config:
        codec = config["audio_tokenizer"]
        latent, speaker = codec["quantizer"]["input_dim"], codec["speaker_encoder"]
        width = codec["decoder"]["input_channel"]
        codec["encoder"] |= {"input_channels": features["hidden_size"], "out_channels": latent}
        codec["quantizer"]["commitment"] = 0.25
        speaker["input_dim"] = codec["mel_params"]["num_mels"]
        codec["postnet"] = codec["prenet"] | {"input_channels": width, "out_channels": features["hidden_size"]}
        codec["postnet"]["vocos_num_layers"] //= 2
        codec["prenet"] |= {"input_channels": latent, "out_channels": width, "condition_dim": speaker["out_dim"]}


def list_tensors(folder: Path) -> dict[str, TensorList]:
    complete(folder)
    with torch.device("meta"):
        llm = tensors_of(Qwen2ForCausalLM(Qwen2Config.from_pretrained(folder / "LLM")), "transformers")
        wav2vec2 = tensors_of(Wav2Vec2ForPreTraining(Wav2Vec2Config.from_pretrained(folder / WAV2VEC2)), "transformers")
    # Upstream builds its codec only while loading it, and then folds the weight norm that the file holds.
    with (
        mock.patch.object(bicodec, "load_file", return_value={}),
        mock.patch.object(bicodec.BiCodec, "remove_weight_norm"),
        redirect_stdout(io.StringIO()),
    ):
        codec = tensors_of(bicodec.BiCodec.load_from_checkpoint(folder / "BiCodec"), "spark-tts-lib")

    # The released files lack the tied head and the mel filters, and wav2vec2's has the old names for weight norm.
    del llm.shapes["lm_head.weight"]
    for name in [name for name in codec.shapes if name.startswith("mel_transformer.")]:
        del codec.shapes[name]
    for old, new in zip(*WEIGHT_NORM.items(), strict=True):
        module = "wav2vec2.encoder.pos_conv_embed.conv."
        wav2vec2.shapes[module + old] = wav2vec2.shapes.pop(module + new)
    return {"LLM/model.safetensors": llm, "BiCodec/model.safetensors": codec, f"{WAV2VEC2}/pytorch_model.bin": wav2vec2}


def grammar(case: Case) -> Generator[Sequence[int], int, None]:
    """Yields the tokens that may come next, and is sent the one that came.

    Upstream masks nothing, and seeded weights would write no speech at all. The rules are the project's own.
    """
    start, end = MARKERS["start_acoustic_token"], MARKERS["end_acoustic_token"]
    if not case.clip:
        if (yield [start, MARKERS["start_global_token"]]) == start:
            for _ in range(MAX_ATTRIBUTES):
                if (yield [*ATTRIBUTES, end]) == end:
                    break
            else:
                yield [end]
            yield [MARKERS["start_global_token"]]
        for _ in range(VOICE_CODES):
            yield GLOBALS
        yield [MARKERS["end_global_token"]]
    if "prompt_text" not in case.options:
        yield [MARKERS["start_semantic_token"]]
    yield SEMANTICS
    for _ in range(case.max_frames - 1):
        yield [*SEMANTICS, *ENDS]
    yield ENDS


def load(folder: Path) -> Speak:
    complete(folder)
    Wav2Vec2FeatureExtractor(return_attention_mask=True).save_pretrained(folder / WAV2VEC2)
    stored = folder / "LLM/tokenizer.json"
    added = {token["content"]: token["id"] for token in json.loads(stored.read_bytes())["added_tokens"]}
    stored.unlink()  # it holds only the parts that our loader checks
    qwen_tokenizer(folder / "LLM", added).save_pretrained(folder / "LLM")
    tts = SparkTTS(folder, torch.device("cpu"))
    generate = tts.model.generate

    def speak(case: Case) -> Recording:
        rules, written = grammar(case), []

        def mask(ids: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
            allowed = list(rules.send(written[-1] if written else None))
            masked = torch.full_like(scores, -torch.inf)
            masked[:, allowed] = scores[:, allowed]
            written.append(int(masked.argmax()))
            return masked

        def greedy(**arguments: Any) -> torch.Tensor:
            return generate(**arguments | {"do_sample": False, "logits_processor": [mask], "eos_token_id": ENDS})

        options = {"speed" if name == "pace" else name: value for name, value in case.options.items()}
        with mock.patch.object(tts.model, "generate", greedy):
            audio = tts.inference(case.text, write_clip(case, folder) if case.clip else None, **options)
        codes = [SEMANTICS.index(token) for token in written if token in SEMANTICS]
        return Recording(np.array([codes]), audio, tts.sample_rate)

    return speak
