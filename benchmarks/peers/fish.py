"""Fish Audio's code for 1.5, as Xinference carries it. A segment's first audio comes with its last."""

from __future__ import annotations

import json
import sys
from collections.abc import Iterator
from importlib.metadata import distribution
from pathlib import Path
from typing import Any

from benchmarks.worker import Job, Speak

REQUIREMENTS = (
    "transformers==4.57.3",
    "vector-quantize-pytorch==1.14.24",
    "einx",
    "einops",
    "lightning",
    "loralib",
    "natsort",
    "soundfile",
)
WITHOUT_DEPENDENCIES = ("xinference==4.1.0",)
DTYPES = ("float32", "bfloat16")
SAMPLE_RATE = 44100
FRAME_SECONDS = 2048 / SAMPLE_RATE
CODEC = "firefly-gan-vq-fsq-8x1024-21hz-generator.pth"


def recognises(folder: Path) -> bool:
    return (folder / CODEC).is_file() and (folder / "tokenizer.tiktoken").is_file()


def add_source_to_path() -> Path:
    """Upstream's modules import each other by top-level names."""
    source = Path(str(distribution("xinference").locate_file("xinference/thirdparty/fish_speech")))
    if str(source) not in sys.path:
        sys.path.insert(0, str(source))
    return source


def new_codec(folder: Path) -> Any:
    """Upstream's codec in this checkpoint's sizes, without its weights."""
    from hydra.utils import instantiate
    from omegaconf import OmegaConf

    config = OmegaConf.load(add_source_to_path() / "fish_speech/configs/firefly_gan_vq.yaml")
    if (folder / "codec.json").is_file():
        for key, value in json.loads((folder / "codec.json").read_text()).items():
            (config.backbone if key.startswith("encoder_") else config.head)[key.removeprefix("encoder_")] = value
        config.head.num_mels = config.quantizer.input_dim = config.backbone.dims[-1]
    return instantiate(config)


def load_codec(folder: Path) -> Any:
    import torch

    codec = new_codec(folder)
    codec.load_state_dict(torch.load(folder / CODEC, weights_only=True))
    return codec.eval()


def encoded_references(job: Job, codec: Any) -> tuple[list[str], list[Any]]:
    """The transcripts and the codes. A clip is encoded once, as ours caches it."""
    import soundfile
    import torch
    from torchaudio.functional import resample

    if not job.clip:
        return [], []
    samples, rate = soundfile.read(job.clip, dtype="float32", always_2d=True)
    clip = resample(torch.from_numpy(samples).mean(1), rate, SAMPLE_RATE)
    return [job.transcript or ""], [codec.encode(clip[None, None], torch.tensor([len(clip)]))[0][0]]


def load(job: Job, dtype: str) -> Speak:
    add_source_to_path()
    import torch
    from tools.llama.generate import generate_long, load_model

    torch.set_num_threads(job.threads)
    torch.set_grad_enabled(False)
    model, step = load_model(job.model_path, "cpu", getattr(torch, dtype))
    model.setup_caches(max_batch_size=1, max_seq_len=model.config.max_seq_len, dtype=getattr(torch, dtype))
    codec = load_codec(Path(job.model_path))
    transcripts, references = encoded_references(job, codec)

    def speak(text: str, frames: int) -> Iterator[float]:
        torch.manual_seed(0)
        for reply in generate_long(
            model=model,
            device="cpu",
            decode_one_token=step,
            text=text,
            max_new_tokens=frames + 1,  # it gives one frame fewer than asked
            repetition_penalty=1.2,
            iterative_prompt=False,
            max_length=4096,
            prompt_text=transcripts,
            prompt_tokens=references,
        ):
            if reply.action == "sample":
                audio, _ = codec.decode(reply.codes[None], torch.tensor([reply.codes.shape[1]]))
                yield audio.shape[-1] / SAMPLE_RATE

    return speak
