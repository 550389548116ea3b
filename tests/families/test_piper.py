import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.support.whisper import transcribe, word_error_rate
from xinference_tts_plugin import CheckpointError, InvalidRequest, catalog, load
from xinference_tts_plugin.audio import encode
from xinference_tts_plugin.thirdparty.piper import Piper

pytestmark = pytest.mark.download

TEXT = "The morning train leaves the station early. Please bring a warm coat and something to read."


@pytest.fixture(scope="module")
def piper():
    with load("piper") as model:
        yield model


@pytest.fixture
def own_voice(tmp_path):
    """A folder as a user would have it: one model and its config, side by side."""
    entry = catalog.find("Piper")
    model, config = (catalog.download(entry) / name for name in entry.contents)
    (tmp_path / "mine.onnx").symlink_to(model)
    (tmp_path / "mine.onnx.json").write_bytes(config.read_bytes())
    return tmp_path


def heard(speech):
    return transcribe(encode(speech.audio, speech.sample_rate, "mp3"))


@pytest.mark.parametrize("options", [{}, {"voice": "EN_US-JOHN-MEDIUM"}, {"speed": 1.3, "sample_rate": 8000}])
def test_words_survive(piper, options):
    assert word_error_rate(TEXT, heard(piper.synthesize(TEXT, seed=1, **options))) < 0.15


def test_the_listener_hears_past_thirty_seconds(piper):
    first, last = piper.synthesize(TEXT, seed=1), piper.synthesize("The garden is full of yellow flowers.", seed=1)
    samples = np.concatenate([first.audio, np.zeros(26 * first.sample_rate, np.float32), last.audio])
    words = transcribe(encode(samples, first.sample_rate, "wav"))
    assert "morning train" in words and "yellow flowers" in words


def test_word_error_rate_counts_edits():
    assert word_error_rate("It's a fine day.", "its a FINE day") == 0
    assert word_error_rate("one two three four", "one too four five") == 0.75
    assert word_error_rate("one two", "") == 1


def test_the_seed_alone_decides_the_noise(piper):
    def speak(seed, temperature=1):
        return piper.synthesize("Good morning.", seed=seed, temperature=temperature).audio

    first, other, again = speak(1), speak(2), speak(1)
    assert np.array_equal(first, again) and not np.array_equal(first, other)
    assert np.array_equal(speak(1, 0), speak(2, 0)) and not np.array_equal(first, speak(1, 0))


def test_brackets_are_not_raw_phonemes(piper):
    def speak(text):
        return piper.synthesize(text, seed=1, normalize=False).audio

    np.testing.assert_array_equal(speak("See [[the knight]] ride."), speak("See ((the knight)) ride."))


def test_two_models_share_espeak_safely(piper, own_voice):
    config = json.loads((own_voice / "mine.onnx.json").read_text())
    config["espeak"]["voice"], config["language"]["family"] = "de", "de"
    (own_voice / "mine.onnx.json").write_text(json.dumps(config))

    def speak(model):
        return [model.synthesize("Wind.", seed=1).audio.tobytes() for _ in range(5)]

    with load(own_voice) as german, ThreadPoolExecutor(2) as pool:
        assert (german.info.voices, german.info.languages) == (("mine",), ("de",))
        alone = [speak(piper), speak(german)]
        assert alone[0] != alone[1] and list(pool.map(speak, [piper, german])) == alone


def test_the_hubs_layout_loads_as_a_folder():
    family = catalog.open_family(catalog.download(catalog.find("Piper")))[1]
    assert family.capabilities.presets[0] == "en_US-ljspeech-medium"
    assert {"en_US-john-medium", "en_GB-cori-high"} < set(family.capabilities.presets)


def test_a_voice_is_fetched_once_and_only_when_asked_for(own_voice, tmp_path_factory):
    elsewhere, fetches = tmp_path_factory.mktemp("later"), []
    for suffix in (".onnx", ".onnx.json"):
        (elsewhere / f"later{suffix}").symlink_to(own_voice / f"mine{suffix}")
    (own_voice / "later.onnx.json").write_text("{}")  # what an interrupted download leaves
    family = Piper(own_voice, on_demand={"later": lambda: fetches.append(1) or elsewhere})
    assert (family.capabilities.presets, fetches) == (("mine", "later"), [])
    family.prepare_voice("later")
    family.prepare_voice("later")
    assert fetches == [1]


@pytest.mark.parametrize("name", ["mine.onnx", "mine.onnx.json"])
def test_a_damaged_file_is_named(own_voice, name):
    start = (own_voice / name).read_bytes()[:1000]
    (own_voice / name).unlink()
    (own_voice / name).write_bytes(start)
    with pytest.raises(CheckpointError, match=f"{name} is damaged"):
        load(own_voice)


@pytest.mark.parametrize(
    ("section", "values"),
    [
        ("espeak", {"voice": "../lang/gmw/en"}),
        ("espeak", {"voice": "nowhere"}),
        ("audio", {"sample_rate": 10**12}),
        ("inference", {"length_scale": 1e9}),
    ],
)
def test_a_config_with_a_path_or_an_absurd_value_is_named(own_voice, section, values):
    path = own_voice / "mine.onnx.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {section: values}))
    with pytest.raises(CheckpointError, match=r"mine\.onnx\.json is damaged"):
        Piper(own_voice)


def test_what_piper_cannot_do_is_refused(piper):
    with pytest.raises(InvalidRequest, match="en_US-john-medium"):
        piper.synthesize("Hello.", voice="jon")
    with pytest.raises(InvalidRequest, match="cannot clone"):
        piper.synthesize("Hello.", prompt_speech=b"RIFF")
