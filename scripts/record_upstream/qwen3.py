"""Qwen3-TTS through Qwen's own `qwen-tts`."""

from __future__ import annotations

import math
from pathlib import Path
from unittest import mock

import torch
from qwen_tts import Qwen3TTSModel
from qwen_tts.core import Qwen3TTSTokenizerV2Config, Qwen3TTSTokenizerV2Model
from qwen_tts.core.models import Qwen3TTSConfig, Qwen3TTSForConditionalGeneration

from tests.tiny.seeded import write_json
from tests.upstream.cases import Case

from .common import Recording, Speak, TensorList, editing, qwen_tokenizer, tensors_of, write_clip


def complete(folder: Path) -> None:
    """Add the settings and the files that only upstream reads."""
    with editing(folder / "config.json") as config:
        talker = config["talker_config"]
        # A head's frequencies are shared out among three position axes, which are equal in speech.
        eighth = talker["head_dim"] // 8
        sections = [2 * eighth, eighth, eighth]
        talker["rope_scaling"] = {"rope_type": "default", "interleaved": True, "mrope_section": sections}
        talker["code_predictor_config"]["num_code_groups"] = talker["num_code_groups"]
        config["speaker_encoder_config"]["enc_dim"] = talker["hidden_size"]
    with editing(folder / "speech_tokenizer/config.json") as codec:
        encoder, decoder = codec["encoder_config"], codec["decoder_config"]
        encoder["vector_quantization_hidden_dimension"] = encoder["codebook_dim"]
        encoder["upsample_groups"] = encoder["hidden_size"]
        codec["model_type"] = "qwen3_tts_tokenizer_12hz"
        codec["encoder_valid_num_quantizers"] = decoder["num_quantizers"]
        codec["decode_upsample_rate"] = math.prod(decoder["upsampling_ratios"] + decoder["upsample_rates"])
    extractor = {"feature_extractor_type": "EncodecFeatureExtractor", "sampling_rate": codec["input_sample_rate"]}
    write_json(folder / "speech_tokenizer/preprocessor_config.json", extractor)
    tokenizer = qwen_tokenizer(folder, {f"<|{name}|>": config[f"{name}_token_id"] for name in ("im_start", "im_end")})
    tokenizer.pad_token = "<|im_end|>"  # required, though a batch of one is never padded
    tokenizer.save_pretrained(folder)


def list_tensors(folder: Path) -> dict[str, TensorList]:
    complete(folder)
    with torch.device("meta"):
        model = Qwen3TTSForConditionalGeneration(Qwen3TTSConfig.from_pretrained(folder))
        codec = Qwen3TTSTokenizerV2Model(Qwen3TTSTokenizerV2Config.from_pretrained(folder / "speech_tokenizer"))
    return {
        "model.safetensors": tensors_of(model, "qwen-tts"),
        "speech_tokenizer/model.safetensors": tensors_of(codec, "qwen-tts"),
    }


def load(folder: Path) -> Speak:
    complete(folder)
    tts = Qwen3TTSModel.from_pretrained(str(folder), dtype=torch.float32)

    def speak(case: Case) -> Recording:
        # It gives one frame fewer than asked.
        options = case.options | {
            "do_sample": False,
            "subtalker_dosample": False,
            "max_new_tokens": case.max_frames + 1,
        }
        if case.clip:
            transcript = options.pop("prompt_text", None)
            options |= {"ref_audio": write_clip(case, folder), "ref_text": transcript}
            options["x_vector_only_mode"], generate = transcript is None, tts.generate_voice_clone
        elif "voice" in options:
            options["speaker"], generate = options.pop("voice"), tts.generate_custom_voice
        else:
            generate = tts.generate_voice_design
        # Only audio is returned, so the codes are taken on their way to the codec.
        codec = tts.model.speech_tokenizer
        with mock.patch.object(codec, "decode", wraps=codec.decode) as decode:
            (audio,), rate = generate(case.text, **options)
        (decoded,) = decode.call_args.args[0]
        # A reference's frames come before these. It is cut off by a ratio, which may leave one sample of it.
        frames, surplus = divmod(len(audio), codec.get_decode_upsample_rate())
        return Recording(decoded["audio_codes"][-frames:].T.numpy(), audio[surplus:], rate)

    return speak
