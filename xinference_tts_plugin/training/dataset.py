"""Sorts a data set's lines into recordings to train on and lines that are unusable, each with its cause."""

import hashlib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from ..audio import decode_clip
from ..errors import InvalidRequest
from ..text.limits import MAX_TEXT, longest_speech
from ..text.segments import Segment, TextSettings, segments
from ..utils.files import read_at_most
from ..utils.labels import one_line
from ..utils.progress import ProgressTracker
from ..voices import transcribe as whisper
from ..voices.names import fold
from ..voices.voice import MAX_DESCRIPTION, MAX_RECORDING_BYTES, check_voice_name
from .cache import RecordingCache
from .layouts import Line
from .settings import Settings

MAX_SECONDS = 30.0
NO_TRANSCRIPT = "It has no transcript. Write one, or let Whisper do so with --transcribe."
LISTED = 5  # causes, in the error for a data set with nothing usable


@dataclass(frozen=True, slots=True)
class Recording:
    source: str
    audio: Path
    digest: str  # of the file
    seconds: float
    text: str  # empty until Whisper has written it
    speaker: str


@dataclass
class Dataset:
    recordings: list[Recording] = field(default_factory=list)
    unusable: list[Line] = field(default_factory=list)

    def refine(self, change: Callable[[Recording], Recording], stage: str, tracker: ProgressTracker) -> None:
        """Replace each recording by what `change` gives. One that it refuses becomes unusable."""
        before, self.recordings = self.recordings, []
        tracker.begin(stage, len(before), len(before))
        for recording in before:
            try:
                self.recordings.append(change(recording))
            except InvalidRequest as error:
                self.unusable.append(Line(recording.source, recording.audio, problem=str(error)))
            tracker.advance(1)
        self.check_not_empty()

    def check_not_empty(self) -> None:
        if not self.recordings:
            causes = " ".join(f"{line.source}: {line.problem}" for line in self.unusable[:LISTED])
            raise InvalidRequest(f"No line of the data can be used, of {len(self.unusable)}. {causes}")

    def voices(self, first: str | None) -> list[str]:
        return sorted(dict.fromkeys(r.speaker for r in self.recordings), key=lambda name: name != first)

    def digest(self) -> str:
        return hashlib.sha256(repr([(r.digest, r.text, r.speaker) for r in self.recordings]).encode()).hexdigest()

    def report(self) -> Iterator[str]:
        counts, minutes = Counter[str](), dict.fromkeys(self.voices(None), 0.0)
        for recording in self.recordings:
            counts[recording.speaker] += 1
            minutes[recording.speaker] += recording.seconds / 60
        yield from map(Line.complaint, self.unusable)
        yield (
            f"{sum(minutes.values()):.2f} minutes of speech. Usable recordings: {len(self.recordings)}. "
            f"Unusable lines: {len(self.unusable)}."
        )
        for name, count in counts.items():
            yield f"  Voice {name}: {minutes[name]:.2f} minutes, recordings: {count}"


def read_recording(path: Path) -> bytes:
    data = read_at_most(path, MAX_RECORDING_BYTES + 1)
    if len(data) > MAX_RECORDING_BYTES:
        raise InvalidRequest(f"The recording is too long. Cut it to {MAX_SECONDS:g} s or less.")
    return data


def inspect(lines: Sequence[Line], settings: Settings, cache: RecordingCache, tracker: ProgressTracker) -> Dataset:
    """Name the speakers, and check that each recording can be decoded."""

    def measured(recording: Recording) -> Recording:
        data = read_recording(recording.audio)
        digest = hashlib.sha256(data).hexdigest()
        seconds = float(cache.get("length", digest, lambda: {"seconds": seconds_of(data)})["seconds"])
        if not recording.text and not settings.transcribe:
            raise InvalidRequest(NO_TRANSCRIPT)
        return replace(recording, digest=digest, seconds=seconds)

    dataset = Dataset(unusable=[line for line in lines if line.problem])
    usable = [(line, line.audio) for line in lines if line.audio and not line.problem]
    dataset.recordings = [
        Recording(line.source, path, "", 0, one_line(line.text), line.speaker) for line, path in usable
    ]
    dataset.check_not_empty()
    dataset.refine(measured, "checking", tracker)
    names = _voice_names([recording.speaker for recording in dataset.recordings], settings)
    dataset.recordings = [replace(recording, speaker=names[recording.speaker]) for recording in dataset.recordings]
    return dataset


def seconds_of(data: bytes) -> float:
    samples, rate = decode_clip(data, MAX_SECONDS)
    return len(samples) / rate


def prepare_texts(
    dataset: Dataset, settings: Settings, tags: tuple[str, ...], cache: RecordingCache, tracker: ProgressTracker
) -> None:
    """Fill in the missing transcripts, and turn each into the words that the text front end would give the model."""
    front_end = TextSettings(settings.language, settings.normalize, tags)
    listener = hashlib.sha256(f"{whisper.model_name()} {settings.language}".encode()).hexdigest()[:16]

    def heard(recording: Recording) -> str:
        def listen() -> dict[str, str]:
            return {"text": whisper.transcribe(read_recording(recording.audio), settings.language)}

        return str(cache.get(f"transcript-{listener}", recording.digest, listen)["text"])

    def spoken(recording: Recording) -> Recording:
        return replace(recording, text=spoken_text(recording.text or heard(recording), recording.seconds, front_end))

    dataset.refine(spoken, "reading", tracker)


def spoken_text(transcript: str, seconds: float, front_end: TextSettings) -> str:
    if len(transcript) > MAX_DESCRIPTION:
        raise InvalidRequest(f"Its transcript has {len(transcript):,} characters, more than one recording can hold.")
    whole = replace(front_end, max_bytes=MAX_TEXT, min_bytes=MAX_TEXT, whole_bytes=MAX_TEXT)
    if not (text := " ".join(part.spoken for part in segments(transcript, whole) if isinstance(part, Segment))):
        raise InvalidRequest("Its transcript has no words.")
    if seconds > longest_speech(text):  # it would teach the model to run on
        raise InvalidRequest(
            f"Its transcript is too short for {seconds:.1f} s of audio. Complete it, or cut the silence."
        )
    return text


def _voice_names(speakers: Sequence[str], settings: Settings) -> dict[str, str]:
    """For each of the data's speakers, the name of the voice."""
    voice, spellings = settings.voice, {fold(speaker): speaker for speaker in reversed(speakers)}
    if len(spellings) == 1 or settings.single_speaker:
        if voice is None:
            raise InvalidRequest("Give the voice a name with --voice.")
        return dict.fromkeys(speakers, voice)
    listed = ", ".join(map(repr, sorted(spellings.values())[:20]))
    advice = "To train them all as one voice, add --single-speaker."
    if voice is None and "" in spellings:
        raise InvalidRequest(f"Some recordings have no speaker, and others do. Name the first with --voice. {advice}")
    if voice is not None:
        if not spellings.keys() & {"", fold(voice)}:
            raise InvalidRequest(
                f"The data has several speakers, {listed}, and each becomes a voice of that name. "
                f"Leave --voice out, or give the one that is to be the default. {advice}"
            )
        spellings |= {"": voice, fold(voice): voice}
    try:
        return {speaker: check_voice_name(spellings[fold(speaker)]) for speaker in dict.fromkeys(speakers)}
    except InvalidRequest as error:
        raise InvalidRequest(f"A speaker of the data cannot name a voice. {error} {advice}") from None
