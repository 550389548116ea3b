"""Proves training by ear: `python -m scripts.hear_training FOLDER`.

Qwen3-TTS's codec encoder is Mimi's, so a small Base checkpoint with Mimi's weights in that place is trained on real
codes. It learns Piper's recordings of a few sentences, generates them on the int8 path, and transformers' Mimi decodes
them for Whisper. Its language model starts from noise, so it can only learn these sentences by heart.
"""

import argparse
import json
import sys
from pathlib import Path

import torch
from huggingface_hub import snapshot_download
from safetensors.torch import load_file, save_file
from transformers import MimiModel

from tests.support.whisper import transcribe, word_error_rate
from tests.tiny import qwen3
from tests.tiny.seeded import MERGES, deviation, write_bpe, write_json, write_weights
from xinference_tts_plugin import finetune, load
from xinference_tts_plugin.audio import encode
from xinference_tts_plugin.thirdparty.qwen3_tts import Qwen3TTS

SENTENCES = (
    "The kettle is boiling in the kitchen.",
    "Please close the window before you leave.",
    "My brother plays the piano every morning.",
    "We walked along the river until it got dark.",
    "A small dog was sleeping under the table.",
    "She bought fresh bread and green apples.",
)
SPEAKERS = {"linda": "en_US-ljspeech-medium", "john": "en_US-john-medium"}
CODEBOOKS, CODES, RATE, WIDTH = 16, 2048, 24000, 128
MOST_ERRORS = 0.15  # the word error rate that `check` allows


def build_base(folder: Path, mimi: Path) -> Path:
    config = qwen3.config("base", write_bpe(folder, MERGES + qwen3.ASSISTANT))
    talker, shift = config["talker_config"], CODES - qwen3.CODES
    talker |= {name: talker[name] + shift for name in talker if name.endswith("_id") and isinstance(talker[name], int)}
    talker["codec_language_id"] = {name: row + shift for name, row in talker["codec_language_id"].items()}
    talker |= qwen3.stack(WIDTH, 3, 4, 2, 32, 384, vocab_size=CODES + 1024, text_hidden_size=WIDTH)
    talker |= {
        "num_code_groups": CODEBOOKS,
        "code_predictor_config": qwen3.stack(WIDTH, 1, 4, 2, 32, 256, vocab_size=CODES),
    }
    decoder = qwen3.CODEC["decoder_config"] | {"num_quantizers": CODEBOOKS, "codebook_size": CODES}
    encoder = json.loads((mimi / "config.json").read_bytes())
    write_json(folder / "config.json", config)
    write_json(folder / "generation_config.json", {})
    write_json(
        folder / "speech_tokenizer/config.json", qwen3.CODEC | {"decoder_config": decoder, "encoder_config": encoder}
    )
    write_weights(Qwen3TTS(folder), {r"(text|codec)_embedding": deviation(0.5)})

    codec = load_file(path := folder / "speech_tokenizer/model.safetensors")
    trained = {f"encoder.{name}": tensor for name, tensor in load_file(mimi / "model.safetensors").items()}
    save_file({name: trained[name] if name.startswith("encoder.") else t.clone() for name, t in codec.items()}, path)
    return folder


def record(folder: Path) -> Path:
    """Both speakers say every sentence, in a .list file."""
    folder.mkdir()
    lines = []
    with load("Piper") as piper:
        for speaker, preset in SPEAKERS.items():
            for number, sentence in enumerate(SENTENCES):
                piper.synthesize(sentence, voice=preset, seed=number).save(folder / f"{speaker}-{number}.flac")
                lines.append(f"{speaker}-{number}.flac|{speaker}|EN|{sentence}\n")
    (folder / "all.list").write_text("".join(lines), encoding="utf-8")
    return folder


@torch.no_grad()
def listen(checkpoint: Path, voices: list[str], mimi: MimiModel, folder: Path) -> float:
    """The mean word error rate. Decoding is greedy: what is learnt by heart cannot recover from a stray code."""
    folder.mkdir()
    errors = []
    with load(checkpoint, "cpu", quantization="int8") as model:
        for voice in voices:
            for number, sentence in enumerate(SENTENCES):
                codes = model.synthesize(sentence, voice=voice, temperature=0, max_new_tokens=100).codes
                samples = mimi.decode(torch.from_numpy(codes)[None]).audio_values[0, 0].numpy()
                (folder / f"{voice}-{number}.wav").write_bytes(wav := encode(samples, RATE, "wav"))
                errors.append(word_error_rate(sentence, heard := transcribe(wav)))
                print(f"{voice}, {codes.shape[1]} frames: {heard[:100]}")
    return sum(errors) / len(errors)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="a new folder, for the checkpoints and all that is heard")
    parser.add_argument("--steps", type=int, default=200)
    arguments = parser.parse_args()
    (folder := arguments.folder).mkdir(parents=True)
    weights = Path(snapshot_download("kyutai/mimi", allow_patterns=["config.json", "model.safetensors"]))
    mimi = MimiModel.from_pretrained(weights).eval()
    base, data = build_base(folder / "base", weights), record(folder / "data")

    rates = {"untrained": listen(base, ["default"], mimi, folder / "heard-untrained")}
    for method, rate in ("full", 3e-3), ("lora", 5e-3):
        options = {"steps": arguments.steps, "learning_rate": rate, "validation": 0, "checkpoint_every": 100}
        trained = finetune(data, base, folder / method, method=method, **options)
        rates[method] = listen(trained, list(SPEAKERS), mimi, folder / f"heard-{method}")
    print("Word error rates:", ", ".join(f"{name} {rate:.1%}" for name, rate in rates.items()))
    if not max(rates["full"], rates["lora"]) <= MOST_ERRORS < rates["untrained"]:
        sys.exit(f"Failed: only the trained models should be within {MOST_ERRORS:.0%}.")


if __name__ == "__main__":
    main()
