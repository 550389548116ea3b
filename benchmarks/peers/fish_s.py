"""Fish Audio's code for S1-mini and S2-Pro, as Xinference carries it. A text's first audio comes with its last."""

from __future__ import annotations

import json
import sys
from collections.abc import Iterator
from importlib import import_module
from importlib.util import find_spec, module_from_spec
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest import mock

from benchmarks.worker import Job, Speak

from .fish import DTYPES, FRAME_SECONDS, SAMPLE_RATE, encoded_references

__all__ = ["DTYPES", "FRAME_SECONDS", "REQUIREMENTS", "WITHOUT_DEPENDENCIES", "load", "recognises"]

REQUIREMENTS = ("einops", "loralib", "soundfile")
WITHOUT_DEPENDENCIES = ("xinference==4.1.0", "descript-audio-codec==1.0.0")
CODEC = "codec.pth"


def recognises(folder: Path) -> bool:
    return (folder / CODEC).is_file()


def is_s1(folder: Path) -> bool:
    return (folder / "tokenizer.tiktoken").is_file()


def upstream(folder: Path, module: str) -> Any:
    """One of upstream's modules, for this folder's release. The libraries that only its training needs are left out."""
    if "dac" not in sys.modules:
        import torch
        from transformers import AutoTokenizer  # noqa: F401 (first, or it would take the stubs for libraries)

        mixin = type("CodecMixin", (), {"get_delay": lambda _: 0})
        sys.modules.update(dict.fromkeys(("audiotools", "librosa"), mock.Mock()))
        sys.modules["audiotools.ml"] = SimpleNamespace(BaseModel=torch.nn.Module)
        sys.modules["dac.model.base"] = SimpleNamespace(CodecMixin=mixin)
        for package in ("dac", "dac.nn"):  # without running their __init__
            sys.modules[package] = module_from_spec(find_spec(package))
    return import_module(f"xinference.thirdparty.fish_speech_{'s1' if is_s1(folder) else 's2'}.fish_speech{module}")


def new_codec(folder: Path) -> Any:
    """Upstream's codec in this checkpoint's sizes, without its weights."""
    import torch
    from hydra.utils import instantiate
    from omegaconf import OmegaConf

    config = OmegaConf.load(Path(upstream(folder, "").__file__).with_name("configs") / "modded_dac_vq.yaml")
    if (folder / "codec.json").is_file():
        sizes = json.loads((folder / "codec.json").read_text())
        config.encoder_dim, config.decoder_dim = sizes["encoder_dim"], sizes["decoder_dim"]
        config.encoder_transformer_layers[-1] = sizes["encoder_layers"]
        config.quantizer.input_dim = width = sizes["encoder_dim"] << len(config.encoder_rates)
        for stack in (config.quantizer.pre_module, config.quantizer.post_module):
            stack.input_dim, stack.window_size = width, sizes["quantizer_window"]
            stack.config.update(n_layer=sizes["quantizer_layers"], dim=width, n_head=width // 64)
            stack.config.intermediate_size = 3 * width
    ones = torch.ones  # S2 gives each transformer a mask of 1 GB, which it never reads
    with mock.patch.object(torch, "ones", lambda *size, **how: ones(*(1, 1) if size == (32768,) * 2 else size, **how)):
        return instantiate(config)


def load_codec(folder: Path) -> Any:
    import torch

    codec = new_codec(folder)
    codec.load_state_dict(codec.state_dict() | torch.load(folder / CODEC, weights_only=True))  # with its own masks
    return codec.eval()


def decode(codec: Any, codes: Any) -> Any:
    return codec.decoder(codec.quantizer.decode(codes[None].clone()))[0, 0]


def load(job: Job, dtype: str) -> Speak:
    import torch

    torch.set_num_threads(job.threads)
    torch.set_grad_enabled(False)
    folder = Path(job.model_path)
    generation = upstream(folder, ".models.text2semantic.inference")
    model, step = generation.init_model(folder, "cpu", getattr(torch, dtype))
    codec = load_codec(folder)
    transcripts, references = encoded_references(job, codec)

    def speak(text: str, frames: int) -> Iterator[float]:
        torch.manual_seed(0)
        for reply in generation.generate_long(
            model=model,
            device="cpu",
            decode_one_token=step,
            text=text,
            max_new_tokens=frames + 1,  # it gives one frame fewer than asked
            temperature=0.8,
            top_p=0.8,
            prompt_text=transcripts,
            prompt_tokens=references,
        ):
            if reply.action == "sample":
                yield len(decode(codec, reply.codes)) / SAMPLE_RATE

    return speak
