"""A fine-tune on a real server."""

import pytest

from tests.support.recordings import TEXTS, write_data
from xinference_tts_plugin import finetune, load
from xinference_tts_plugin.audio import decode_clip

OPTIONS = {"voice": "Anna", "seed": 1, "max_new_tokens": 20}


@pytest.fixture(scope="module")
def trained(checkpoint, tmp_path_factory):
    folder = tmp_path_factory.mktemp("served-finetune")
    options = {"steps": 10, "learning_rate": 1e-2, "device": "cpu"}
    return finetune(write_data(folder / "data"), checkpoint("fish-1.5"), folder / "out", voice="Anna", **options)


@pytest.mark.parametrize("flag", ["--model-path", "--adapter"])
def test_an_adapter_is_launched_alone_or_on_its_base_with_a_scale(server, launch_tiny, trained, flag):
    served = launch_tiny("FishSpeech-1.5", "fish-1.5", "adapted", flag, trained, "--adapter-scale", 0.5)
    try:
        heard, _ = decode_clip(served.speech(TEXTS[0], response_format="wav", **OPTIONS))
    finally:
        server.client.terminate_model("adapted")
    with load(trained, "cpu", adapter_scale=0.5) as half, load(trained, "cpu") as whole:
        assert heard == pytest.approx(half.synthesize(TEXTS[0], **OPTIONS).audio, abs=1e-3)
        assert heard != pytest.approx(whole.synthesize(TEXTS[0], **OPTIONS).audio, abs=1e-3)
