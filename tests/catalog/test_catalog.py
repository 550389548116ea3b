import subprocess
import sys

import pytest

from tests.tiny import SPEAKERS
from xinference_tts_plugin import CheckpointError, InvalidRequest, catalog
from xinference_tts_plugin.modeling.estimator import FlowEstimator

MODEL = catalog.find("Qwen3-TTS-12Hz-0.6B-Base")


def test_reading_the_catalog_loads_no_model_code():
    code = "import sys, xinference_tts_plugin.catalog as c; c.entries(); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "omegaconf" in loaded and not {"torch", "xinference_tts_plugin.thirdparty"} & set(loaded)


@pytest.mark.parametrize("name", ["Piper model._target_=os.getcwd", "${oc.env:HOME}", "+model.default=x"])
def test_a_name_is_never_an_override(name):
    with pytest.raises(InvalidRequest, match="Unknown model"):
        catalog.open_family(name)


def test_a_folder_is_recognised_from_its_files(checkpoint):
    assert type(catalog.open_family(checkpoint("qwen3-base"))[1]).__name__ == "Qwen3TTS"


def test_names_match_in_any_case_and_a_slip_gets_the_nearest():
    assert catalog.find("qwen3-tts-12hz-0.6b-base") is MODEL
    for slip, meant in (("Qwen3-TTS-1.7B-VoiceDesign", "Qwen3-TTS-12Hz-1.7B-VoiceDesign"), ("PIPR", "Piper")):
        with pytest.raises(InvalidRequest, match=f"Did you mean '{meant}'"):
            catalog.open_family(slip)


def test_a_wrong_folder_says_what_was_expected(tmp_path):
    with pytest.raises(CheckpointError, match=r"\.onnx\.json.*speech_tokenizer/model\.safetensors"):
        catalog.open_family(tmp_path)
    with pytest.raises(CheckpointError, match="absent is not a folder"):
        catalog.open_family(str(tmp_path / "absent"))


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "piper", None)
    with pytest.raises(CheckpointError, match=r"pip install \"\.\[piper\]\""):
        catalog.open_family("Piper")


@pytest.mark.parametrize(
    ("kind", "name"),
    [
        ("qwen3-base", MODEL.name),
        ("fish-1.4", "FishSpeech-1.4"),
        ("fish-1.5", "FishSpeech-1.5"),
        ("fishaudio-s1", "FishAudio-S1-mini"),
        ("fishaudio-s2", "FishAudio-S2-Pro"),
    ],
)
def test_a_folder_takes_the_preferred_name_only_within_its_family(checkpoint, kind, name):
    assert catalog.recognise(checkpoint(kind), preferred=MODEL.name).name == name


@pytest.mark.parametrize("kind", SPEAKERS)
def test_an_entry_says_which_backends_its_family_can_take(checkpoint, kind):
    entry, (_, family) = catalog.recognise(checkpoint(kind)), catalog.open_family(checkpoint(kind))
    assert entry.supports_backends == family.supports_backends
    assert entry.flow_estimator == any(isinstance(layer, FlowEstimator) for layer in family.modules())
