"""Qwen's tokenizer, on a toy vocabulary."""

import json

import pytest

from tests.tiny.seeded import write_bpe
from xinference_tts_plugin.errors import CheckpointError
from xinference_tts_plugin.modeling.bpe import QwenTokenizer


@pytest.fixture
def vocab(tmp_path):
    write_bpe(tmp_path, ("# #", "t h", "th e", "Ġ the", "i P", "1 2"))
    return json.loads((tmp_path / "vocab.json").read_text())


@pytest.mark.parametrize("header", ["", "#version: 0.2\n"])
@pytest.mark.parametrize(
    ("text", "tokens"),
    [("###", ["##", "#"]), ("the the", ["the", "Ġthe"]), ("iP", ["iP"]), ("12", ["1", "2"]), ("e\u0301", ["Ã", "©"])],
)
def test_merges_splitting_and_normalisation(tmp_path, vocab, header, text, tokens):
    merges = tmp_path / "merges.txt"
    merges.write_bytes(header.encode() + merges.read_bytes())
    assert QwenTokenizer(tmp_path).encode(text) == [vocab[token] for token in tokens]


def test_only_declared_tags_have_ids(tmp_path, vocab):
    tokenizer = QwenTokenizer(tmp_path, tags={"[a]": 900})
    assert tokenizer.encode("the[a][b]") == [vocab["the"], 900, vocab["["], vocab["b"], vocab["]"]]


def test_lost_merges_are_refused_unless_they_were_pruned(tmp_path, vocab):
    (tmp_path / "merges.txt").write_text("t h\n1 2\n")
    with pytest.raises(CheckpointError, match=r"merges\.txt"):
        QwenTokenizer(tmp_path)
    assert QwenTokenizer(tmp_path, pruned=True).encode("the") == [vocab["th"], vocab["e"]]


def test_pruned_merges_must_still_reach_their_end(tmp_path, vocab):
    (tmp_path / "merges.txt").write_text("t h\n")
    with pytest.raises(CheckpointError, match=r"merges\.txt.*last merge"):
        QwenTokenizer(tmp_path, pruned=True)
