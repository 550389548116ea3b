"""Qwen's byte-level BPE. It knows no control tokens, so no text can spell one."""

import re
from collections.abc import Mapping
from pathlib import Path

from tokenizers import Regex, Tokenizer, models, normalizers, pre_tokenizers

from ..checkpoints.files import read_json, reading

WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)


class QwenTokenizer:
    """From a folder's vocab.json and merges.txt.

    `tags` are the only spellings with ids of their own. `pruned` says that merges were taken out on purpose.
    """

    def __init__(self, folder: Path, *, tags: Mapping[str, int] | None = None, pruned: bool = False) -> None:
        alphabet = set(pre_tokenizers.ByteLevel.alphabet())
        with reading(folder / "vocab.json") as path:
            vocab = read_json(path)
            if not alphabet <= vocab.keys():
                raise ValueError("some bytes have no token")
            self.size: int = max(vocab.values()) + 1
        with reading(folder / "merges.txt") as path:
            # Real merges begin with "#" too, so only this exact header is a comment.
            lines = path.read_text(encoding="utf-8").split("\n")
            pairs = (line.split(" ") for line in lines if line and not line.startswith("#version:"))
            merges = [(left, right) for left, right in pairs]
            if not pruned and len(merges) < len(vocab) - len(alphabet):
                raise ValueError(f"{len(merges)} merges cannot make the {len(vocab)} tokens of vocab.json")
            if not merges or vocab.get("".join(merges[-1])) != self.size - 1:
                raise ValueError("its last merge does not make the last token of vocab.json")
            self._bpe = Tokenizer(models.BPE(vocab, merges))
        self._bpe.normalizer = normalizers.NFC()
        self._bpe.pre_tokenizer = pre_tokenizers.Sequence(
            [
                pre_tokenizers.Split(Regex(WORDS), "isolated"),
                pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
            ]
        )
        self._tags = dict(tags or {})
        self._any_tag = re.compile(f"({'|'.join(map(re.escape, sorted(self._tags, key=len, reverse=True)))})")

    def encode(self, text: str) -> list[int]:
        ids: list[int] = []
        for part in self._any_tag.split(text) if self._tags else [text]:
            ids += [self._tags[part]] if part in self._tags else self._bpe.encode(part).ids
        return ids
