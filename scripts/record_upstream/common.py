"""What the recorders share. Each is a module with two functions, which may change the folder that they are given:

`list_tensors(folder)` gives {weights file: TensorList} from the folder's configs, and `load(folder)` gives a `Speak`.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from tests.tiny.seeded import write_json
from tests.upstream.cases import Case


class TensorList(NamedTuple):
    origin: str
    shapes: dict[str, tuple[int, ...]]


class Recording(NamedTuple):
    codes: np.ndarray  # [codebooks, frames]
    audio: np.ndarray | None = None
    sample_rate: int | None = None


Speak = Callable[[Case], Recording]


def tensors_of(module: torch.nn.Module, package: str) -> TensorList:
    shapes = {name: tuple(tensor.shape) for name, tensor in module.state_dict().items()}
    return TensorList(f"From {type(module).__name__} in {package} {version(package)}.", shapes)


@contextmanager
def editing(path: Path) -> Iterator[dict[str, Any]]:
    config = json.loads(path.read_text(encoding="utf-8"))
    yield config
    write_json(path, config)


def write_clip(case: Case, folder: Path) -> str:
    (folder / "clip.wav").write_bytes(case.wav())
    return str(folder / "clip.wav")


def qwen_tokenizer(folder: Path, added: dict[str, int]) -> Any:
    """transformers' tokenizer on the folder's vocab.json and merges.txt, with `added` at exactly these ids."""
    from transformers import Qwen2TokenizerFast

    with editing(folder / "vocab.json") as vocab:
        vocab |= added
        vocab |= {f"<unused {i}>": i for i in sorted(set(range(max(vocab.values()))) - set(vocab.values()))}
    tokenizer = Qwen2TokenizerFast.from_pretrained(
        folder, unk_token=None, eos_token=None, pad_token=None, fix_mistral_regex=False
    )
    tokenizer.add_tokens(list(added))
    return tokenizer
