"""The family of docs/families.md, from the page itself."""

import sys
from pathlib import Path

import numpy as np
import pytest

import tests.tiny
from tests.docs.manual import ROOT, blocks
from tests.support.signals import snr_db
from xinference_tts_plugin import catalog, load, thirdparty


@pytest.fixture
def usage(tmp_path, monkeypatch):
    """Writes the page's files to where imports find them, and gives its last block."""
    *files, usage = blocks(ROOT / "docs/families.md")
    for block in files:
        (path := tmp_path / block.file).parent.mkdir(parents=True)
        path.write_text(block.code, encoding="utf-8")
    monkeypatch.setattr(thirdparty, "__path__", [*thirdparty.__path__, str(tmp_path / "thirdparty")])
    monkeypatch.setattr(tests.tiny, "__path__", [*tests.tiny.__path__, str(tmp_path / "tests/tiny")])
    monkeypatch.setattr(catalog.entry, "MODELS", tmp_path / "xinference_tts_plugin/catalog/models")
    monkeypatch.chdir(tmp_path)
    yield usage.code
    for package in (thirdparty, tests.tiny):
        sys.modules.pop(f"{package.__name__}.hum", None)


def test_the_documented_family_speaks_whole_and_streamed_on_both_paths(usage):
    exec(usage, names := {})
    assert len(names["speech"].audio) == 25 * 320 and Path("hum.wav").is_file()
    with load("hum-tiny", "cpu", quantization="exact") as model:
        options = {"seed": 1, "max_new_tokens": 25}
        low, high = (model.synthesize("Hello there.", voice=voice, **options) for voice in model.info.voices)
        assert not np.array_equal(low.codes, high.codes)
        assert snr_db(low.audio, np.concatenate(list(model.stream("Hello there.", **options)))) > 80
