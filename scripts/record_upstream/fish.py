"""Fish-Speech 1.4 or 1.5, whichever the installed release of Xinference carries."""

from __future__ import annotations

from importlib import import_module
from pathlib import Path
from typing import Any
from unittest import mock

import soundfile
import torch

from benchmarks.peers import fish as peer
from tests.tiny.seeded import write_json
from tests.upstream.cases import Case

from .common import Recording, Speak, TensorList, tensors_of, write_clip

peer.add_source_to_path()
llama = import_module("fish_speech.models.text2semantic.llama")
generation = import_module("tools.llama.generate")

CODES = 1000  # the codec has no more, although the heads have 1024 rows
DEFAULT_PENALTY = 1.2  # of upstream's server; `generate_long` has another
GREEDY_TOP_P = 1e-9  # it refuses a temperature of 0, and always keeps the best token


def complete(folder: Path) -> None:
    """Add the file that only upstream's 1.4 reads."""
    write_json(folder / "tokenizer_config.json", {"tokenizer_class": "PreTrainedTokenizerFast"})


def list_tensors(folder: Path) -> dict[str, TensorList]:
    complete(folder)
    with torch.device("meta"):
        model = llama.BaseTransformer.from_pretrained(str(folder))
    return {"model.pth": tensors_of(model, "xinference"), peer.CODEC: tensors_of(peer.new_codec(folder), "xinference")}


def load(folder: Path) -> Speak:
    complete(folder)
    model, step = generation.load_model(folder, "cpu", torch.float32)
    model.setup_caches(max_batch_size=1, max_seq_len=model.config.max_seq_len, dtype=torch.float32)
    codec, is_15 = peer.load_codec(folder), peer.recognises(folder)
    if is_15:
        tokens = ["<|im_end|>", *(f"<|semantic:{code}|>" for code in range(CODES))]
        slow_ids, fast_ids = list(map(model.tokenizer.get_token_id, tokens)), list(range(CODES))
    else:
        slow_ids = model.tokenizer.convert_tokens_to_ids(["<|im_end|>", "<|semantic|>"])
        fast_ids = list(range(1, CODES + 1))
    usable, sample = {model.config.vocab_size: slow_ids, model.config.codebook_size: fast_ids}, generation.sample
    steps = 0

    def sample_usable(logits: torch.Tensor, *arguments: Any, **options: Any) -> Any:
        """Upstream masks nothing, and seeded weights would choose ids that its codec cannot decode."""
        nonlocal steps
        ids, masked = usable[logits.shape[-1]], torch.full_like(logits, -torch.inf)
        if ids is slow_ids:
            steps += 1
            if steps <= (2 if is_15 else 1):  # a segment has at least one frame, and 1.5 drops its first
                ids = ids[1:]
        masked[..., ids] = logits[..., ids]
        return sample(masked, *arguments, **options)

    def speak(case: Case) -> Recording:
        nonlocal steps
        steps, transcripts, references = 0, [], []
        if case.clip:
            clip = torch.from_numpy(soundfile.read(write_clip(case, folder), dtype="float32")[0])
            transcripts.append(case.options.get("prompt_text", ""))
            references.append(codec.encode(clip[None, None], torch.tensor([len(clip)]))[0][0])
        with mock.patch.object(generation, "sample", sample_usable):
            reply, _ = generation.generate_long(
                model=model,
                device="cpu",
                decode_one_token=step,
                text=case.text,
                max_new_tokens=case.max_frames + 1,  # it gives one frame fewer than asked
                top_p=GREEDY_TOP_P,
                repetition_penalty=case.options.get("repetition_penalty", DEFAULT_PENALTY),
                prompt_text=transcripts,
                prompt_tokens=references,
            )
        codes = reply.codes
        if is_15 and codes.shape[1] < case.max_frames:
            codes = codes[:, :-1]  # 1.5 decodes the end token's column too, which we leave out on purpose
        audio, _ = codec.decode(codes[None], torch.tensor([codes.shape[1]]))
        return Recording(codes.numpy(), audio[0, 0].numpy(), peer.SAMPLE_RATE)

    return speak
