from copy import copy
from dataclasses import replace
from functools import cache

import pytest

from xinference_tts_plugin import InvalidRequest, catalog
from xinference_tts_plugin.pipeline import voice_resolver
from xinference_tts_plugin.pipeline.request import SpeechRequest
from xinference_tts_plugin.voices import Library, Voice
from xinference_tts_plugin.voices.builtin import BUILT_IN
from xinference_tts_plugin.voices.names import CLIENT_NAMES

CLONES, PRESETS, DESIGNS, SPARK = "qwen3-base", "qwen3-customvoice", "qwen3-voicedesign", "spark-0.5b"


@pytest.fixture
def library(tmp_path, clip):
    library = Library(tmp_path)
    library.add(Voice("Anna", clip, transcript="Anna speaks.", description="Hoarse."))
    library.add(Voice("Ben", clip))
    return library


@pytest.fixture(scope="module")
def families(checkpoint):
    return cache(lambda kind: catalog.open_family(checkpoint(kind), None)[1])


@pytest.fixture
def stage(families, library):
    """kind -> a function from a name and options to the speaker on that model."""

    def open_(kind, **capabilities):
        family = copy(families(kind))
        family.capabilities = replace(family.capabilities, **capabilities)
        cast = voice_resolver.VoiceResolver(family)

        def speaker(name, tagged=False, **options):
            request = SpeechRequest.parse(options, family.capabilities)
            return cast.speaker(request, name, library.directory([name], kind), tagged=tagged)

        return speaker

    return open_


@pytest.mark.parametrize("kind", [CLONES, PRESETS, DESIGNS, SPARK, "fish-1.5"])
def test_every_clients_name_gives_a_voice_and_a_typo_does_not(stage, kind):
    speaker = stage(kind)
    for name in ["default", *CLIENT_NAMES]:
        cast = speaker(name)
        assert cast.voice is not None or cast.instruct
    with pytest.raises(InvalidRequest, match=r"Unknown voice 'anne'.*Choose from: default.*Anna"):
        speaker("anne")
    with pytest.raises(InvalidRequest, match=r"^Unknown voice .{,400}$"):
        speaker("x" * 100_000)


def test_a_voice_is_encoded_once_for_its_content(stage, library, clip):
    speaker = stage(CLONES)
    anna = speaker("anna").voice
    assert anna is speaker("ANNA").voice is speaker(None, prompt_speech=clip, prompt_text="Anna speaks.").voice
    library.add(Voice("anna", clip, transcript="Other words."), replace=True)
    assert speaker("anna").voice.transcript == "Other words."


def test_the_default_is_the_operators_where_the_model_can_speak_it(stage, library):
    clones, presets, designs = stage(CLONES), stage(PRESETS), stage(DESIGNS)
    assert clones(None).voice is clones("default").voice is clones("nova").voice is clones("clara").voice
    assert clones("onyx").voice is clones("miles").voice
    library.alias("default", "ben")
    assert clones(None).voice is clones("onyx").voice is clones("ben").voice
    assert presets("default").voice is not None
    assert designs("default").instruct == BUILT_IN["clara"].description
    library.alias("default", "anna", model=DESIGNS)
    assert designs("default").instruct == "Hoarse."
    assert designs(None).instruct is None


def test_placeholders_give_way_and_real_names_conflict(stage, library, clip):
    library.alias("alloy", "anna")
    speaker = stage(SPARK)
    assert speaker(None).voice is None
    assert speaker("alloy", gender="male").voice is None
    assert speaker("alloy", prompt_speech=clip, prompt_text="Sent.").voice.transcript == "Sent."
    for options in ({"gender": "male"}, {"prompt_speech": clip}):
        with pytest.raises(InvalidRequest, match=f"Both voice 'anna' and {next(iter(options))}"):
            speaker("anna", **options)
        tagged = speaker("alloy", tagged=True, **options)
        assert tagged.voice is speaker("anna").voice
        assert not tagged.options.chooses_voice()


def test_a_designing_model_reads_the_description(stage):
    speaker = stage(DESIGNS)
    assert speaker("alloy", instruct="A child.").instruct == "A child."
    assert speaker("anna", instruct="Whisper.").instruct == "Hoarse. Whisper."
    assert speaker("anna", tagged=True, instruct="A child.").instruct == "Hoarse."


def test_a_voice_that_a_model_cannot_speak_is_an_error(stage, library):
    library.alias("narrator", "gone")
    for speaker, name, cause in [
        (stage(DESIGNS), "ben", "no description"),
        (stage(PRESETS), "anna", "cannot clone"),
        (stage(CLONES, max_clip_seconds=2), "anna", "too long for this model: 3.0 s.*2 s"),
        (stage(CLONES), "narrator", "alias of a voice that is missing"),
    ]:
        with pytest.raises(InvalidRequest, match=cause):
            speaker(name)


def test_a_missing_transcript_is_written_once_on_request(stage, library, monkeypatch):
    listened = []
    monkeypatch.setattr(voice_resolver, "transcribe", lambda recording: listened.append(recording) or "Ben speaks.")
    speaker = stage(CLONES)
    assert not speaker("ben").voice.transcript
    heard = speaker("ben", transcribe=True).voice
    assert heard.transcript == "Ben speaks."
    assert speaker("ben", transcribe=True).voice is heard
    assert speaker("anna", transcribe=True).voice.transcript == "Anna speaks."
    assert listened == [library.get("ben").recording]
