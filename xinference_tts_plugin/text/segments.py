"""The segments that a model reads, one at a time: markup -> sentences -> spoken words -> segments."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import groupby

from ..utils.tags import ANY_SPEAKER, SPEAKER, turns
from .characters import has_words, pattern, size, well_formed
from .language import detect
from .lexicon import Lexicon
from .limits import GrowthLimit, check_length
from .markup import Bookmark, Break, Item, MarkupParser, Pause, Style, VoiceTag, Wording, any_of
from .splitting import MAX_SENTENCE, SentenceSplitter
from .verbalizer import WIDE, Part, Verbalizer, tidy
from .words import WrittenWord

FLUSH = "\0flush\0"  # as a piece: speak what is held, without waiting for the end of its sentence

_ENDS_WIDE = pattern(rf"(?r){WIDE}[”’]?$")
_BLOCK = 2000  # characters


@dataclass(frozen=True)
class Segment:
    source: str  # the caller's wording, without our tags and without markup
    spoken: str  # as the model reads it
    voice: str | None = None  # from the last [voice NAME], or from SSML
    starts_paragraph: bool = False
    verbatim: bool = False  # the caller's whole text, untouched
    language: str | None = None  # these three are from SSML
    speed: float = 1.0
    gain: float = 1.0
    words: tuple[WrittenWord, ...] = field(default=(), repr=False, compare=False)


@dataclass(frozen=True)
class TextSettings:
    language: str | None = None
    normalize: bool = True
    keep: tuple[str, ...] = ()  # the model's own tags
    lexicon: Lexicon | None = None
    max_bytes: int = 300  # of a segment's spoken text, in UTF-8
    min_bytes: int = 60  # a shorter segment takes in the next sentence, if that fits
    whole_bytes: int = 300  # with `normalize` off, a text this short reaches the model in one piece
    short_start: bool = False  # the first segment is one sentence, or one clause of a long one
    min_first_bytes: int = 0  # even that first segment takes in what follows, if it is shorter than this
    phonemes: str | None = None  # how the model takes pronunciations: "ipa" or "tags"
    find_words: bool = False  # segments have their `words`, and each bookmark comes before the segment that it is in

    def cut_for(self, *, drifts: bool, has_voice: bool, shortest: int = 0) -> TextSettings:
        if drifts:  # the voice changes between segments, so make them as long as the model allows
            return replace(self, min_bytes=self.max_bytes)
        # An invented speaker is learnt from the first segment, which therefore must not be short.
        return replace(self, short_start=has_voice, min_first_bytes=shortest, min_bytes=max(self.min_bytes, shortest))


def segments(text: str | Iterable[str], settings: TextSettings) -> Iterator[Segment | Pause | Bookmark]:
    """Yields each segment as soon as later text cannot change it, however the text is cut into pieces."""
    verbalizer = Verbalizer(settings)
    if isinstance(text, str):
        if settings.lexicon:  # check its growth now, before any of the text is spoken
            growth = GrowthLimit()
            for block in (text[start : start + _BLOCK] for start in range(0, len(text), _BLOCK)):
                growth.count(block, verbalizer.apply_lexicon(block))
        if verbatim := _verbatim(text, settings, verbalizer):
            return iter([verbatim])
        text = [text]
    parts = _segments(text, settings, verbalizer)
    return _with_speakers(parts) if ANY_SPEAKER in settings.keep else parts


def _with_speakers(parts: Iterable[Segment | Pause | Bookmark]) -> Iterator[Segment | Pause | Bookmark]:
    """Starts each segment with the tag of whoever is speaking, since the model reads it alone."""
    speakers: dict[str | None, str] = {}  # the latest tag in each voice
    starts_paragraph = False  # of a segment that held only a tag
    for part in parts:
        if not isinstance(part, Segment):
            yield part
            continue
        current = speakers.get(part.voice, "")
        speakers[part.voice] = [current, *SPEAKER.findall(part.spoken)][-1]
        said = ((speaker or current) + words.strip() for speaker, words in turns(part.spoken) if has_words(words))
        starts_paragraph |= part.starts_paragraph
        if spoken := " ".join(said):
            source = tidy(SPEAKER.sub(" ", part.source))
            yield replace(part, source=source, spoken=spoken, starts_paragraph=starts_paragraph)
            starts_paragraph = False


def _verbatim(text: str, settings: TextSettings, verbalizer: Verbalizer) -> Segment | None:
    if settings.normalize or size(text) > settings.whole_bytes:
        return None
    markup = MarkupParser(settings.keep, strip=False)
    if any(isinstance(item, Pause | VoiceTag) or markup.has_document for item in _read([text], markup)):
        return None
    source = well_formed(text)
    spoken = verbalizer.apply_lexicon(source)
    if size(spoken) > max(settings.whole_bytes, settings.max_bytes) or not has_words(SPEAKER.sub("", spoken)):
        return None
    segment = Segment(source, spoken, starts_paragraph=True, verbatim=True)
    return with_words(segment, settings) if settings.find_words else segment


def with_words(segment: Segment, settings: TextSettings) -> Segment:
    """The segment with its `words`, whose offsets count from the start of its own `source`."""
    verbalizer = Verbalizer(replace(settings, find_words=True))
    verbalizer.source_map.add(Wording(segment.source, 0, len(segment.source)))
    language = segment.language or settings.language or detect(segment.source)
    return replace(segment, words=verbalizer.words(segment.source, 0, segment.spoken, language))


def _segments(
    pieces: Iterable[str], settings: TextSettings, verbalizer: Verbalizer
) -> Iterator[Segment | Pause | Bookmark]:
    sentences = SentenceSplitter(settings.language, verbalizer.spans, settings.short_start, settings.keep)
    bookmarks: deque[Bookmark] = deque()
    voice, style = None, Style()
    starts_paragraph = True
    eager = settings.short_start
    mid_sentence = False  # only a change of style has ended the last segment

    def wording(run: Iterable[Item]) -> Iterator[str]:
        for item in run:
            if isinstance(item, Wording):
                yield verbalizer.source_map.add(item)
            elif isinstance(item, Bookmark) and settings.find_words:
                bookmarks.append(item)

    items = _read(pieces, MarkupParser(settings.keep, strip=settings.normalize))
    for is_text, run in groupby(items, lambda item: isinstance(item, Wording | Bookmark)):
        if is_text:
            has_spoken = False
            read = sentences.read(wording(run), style.language)
            for part in _merged((part for found in read for part in verbalizer.verbalize(*found)), settings, eager):
                if mid_sentence:
                    yield Pause(0)
                while bookmarks and part.words and bookmarks[0].offset < part.words[-1].end:
                    yield bookmarks.popleft()
                segment = Segment(tidy(part.source), part.spoken, style.voice or voice, starts_paragraph)
                yield replace(segment, language=style.language, speed=style.speed, gain=style.gain, words=part.words)
                starts_paragraph = eager = mid_sentence = False
                has_spoken = True
            while bookmarks:
                yield bookmarks.popleft()
            mid_sentence = sentences.is_open and (has_spoken or mid_sentence)
            continue
        for item in run:
            match item:
                case Pause():
                    yield item
                case VoiceTag(name):
                    voice = name
                case Style():
                    style = item
                case Break(paragraph=True):
                    starts_paragraph = True
            mid_sentence &= isinstance(item, Style)


def prepare(text: str, language: str | None = None, keep: Iterable[str] = ()) -> list[Segment]:
    """The segments that a model would read, or none if there is nothing to say. Tags in `keep` pass through."""
    settings = TextSettings(language, keep=tuple(keep), find_words=True)
    return [item for item in segments(text, settings) if isinstance(item, Segment)]


def without_tags(text: str, keep: Iterable[str] = ()) -> str:
    """The wording alone, as a transcript has it. `keep` are a model's own tags, which go too."""
    tags = tuple(keep)
    return tidy(any_of(tags).sub(" ", " ".join(segment.source for segment in prepare(text, keep=tags))))


def voice_names(text: str, keep: Iterable[str] = (), normalize: bool = True) -> list[str]:
    """The voices that a whole text's tags name, each once. Raises InvalidRequest for bad markup or a passed limit."""
    check_length(len(text))
    markup = MarkupParser(tuple(keep), strip=normalize)
    if "[" in text or "<" in text:
        deque(_read([text], markup), maxlen=0)
    return list(markup.voices)


def warm_up() -> None:
    """Loads the sentence rules and the locale data, so that no request has to."""
    prepare("It is 1 test. Das sind 2 km. C'est à 2 km. Es una prueba de 2 km. 这是第1个。")


def _read(pieces: Iterable[str], markup: MarkupParser) -> Iterator[Item]:
    for is_flush, run in groupby(pieces, lambda piece: piece == FLUSH):
        if is_flush:
            yield Break(paragraph=False)
        else:
            yield from markup.read(run)
    yield from markup.finish()


def _merged(parts: Iterable[Part], settings: TextSettings, eager: bool) -> Iterator[Part]:
    held = None
    for part in parts:
        if held:
            gap = " " if part.spoken and not _ENDS_WIDE.search(held.spoken) else ""
            joined = Part(held.source + part.source, held.spoken + gap + part.spoken, held.words + part.words)
            if size(joined.spoken) <= settings.max_bytes:
                part = joined
            else:
                yield held
        held = part if part.spoken else None
        enough = settings.min_first_bytes if eager else settings.min_bytes
        # Signs and emoji add to `source` but not to `spoken`, so that needs a limit too.
        if held and (size(held.spoken) >= enough or len(held.source) > MAX_SENTENCE):
            yield held
            held = None
            eager = False
    if held:
        yield held
