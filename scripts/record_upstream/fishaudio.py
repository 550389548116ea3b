"""S1-mini and S2-Pro, as Xinference carries them."""

from __future__ import annotations

from pathlib import Path
from typing import Any
from unittest import mock

import soundfile
import torch

from benchmarks.peers import fish_s as peer
from tests.tiny.seeded import write_json
from tests.upstream.cases import Case

from .common import Recording, Speak, TensorList, tensors_of, write_clip

DEFAULT_PENALTY = 1.1  # of upstream's server
GREEDY_TOP_P = 1e-9  # it refuses a temperature of 0, and always keeps the best token


def complete(folder: Path) -> None:
    """Add the file that only upstream's S2 reads."""
    write_json(folder / "tokenizer_config.json", {"tokenizer_class": "PreTrainedTokenizerFast"})


def hub_name(name: str) -> str:
    if name.startswith(("fast_", "codebook_embeddings")):
        return f"audio_decoder.{name.removeprefix('fast_')}"
    return f"text_model.model.{name}"


def list_tensors(folder: Path) -> dict[str, TensorList]:
    complete(folder)
    llama = peer.upstream(folder, ".models.text2semantic.llama")
    with torch.device("meta"):
        model = tensors_of(llama.BaseTransformer.from_pretrained(str(folder)), "xinference")
    codec = tensors_of(peer.new_codec(folder), "xinference")
    if peer.is_s1(folder):
        return {"model.pth": model, peer.CODEC: codec}
    shapes = {hub_name(name): shape for name, shape in model.shapes.items()}
    assert llama._remap_fish_qwen3_omni_keys(shapes) == model.shapes
    return {"model.safetensors": model._replace(shapes=shapes)}  # its codec is the very file that S1 has


def load(folder: Path) -> Speak:
    complete(folder)
    generation = peer.upstream(folder, ".models.text2semantic.inference")
    model, step = generation.init_model(folder, "cpu", torch.float32)
    codec, sample, t = peer.load_codec(folder), generation.sample, model.tokenizer
    usable = [t.get_token_id("<|im_end|>"), *range(t.semantic_begin_id, t.semantic_end_id + 1)]

    def sample_usable(logits: torch.Tensor, **options: Any) -> Any:
        """S1 masks nothing, and seeded weights would choose text tokens."""
        if logits.shape[-1] == model.config.vocab_size and peer.is_s1(folder):
            logits = logits.masked_fill(~torch.isin(torch.arange(logits.shape[-1]), torch.tensor(usable)), -torch.inf)
        return sample(logits, **options)

    def speak(case: Case) -> Recording:
        transcripts, references = [], []
        if case.clip:
            clip = torch.from_numpy(soundfile.read(write_clip(case, folder), dtype="float32")[0])
            transcripts.append(case.options.get("prompt_text", ""))
            references.append(codec.encode(clip[None, None], torch.tensor([len(clip)]))[0][0])
        with mock.patch.object(generation, "sample", sample_usable):
            *replies, _ = generation.generate_long(
                model=model,
                device="cpu",
                decode_one_token=step,
                text=case.text,
                max_new_tokens=case.max_frames + 1,  # it gives one frame fewer than asked
                chunk_length=case.options.get("chunk_length", 200),
                repetition_penalty=case.options.get("repetition_penalty", DEFAULT_PENALTY),
                prompt_text=transcripts,
                prompt_tokens=references,
                **{"top_p": GREEDY_TOP_P} if peer.is_s1(folder) else {"top_k": 1},
            )
        codes = torch.cat([reply.codes for reply in replies], dim=1).numpy()
        if case.codes_only:
            return Recording(codes)
        return Recording(codes, peer.decode(codec, torch.from_numpy(codes)).numpy(), peer.SAMPLE_RATE)

    return speak
