"""Qwen3-TTS's codec encoder is the encoding half of Mimi. So it can be tested on trained weights and real speech."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from huggingface_hub import snapshot_download

from xinference_tts_plugin.audio.clips import read_clip
from xinference_tts_plugin.checkpoints.checkpoint import Checkpoint
from xinference_tts_plugin.checkpoints.names import WeightFile
from xinference_tts_plugin.thirdparty.qwen3_tts.config import EncoderConfig
from xinference_tts_plugin.thirdparty.qwen3_tts.encoder import CodecEncoder
from xinference_tts_plugin.thirdparty.qwen3_tts.names import ENCODER
from xinference_tts_plugin.voices.builtin import BUILT_IN

pytestmark = pytest.mark.download

RATE, CODEBOOKS = 24000, 16


@pytest.fixture(scope="module")
def folder():
    return Path(snapshot_download("kyutai/mimi", allow_patterns=["config.json", "model.safetensors"]))


@pytest.fixture(scope="module")
def ours(folder):
    """Samples -> codes [codebooks, frames]."""
    config = EncoderConfig.model_validate(json.loads((folder / "config.json").read_bytes()))
    encoder = CodecEncoder(config, CODEBOOKS)
    names = {f"mimi.{own}": stored for own, stored in (ENCODER | {"downsample": "downsample"}).items()}
    Checkpoint(folder, [WeightFile("model.safetensors", names)]).load_part(encoder, "mimi")
    return lambda samples: encoder(samples).T


@pytest.fixture(scope="module")
def reference(folder):
    """qwen-tts pins a transformers that ignores Mimi's attention window of 10 s. Later ones apply it, so widen it."""
    mimi = transformers.MimiModel.from_pretrained(folder, sliding_window=10**6).eval()
    return lambda samples: mimi.encode(samples[None, None], num_quantizers=CODEBOOKS).audio_codes[0]


def speech(voices, seconds):
    samples = np.concatenate([read_clip(BUILT_IN[voice].path.read_bytes(), RATE) for voice in voices])
    assert len(samples) > seconds * RATE
    return torch.from_numpy(samples[: round(seconds * RATE)])


@pytest.mark.parametrize(
    ("voices", "seconds"),
    [(["clara"], 4), (["miles"], 3.21), (["hazel", "miles", "clara"], 13)],
    ids=["whole frames", "a partial frame", "longer than the window"],
)
@torch.inference_mode()
def test_the_codes_are_those_of_transformers(ours, reference, voices, seconds):
    samples = speech(voices, seconds)
    assert ours(samples).tolist() == reference(samples).tolist()
