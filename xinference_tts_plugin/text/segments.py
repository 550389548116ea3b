"""The segments that a model reads, one at a time: markup -> sentences -> spoken words -> segments."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain, groupby
from typing import cast

from .characters import CJK, SPACED, has_words, pattern, size, well_formed
from .lexicon import Lexicon
from .limits import GrowthLimit, check_length
from .markup import Break, Mark, MarkupParser, Pause, VoiceTag, any_of
from .normalizing import ADDRESS, normalize
from .splitting import MAX_SENTENCE, SentenceSplitter, best_cut

FLUSH = "\0flush\0"  # as a piece: speak what is held, without waiting for the end of its sentence

_WIDE = rf"[{CJK}\u3000-\u303f\uff00-\uffef]"
_WRAPPED = pattern(rf"(?<={_WIDE})\n(?={_WIDE})")
_ENDS_WIDE = pattern(rf"(?r){_WIDE}[”’]?$")
_STYLE_TAG = pattern(r"</?\w+>")
_WORD = pattern(rf"(?:{SPACED}|(?<=\d)[.,:](?=\d))+")
_LONGEST_WORD = 30  # characters; anything longer may be cut in two
_BLOCK = 2000  # characters


@dataclass(frozen=True)
class Segment:
    source: str  # the caller's wording, without our tags and without markup
    spoken: str  # as the model reads it
    voice: str | None = None  # from the last [voice NAME]
    starts_paragraph: bool = False
    verbatim: bool = False  # the caller's whole text, untouched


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

    def cut_for(self, *, drifts: bool, has_voice: bool, shortest: int = 0) -> TextSettings:
        if drifts:  # the voice changes between segments, so make them as long as the model allows
            return replace(self, min_bytes=self.max_bytes)
        # An invented speaker is learnt from the first segment, which therefore must not be short.
        return replace(self, short_start=has_voice, min_first_bytes=shortest, min_bytes=max(self.min_bytes, shortest))


def segments(text: str | Iterable[str], settings: TextSettings) -> Iterator[Segment | Pause]:
    """Yields each segment as soon as later text cannot change it, however the text is cut into pieces."""
    verbalizer = _Verbalizer(settings)
    if not isinstance(text, str):
        return _segments(text, settings, verbalizer)
    if settings.lexicon:  # check its growth now, before any of the text is spoken
        growth = GrowthLimit()
        for block in (text[start : start + _BLOCK] for start in range(0, len(text), _BLOCK)):
            growth.count(block, verbalizer.apply_lexicon(block))
    verbatim = _verbatim(text, settings, verbalizer)
    return iter([verbatim]) if verbatim else _segments([text], settings, verbalizer)


def _verbatim(text: str, settings: TextSettings, verbalizer: _Verbalizer) -> Segment | None:
    if settings.normalize or size(text) > settings.whole_bytes or _tags(text, settings.keep):
        return None
    source = well_formed(text)
    spoken = verbalizer.apply_lexicon(source)
    fits = size(spoken) <= max(settings.whole_bytes, settings.max_bytes)
    return Segment(source, spoken, starts_paragraph=True, verbatim=True) if fits and has_words(spoken) else None


def _segments(pieces: Iterable[str], settings: TextSettings, verbalizer: _Verbalizer) -> Iterator[Segment | Pause]:
    sentences = SentenceSplitter(settings.language, verbalizer.spans, settings.short_start)
    voice = None
    starts_paragraph = True
    eager = settings.short_start
    for is_text, run in groupby(_read(pieces, settings), lambda item: isinstance(item, str)):
        if is_text:
            parts = (
                part for found in sentences.read(cast("Iterator[str]", run)) for part in verbalizer.verbalize(*found)
            )
            for part in _merged(parts, settings, eager):
                yield replace(part, source=_tidy(part.source), voice=voice, starts_paragraph=starts_paragraph)
                starts_paragraph = eager = False
            continue
        for mark in run:
            match mark:
                case Pause():
                    yield mark
                case VoiceTag(name):
                    voice = name
                case Break(paragraph=True):
                    starts_paragraph = True


def prepare(text: str, language: str | None = None, keep: Iterable[str] = ()) -> list[Segment]:
    """The segments that a model would read, or none if there is nothing to say. Tags in `keep` pass through."""
    return [item for item in segments(text, TextSettings(language, keep=tuple(keep))) if isinstance(item, Segment)]


def voice_names(text: str, keep: Iterable[str] = ()) -> list[str]:
    """The names in `[voice NAME]` tags, each once. Raises InvalidRequest for a text or a tag past its limit."""
    check_length(len(text))
    return list(dict.fromkeys(tag.name for tag in _tags(text, keep) if isinstance(tag, VoiceTag)))


def warm_up() -> None:
    """Loads the sentence rules and the normalisers, so that no request has to."""
    prepare("It is 1 test. Das ist ein Test. C'est un test. Es una prueba. 这是第1个。")


def _tags(text: str, keep: Iterable[str]) -> list[Pause | VoiceTag]:
    if "[" not in text:
        return []
    return [item for item in MarkupParser(tuple(keep), strip=False).read([text]) if isinstance(item, Pause | VoiceTag)]


def _read(pieces: Iterable[str], settings: TextSettings) -> Iterator[str | Mark]:
    markup = MarkupParser(settings.keep, strip=settings.normalize)
    for is_flush, run in groupby(pieces, lambda piece: piece == FLUSH):
        if is_flush:
            yield Break(paragraph=False)
        else:
            yield from markup.read(run)


def _tidy(text: str) -> str:
    return " ".join(_WRAPPED.sub("", text).split())


def _merged(parts: Iterable[Segment], settings: TextSettings, eager: bool) -> Iterator[Segment]:
    held = None
    for part in parts:
        if held:
            gap = " " if part.spoken and not _ENDS_WIDE.search(held.spoken) else ""
            joined = Segment(held.source + part.source, held.spoken + gap + part.spoken)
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


class _Verbalizer:
    """Turns sentences into spoken words that fit a segment."""

    def __init__(self, settings: TextSettings) -> None:
        self._settings = settings
        self._keep = any_of(settings.keep)
        self._growth = GrowthLimit()

    def spans(self, text: str) -> Iterator[tuple[int, int]]:
        if self._settings.keep:
            yield from (found.span() for found in self._keep.finditer(text))
        if self._settings.lexicon:
            yield from (found[:2] for found in self._settings.lexicon.matches(text))

    def apply_lexicon(self, text: str) -> str:
        if not (lexicon := self._settings.lexicon):
            return text
        return "".join(part if index % 2 else lexicon.apply(part) for index, part in enumerate(self._keep.split(text)))

    def verbalize(self, sentence: str, language: str) -> Iterator[Segment]:
        """The sentence in parts of at most `max_bytes`. A part with nothing to say has an empty `spoken`."""
        for part in self._fit(sentence, language):
            self._growth.count(part.source, part.spoken)
            yield part

    def _fit(self, source: str, language: str) -> Iterator[Segment]:
        words = self.apply_lexicon(_tidy(source))
        # Reading numbers is the slow step, so a sentence that is already far too long is halved first.
        if size(words) > 2 * self._settings.max_bytes and (halves := self._halves(source, len(source) // 2)):
            yield from (part for half in halves for part in self._fit(half, language))
            return
        spoken = self._spoken(words, language)
        if (count := -(-size(spoken) // self._settings.max_bytes)) <= 1:
            yield Segment(source, spoken)
            return
        # Aim a little past an even share, so that the last part is not tiny.
        room = int(len(source) * min(1.3 / count, self._settings.max_bytes / size(spoken)))
        if halves := self._halves(source, room):
            yield from (part for half in halves for part in self._fit(half, language))
            return
        while spoken:  # one written word, such as an address, takes several segments to say
            room = max(1, len(spoken.encode()[: self._settings.max_bytes].decode(errors="ignore")))
            cut = room if room == len(spoken) else best_cut(spoken, room, self.spans)
            yield Segment(source, spoken[:cut].strip() if has_words(spoken[:cut]) else "")
            source = ""
            spoken = spoken[cut:].lstrip()

    def _halves(self, source: str, room: int) -> tuple[str, str] | None:
        indent = len(source) - len(source.lstrip())
        cut = indent + best_cut(source[indent:], max(room, 1), self._unbreakable)
        return (source[:cut], source[cut:]) if source[cut:].strip() else None

    def _unbreakable(self, text: str) -> list[tuple[int, int]]:
        words = (word for word in _WORD.finditer(text) if len(word[0]) <= _LONGEST_WORD)
        return [*self.spans(text), *(found.span() for found in chain(ADDRESS.finditer(text), words))]

    def _spoken(self, words: str, language: str) -> str:
        parts = self._keep.split(words)
        if self._settings.normalize:
            parts[::2] = [
                " " * part.startswith(" ") + normalize(part, language) + " " * part.endswith(" ") for part in parts[::2]
            ]
        spoken = " ".join("".join(parts).split())
        return spoken if has_words(_STYLE_TAG.sub("", spoken)) else ""
