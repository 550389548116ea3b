"""Whisper listens to every segment, and those that it does not hear whole are taken again."""

import threading
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..audio import encode
from ..audio.mixing import AUDIBLE
from ..synthesizers import Synthesizer
from ..synthesizers.concurrent import run_all
from ..text.comparing import differences, word_error_rate, words
from ..text.language import detect
from ..text.markup import any_of
from ..text.normalizing import normalize
from ..text.segments import TextSettings, segments
from ..utils.files import write_file
from ..utils.labels import shortened
from .plan import SegmentRequest
from .takes import NumberedTake, Recorder
from .workfolder import take_name

MAX_CANDIDATES = 3  # takes of one segment
LISTENED_SECONDS = 30  # twice what a segment needs
PADDING = 0.5  # seconds of silence, so that a single word is still a clip


class Verdict(NamedTuple):
    """Of two takes, the better one sorts first."""

    is_flawed: bool  # runaway or silent
    letters: int  # that are missing, added or repeated
    error_rate: float
    doubt: str  # empty if there is none


def check_listener(synthesizer: Synthesizer, language: str | None) -> None:
    """Raises now, and not after hours of speech, if Whisper cannot be loaded or lacks the language."""
    synthesizer.transcribe(encode(0.1 * np.sin(np.arange(8000, dtype=np.float32) / 4), 8000, "wav"), language or "en")


def proof(requests: Sequence[SegmentRequest], recorder: Recorder, settings: TextSettings) -> dict[str, str]:
    """Leaves the best take of each segment chosen. Returns what is still doubtful, by key."""
    work = recorder.work
    doubts = {}
    while requests:
        takes = [
            (one, number)
            for one in requests
            for number in work.choice(one.key).candidates or [work.choice(one.key).used]
        ]
        if missing := [take for take in takes if not work.find(take_name(take[0].key, take[1]))]:
            recorder.speak_missing(missing, "retaking")
        _listen(takes, recorder, settings)
        choices, again = {}, []
        for request in requests:
            choice = work.choice(request.key)
            verdict, best = min(
                (_judge(request, number, recorder, settings), number) for number in choice.candidates or [choice.used]
            )
            choice = choice._replace(used=best)
            if verdict.doubt and 0 < len(choice.candidates) < MAX_CANDIDATES:
                choice = choice._replace(latest=choice.latest + 1, candidates=[*choice.candidates, choice.latest + 1])
                again.append(request)
            elif verdict.doubt:
                doubts[request.key] = verdict.doubt
            choices[request.key] = choice
        work.choose(choices)
        requests = again
    return doubts


def _language(request: SegmentRequest, settings: TextSettings) -> str:
    return request.segment.language or settings.language or detect(request.segment.spoken)


def _listen(takes: Sequence[NumberedTake], recorder: Recorder, settings: TextSettings) -> None:
    work, synthesizer, tracker = recorder.work, recorder.synthesizer, recorder.tracker
    named = [(request, take_name(request.key, number)) for request, number in takes]
    jobs = [(request, name) for request, name in named if not work.heard(name, synthesizer.listener).exists()]
    tracker.begin("listening", len(takes), len(jobs))

    def hear(job: tuple[SegmentRequest, str], cancel: threading.Event) -> str:
        samples, rate = work.read(job[1])
        samples = np.pad(samples[: int((LISTENED_SECONDS - PADDING) * rate)], (0, int(PADDING * rate) + 1))
        if np.abs(samples).max() < AUDIBLE:  # Whisper would make up words
            return ""
        return synthesizer.transcribe(
            encode(samples[: LISTENED_SECONDS * rate], rate, "wav"), _language(job[0], settings)
        )

    with closing(run_all(jobs, hear, 1, tracker.check)) as transcripts:  # Whisper takes one clip at a time
        for (_, name), heard in transcripts:
            (path := work.heard(name, synthesizer.listener)).parent.mkdir(exist_ok=True)
            write_file(path, heard.encode())
            tracker.advance(1)


def _judge(request: SegmentRequest, number: int, recorder: Recorder, settings: TextSettings) -> Verdict:
    name = take_name(request.key, number)
    transcript = recorder.work.heard(name, recorder.synthesizer.listener).read_text("utf-8")
    language = _language(request, settings)
    # Whisper writes numbers in digits, and a respelt name as the book spells it. The closest pair of forms counts.
    as_written = replace(settings, language=language, lexicon=None, normalize=True, phonemes=None)
    plain = " ".join(getattr(part, "spoken", "") for part in segments(request.segment.source, as_written))
    forms = [any_of(settings.keep).sub(" ", form) for form in (request.segment.spoken, plain, request.segment.source)]
    take = recorder.work.find(name)
    is_flawed = bool(take and take.problem)
    verdicts = []
    for expected in filter(words, forms):
        for heard in (normalize(transcript, language), transcript):
            found = differences(expected, heard)
            doubt = ", ".join(f"{one.kind} {shortened(one.words, 60)!r}" for one in found[:3])
            verdicts.append(
                Verdict(is_flawed, sum(one.letters for one in found), word_error_rate(expected, heard), doubt)
            )
    return min(verdicts, default=Verdict(is_flawed, 0, 0, ""))
