"""Real words on the int8 path, through the model object, a book and `check`."""

import numpy as np
import pytest
import torch

from tests.audio.test_mixing import ffmpeg_lufs
from tests.books.test_listening import read_cues
from tests.diagnostics.test_check import check
from tests.support.signals import snr_db
from tests.support.timing import until
from tests.support.trained import OPTIONS
from tests.support.whisper import transcribe, word_error_rate
from xinference_tts_plugin import catalog, load
from xinference_tts_plugin.audio import decode_clip, encode
from xinference_tts_plugin.books import Output, narrate, read_document
from xinference_tts_plugin.modeling.streaming import StreamState
from xinference_tts_plugin.synthesizers import LocalSynthesizer

RATE = 24000


@pytest.fixture(scope="module")
def model(trained_checkpoint):
    with load(trained_checkpoint, device="cpu", quantization="int8") as model:
        yield model


def parts(speech):
    return [speech.audio[round(segment.start * RATE) : round(segment.end * RATE)] for segment in speech.segments]


def test_paragraphs_end_by_themselves_and_lose_the_silence_at_their_edges(model, sentences):
    whole = model.synthesize("\n\n".join(sentences), **OPTIONS)
    assert [(segment.source, segment.problem) for segment in whole.segments] == [(text, None) for text in sentences]
    assert sum(map(len, parts(whole))) / RATE < 0.08 * whole.codes.shape[1] - 0.3 * len(sentences)
    for samples in parts(whole):
        loud = np.flatnonzero(np.abs(samples) > 0.02) / RATE
        assert loud[0] < 0.1 and len(samples) / RATE - loud[-1] < 0.2
    assert snr_db(whole.audio, model.stream("\n\n".join(sentences), **OPTIONS).collect().audio) > 60


def test_the_default_codec_is_close_to_float32_on_trained_weights(model, trained_checkpoint, sentences):
    codes = torch.from_numpy(model.synthesize(sentences[0], **OPTIONS).codes.T)
    with torch.inference_mode():
        expected = catalog.open_family(trained_checkpoint)[1].codec.float()(codes, StreamState())
        assert snr_db(expected, model._family.codec(codes, StreamState())) > 65


@pytest.mark.download
@pytest.mark.parametrize("options", [{}, {"speed": 1.4, "loudness": -16}, {"speed": 0.8, "sample_rate": 8000}], ids=str)
def test_the_words_survive_a_streams_effects(model, sentences, options):
    speech = model.stream("\n\n".join(sentences), **OPTIONS, **options).collect()
    assert word_error_rate(" ".join(sentences), transcribe(encode(speech.audio, speech.sample_rate, "wav"))) < 0.15


def test_a_segment_that_is_ready_in_a_stream_gets_the_loudness_of_a_whole_one(model, sentences):
    stream = model.stream("\n\n".join(sentences), loudness=-20, **OPTIONS)
    until(lambda: sum(job.done for job in stream._pipeline.listener.jobs) == len(sentences))
    for speech in (stream.collect(), model.synthesize("\n\n".join(sentences), loudness=-20, **OPTIONS)):
        assert [ffmpeg_lufs(samples, RATE) for samples in parts(speech)] == pytest.approx([-20] * 4, abs=0.3)


@pytest.mark.download
def test_each_subtitle_of_a_book_holds_its_own_sentence(model, sentences, tmp_path):
    document = read_document("\n\n".join(sentences).encode(), "story.txt")
    narrate(document, LocalSynthesizer(model), Output(tmp_path / "book.m4b"), tmp_path / "work", OPTIONS)
    samples, rate = decode_clip((tmp_path / "book.m4b").read_bytes())
    cues = list(read_cues(tmp_path / "book.srt"))
    assert [text for *_, text in cues] == sentences
    for start, end, text in cues:
        heard = transcribe(encode(samples[int(start * rate) : int(end * rate)], rate, "wav"))
        assert word_error_rate(text, heard) <= 0.2, heard


@pytest.mark.download
def test_check_compares_and_then_hears_it(trained_checkpoint, sentences):
    texts = [f"--text={text}" for text in sentences]
    done = check(trained_checkpoint, "--device", "cpu", "--voice", OPTIONS["voice"], *texts)
    assert done.exit_code == 0, (done.stdout, done.exception)
    assert "int8" in done.stdout and "ok  codes" in done.stdout and "ok  speech: word error rate" in done.stdout


@pytest.mark.download
def test_each_half_of_a_sentence_is_heard_between_the_times_of_its_words(model, sentences):
    speech = model.stream("\n\n".join(sentences[:2]), word_timestamps=True, speed=0.9, **OPTIONS).collect()
    for segment in speech.segments:
        words = [word for word in speech.words if segment.start <= word.start < segment.end]
        assert [word.text for word in words] == [word.strip(".,?!") for word in segment.source.split()]
        for half in words[: len(words) // 2], words[len(words) // 2 :]:
            samples = speech.audio[round(half[0].start * RATE) : round(half[-1].end * RATE)]
            heard = transcribe(encode(np.pad(samples, RATE // 4), RATE, "wav"))
            assert word_error_rate(" ".join(word.text for word in half), heard) <= 0.34, heard
