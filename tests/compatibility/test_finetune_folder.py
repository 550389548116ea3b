import shutil
from pathlib import Path

import torch

from xinference_tts_plugin import catalog, finetune, load, merge

STORED = Path(__file__).parent / "finetune-1"


def test_version_1_speaks_merges_and_goes_on_training(checkpoint, tmp_path, monkeypatch, capsys):
    base, output = checkpoint("fish-1.4"), shutil.copytree(STORED / "model", tmp_path / "model")
    monkeypatch.setattr(catalog.families, "download", lambda entry, hub: {"FishSpeech-1.4": base}[entry.name])
    with load(output, "cpu") as model:
        assert model.synthesize("One.", voice="Anna", max_new_tokens=4).audio.any()
    merged, before = (torch.load(folder / "model.pth") for folder in (merge(output, tmp_path / "merged"), base))
    assert not torch.equal(merged["output.weight"], before["output.weight"].float())
    finetune(STORED / "data", "FishSpeech-1.4", output, voice="Anna", rank=1, steps=3, resume=True, device="cpu")
    assert "Resuming after step 2." in capsys.readouterr().out
