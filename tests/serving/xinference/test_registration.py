"""Xinference's tables once we are in them, read in a fresh process with no server."""

import json
import os
import shutil
import subprocess
import sys

import pytest

PROBE = """
import json, sys
from xinference.model import audio
from xinference.model.utils import get_engine_params_by_name

def look():
    def built(name="FishSpeech-1.5", **options):
        model = audio.core.create_audio_model_instance("uid", name, model_path=sys.argv[1], **options)
        return type(model).__name__

    return {
        "engines": {name: list(audio.AUDIO_ENGINES[name]) for name in ("FishSpeech-1.4", "FishSpeech-1.5")},
        "offered": [name for name, params in get_engine_params_by_name("audio", "FishSpeech-1.5", False).items()
                    if not isinstance(params, str)],
        "cosyvoice": get_engine_params_by_name("audio", "Fun-CosyVoice3-0.5B", False),
        "piper": list(audio.AUDIO_ENGINES["Piper"]),
        "default": [built(enable_virtual_env=True), built(enable_virtual_env=False)],
        "s_series": [built("FishAudio-S1-mini"), built("FishAudio-S2-Pro")],
        "named": [built(model_engine="pytorch"), built(model_engine="tts-plugin", quantization="int8")],
    }

first = look()
audio.register_builtin_model()
print(json.dumps([first, look()]))
"""


@pytest.fixture(scope="module")
def tables(checkpoint, tmp_path_factory):
    """At start-up, and after a refresh of the catalog."""
    home = {"XINFERENCE_HOME": str(tmp_path_factory.mktemp("home")), "XINFERENCE_MODEL_SRC": "huggingface"}
    command = [sys.executable, "-c", PROBE, checkpoint("fish-1.5")]
    probe = subprocess.run(command, env=os.environ | home | {"HF_HUB_OFFLINE": "1"}, capture_output=True, text=True)
    assert probe.returncode == 0, probe.stderr
    return json.loads(probe.stdout.splitlines()[-1])


def test_a_built_in_model_with_no_engine_stays_the_default_and_can_be_named(tables):
    first = tables[0]
    ours = ["tts-plugin", "tts-plugin-openvino"]
    assert first["engines"] == {"FishSpeech-1.4": ours, "FishSpeech-1.5": ["PyTorch", *ours]}
    assert first["offered"] == ["PyTorch", *ours]
    assert first["default"] == ["FishSpeechModel", "FishSpeechModel"]
    assert first["s_series"] == ["FishSpeechModel", "PyTorchFishAudioModel"]
    assert first["named"] == ["FishSpeechModel", "SpeechModel"]


def test_a_backend_is_an_engine_of_the_models_that_it_runs_and_says_why_it_cannot(tables):
    engines = tables[0]["cosyvoice"]
    assert list(engines) == ["tts-plugin", "tts-plugin-openvino", "tts-plugin-tensorrt"]
    assert tables[0]["piper"] == ["tts-plugin"]
    if not shutil.which("nvidia-smi"):
        assert engines["tts-plugin-tensorrt"] == "TensorRT needs an NVIDIA GPU."


def test_a_refresh_changes_nothing(tables):
    assert tables[1] == tables[0]
