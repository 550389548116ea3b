"""Text, voices and audio options together, through the model object."""

import asyncio
import queue

import numpy as np
import pytest

from tests.support.signals import snr_db
from xinference_tts_plugin import InvalidRequest
from xinference_tts_plugin.backends.pytorch import TorchRunner

KIND, RATE, FRAME = "qwen3-customvoice", 24000, 1920
SHORT = {"max_new_tokens": 5, "seed": 1}
FIRST = "The ferry leaves the harbour at nine, whatever the weather may be."
SECOND = "Tickets cost $12.50 and can be bought on board, but not in advance."


@pytest.mark.parametrize("text", ["", " \n", "...?!", "🎉", []])
@pytest.mark.parametrize("normalize", [True, False])
def test_nothing_to_say_is_a_short_silence_and_runs_no_model(tiny, monkeypatch, text, normalize):
    model = tiny(KIND)
    monkeypatch.setattr(TorchRunner, "step", None)
    speech = model.synthesize(text, normalize=normalize, sample_rate=16000)
    assert (len(speech.audio), speech.audio.any(), speech.segments) == (4000, False, ())


def test_segments_keep_their_wording_and_their_times(tiny, tmp_path):
    text = f"{FIRST} {SECOND}\n\n{FIRST} [pause 1.5s] Goodbye."
    speech = tiny(KIND).synthesize(text, sentence_pause=0.2, paragraph_pause=0.9, **SHORT)
    assert [segment.source for segment in speech.segments] == [FIRST, SECOND, FIRST, "Goodbye."]
    assert "twelve dollars" in speech.segments[1].spoken
    pairs = list(zip(speech.segments, speech.segments[1:], strict=False))
    assert [after.start - before.end for before, after in pairs] == pytest.approx([0.2, 0.9, 1.5])
    for before, after in pairs:
        assert not speech.audio[round(before.end * RATE) + 100 : round(after.start * RATE)].any()
    assert speech.segments[-1].end == len(speech.audio) / RATE
    speech.save(tmp_path / "speech.vtt")
    assert "$12.50" in (tmp_path / "speech.vtt").read_text()


def test_a_pause_may_open_or_close_a_text(tiny):
    speech = tiny(KIND).synthesize("[pause 1s]Hello.[pause 500ms]", speed=2, **SHORT)
    assert speech.segments[0].start == 1
    assert len(speech.audio) == 1.5 * RATE + 5 * FRAME / 2


def test_a_long_pause_comes_a_second_at_a_time(tiny):
    assert [len(chunk) for chunk in tiny("qwen3-customvoice").stream("[pause 2.5]")] == [24000, 24000, 12000]


def test_a_voice_tag_changes_the_speaker_and_a_typo_in_one_is_refused_before_any_audio(tiny):
    model, greedy = tiny(KIND), {"temperature": 0, "max_new_tokens": 5}
    first, *_, second = model.info.voices
    expected = [model.synthesize("Hello.", voice=voice, **greedy).codes for voice in (first, second)]
    assert not np.array_equal(*expected)
    tagged = model.synthesize(f"Hello. [voice {second}] Hello.", voice=first, **greedy)
    assert np.array_equal(tagged.codes, np.concatenate(expected, axis=1))
    with pytest.raises(InvalidRequest, match="nobody"):
        model.stream(f"{FIRST} [voice nobody] Hello.")


def test_a_lexicon_comes_as_a_mapping_or_as_a_file(tiny, tmp_path):
    (tmp_path / "words.txt").write_text("SQL = sequel\r\n", encoding="utf-16")
    for lexicon in ({"SQL": "sequel"}, tmp_path / "words.txt"):
        (segment,) = tiny(KIND).synthesize("I write SQL.", lexicon=lexicon, **SHORT).segments
        assert (segment.source, segment.spoken) == ("I write SQL.", "I write sequel.")


@pytest.mark.parametrize("kind", [KIND, "fish-1.5"])
def test_audio_options_give_the_same_speech_streamed_or_whole(tiny, kind):
    options = {"speed": 1.3, "sample_rate": 16000, "max_new_tokens": 20, "seed": 1}
    whole = tiny(kind).synthesize(FIRST, **options)
    natural = tiny(kind).synthesize(FIRST, max_new_tokens=20, seed=1)
    assert len(whole.audio) / 16000 == pytest.approx(len(natural.audio) / natural.sample_rate / 1.3, abs=0.001)
    assert snr_db(whole.audio, np.concatenate(list(tiny(kind).stream(FIRST, **options)))) > 60


def test_speech_starts_before_the_text_is_complete(tiny):
    pieces = queue.SimpleQueue()
    stream = tiny(KIND).stream(iter(pieces.get, None), **SHORT)
    for word in f"Good morning. {SECOND}".split(" ")[:-2]:
        pieces.put(f"{word} ")
    audio = [next(stream)]
    for piece in ("in adv", "ance.", None):
        pieces.put(piece)
    expected = tiny(KIND).stream(f"Good morning. {SECOND}", **SHORT).collect()
    assert snr_db(expected.audio, np.concatenate([*audio, *stream])) > 100
    assert [segment.source for segment in stream.segments] == ["Good morning.", SECOND]


def test_pieces_may_come_from_an_async_iterator(tiny):
    async def reply():
        for word in FIRST.split(" "):
            await asyncio.sleep(0)
            yield f"{word} "

    async def listen():
        return np.concatenate([chunk async for chunk in tiny(KIND).stream(reply(), **SHORT)])

    assert snr_db(tiny(KIND).stream(FIRST, **SHORT).collect().audio, asyncio.run(listen())) > 100


def test_an_error_in_the_source_of_the_text_reaches_the_listener(tiny):
    def reply():
        yield f"{FIRST} {SECOND}"
        raise ConnectionError("the chat model went away")

    with pytest.raises(ConnectionError, match="went away"):
        tiny(KIND).stream(reply(), **SHORT).collect()
