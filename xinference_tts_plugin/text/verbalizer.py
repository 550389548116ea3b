"""Turns a sentence into spoken words that fit a segment."""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache
from itertools import chain
from typing import TYPE_CHECKING, NamedTuple

from loguru import logger

from ..utils import ipa, tags
from .characters import CJK, SPACED, has_words, pattern, size
from .limits import GrowthLimit
from .markup import Wording, any_of
from .normalizing import ADDRESS, normalize
from .normalizing.latex import speak_latex
from .normalizing.say_as import say_as
from .pronunciation import in_notation, is_pronunciation
from .splitting import best_cut
from .words import SourceMap, WrittenWord, shares, word_spans

if TYPE_CHECKING:
    from .segments import TextSettings

WIDE = rf"[{CJK}\u3000-\u303f\uff00-\uffef]"
_WRAPPED = pattern(rf"(?<={WIDE})\n(?={WIDE})")
_STYLE_TAG = pattern(r"</?\w+>")
_UNCLOSED_DIRECTION = pattern(rf"{tags.OPEN_DIRECTION}\Z")
_WORD = pattern(rf"(?:{SPACED}|(?<=\d)[.,:](?=\d))+")
_LONGEST_WORD = 30  # characters; anything longer may be cut in two
_cached_pattern = lru_cache(maxsize=16)(pattern)


class Part(NamedTuple):
    source: str
    spoken: str  # empty if there is nothing to say
    words: tuple[WrittenWord, ...] = ()


def tidy(text: str) -> str:
    return " ".join(_WRAPPED.sub("", text).split())


class Verbalizer:
    """For one text. Its wording goes into `source_map` first, and then comes here a sentence at a time."""

    def __init__(self, settings: TextSettings) -> None:
        self.source_map = SourceMap()
        self._settings = settings
        self._tags = any_of(settings.keep)
        # What the model itself reads passes through untouched, as group 1.
        inline = ipa.INLINE.pattern.replace("(", "(?:", 1) if settings.phonemes == "ipa" else "(?!)"
        self._keep = _cached_pattern(f"({inline}|{self._tags.pattern[1:]}")
        self._growth = GrowthLimit()
        self._offset = 0  # of the next sentence, in the wording
        self._warned = False

    def spans(self, text: str) -> Iterator[tuple[int, int]]:
        if self._settings.keep or self._settings.phonemes:
            yield from (found.span() for found in self._keep.finditer(text))
        if tags.ANY_DIRECTION in self._settings.keep:  # its end may lie beyond the text that has come
            yield from (found.span() for found in _UNCLOSED_DIRECTION.finditer(text))
        if self._settings.lexicon:
            yield from (found[:2] for found in self._settings.lexicon.matches(text))

    def apply_lexicon(self, text: str) -> str:
        if not (lexicon := self._settings.lexicon):
            return text
        parts = self._keep.split(text)
        parts[::2] = [lexicon.apply(part, self._replacement) for part in parts[::2]]
        return "".join(parts)

    def verbalize(self, sentence: str, language: str) -> Iterator[Part]:
        """The sentence in parts of at most `max_bytes`."""
        offset, self._offset = self._offset, self._offset + len(sentence)
        for part in self._fit(sentence, offset, language):
            self._growth.count(part.source, part.spoken)
            yield part

    def words(self, source: str, offset: int, spoken: str, language: str) -> tuple[WrittenWord, ...]:
        if not (self._settings.find_words and spoken):
            return ()
        readings = self.source_map.readings(offset, offset + len(source))
        whole = [(max(0, one.start - offset), min(len(source), one.end - offset)) for one in readings]
        written_tags = {found.span(): found[0] for found in self._tags.finditer(source)}
        spans = list(word_spans(source, whole, list(written_tags)))
        for tag in {*written_tags.values(), *tags.SPEAKER.findall(spoken)}:  # those of a pronunciation stay
            spoken = spoken.replace(tag, " ")
        alone = [self._said_alone(source[start:end], offset + start, language) for start, end in spans]
        words = (
            WrittenWord(tidy(source[start:end]), *self.source_map.span(offset + start, offset + end), share)
            for (start, end), share in zip(spans, shares(spoken, alone), strict=True)
        )
        return tuple(word for word in words if has_words(word.text) or (word.text and word.spoken))

    def _said_alone(self, word: str, offset: int, language: str) -> str:
        words = self._substituted(word, offset, language)
        return words if words.isalpha() else self._spoken(words, language)

    def _fit(self, source: str, offset: int, language: str) -> Iterator[Part]:
        words = self._substituted(source, offset, language)
        # Reading numbers is the slow step, so a sentence that is already far too long is halved first.
        if size(words) > 2 * self._settings.max_bytes and (cut := self._cut(source, offset, len(source) // 2)):
            yield from self._halves(source, offset, cut, language)
            return
        spoken = self._spoken(words, language)
        if (count := -(-size(spoken) // self._settings.max_bytes)) <= 1:
            yield Part(source, spoken, self.words(source, offset, spoken, language))
            return
        # Aim a little past an even share, so that the last part is not tiny.
        room = int(len(source) * min(1.3 / count, self._settings.max_bytes / size(spoken)))
        if cut := self._cut(source, offset, room):
            yield from self._halves(source, offset, cut, language)
            return
        while spoken:  # one written word, such as an address, takes several segments to say
            room = max(1, len(spoken.encode()[: self._settings.max_bytes].decode(errors="ignore")))
            cut = room if room == len(spoken) else best_cut(spoken, room, self.spans)
            said = spoken[:cut].strip() if has_words(spoken[:cut]) else ""
            yield Part(source, said, self.words(source, offset, said, language))
            source = ""
            spoken = spoken[cut:].lstrip()

    def _halves(self, source: str, offset: int, cut: int, language: str) -> Iterator[Part]:
        yield from self._fit(source[:cut], offset, language)
        yield from self._fit(source[cut:], offset + cut, language)

    def _cut(self, source: str, offset: int, room: int) -> int | None:
        indent = len(source) - len(source.lstrip())
        offset += indent

        def unbreakable(text: str) -> list[tuple[int, int]]:
            words = (word for word in _WORD.finditer(text) if len(word[0]) <= _LONGEST_WORD)
            read = [
                (one.start - offset, one.end - offset) for one in self.source_map.readings(offset, offset + len(text))
            ]
            spans = [*self.spans(text), *(found.span() for found in chain(ADDRESS.finditer(text), words))]
            return [(max(0, start), end) for start, end in read] + spans

        cut = indent + best_cut(source[indent:], max(room, 1), unbreakable)
        return cut if source[cut:].strip() else None

    def _substituted(self, source: str, offset: int, language: str) -> str:
        """With the markup's readings and the lexicon's replacements. A reading is said where it starts."""
        parts: list[str] = []
        done = 0
        for wording in self.source_map.readings(offset, offset + len(source)):
            start = wording.start - offset
            parts += source[done : max(done, start)], self._read(wording, language) if start >= 0 else ""
            done = wording.end - offset
        return self.apply_lexicon(tidy("".join(parts) + source[done:]))

    def _read(self, wording: Wording, language: str) -> str:
        assert wording.reading
        match wording.reading:
            case "sub", alias:
                return alias
            case "phoneme", pronunciation:
                return self._replacement(wording.text, pronunciation)
            case "latex", _:
                return (
                    f" {speak_latex(wording.text, language)} " if language != "zh" else speak_latex(wording.text, "zh")
                )
        return say_as(wording.text, *wording.reading, language)

    def _replacement(self, written: str, replacement: str) -> str:
        if not is_pronunciation(replacement):
            return replacement
        spelled = in_notation(replacement, self._settings.phonemes, self._settings.keep)
        if spelled is None and not self._warned:
            self._warned = True
            logger.warning("This model cannot take a pronunciation that was given, so it reads that word as written.")
        return spelled or written

    def _spoken(self, words: str, language: str) -> str:
        parts = self._keep.split(words)
        if self._settings.normalize:
            parts[::2] = [
                " " * part.startswith(" ") + normalize(part, language) + " " * part.endswith(" ") for part in parts[::2]
            ]
        spoken = " ".join("".join(parts).split())
        return spoken if has_words(_STYLE_TAG.sub("", spoken)) else ""
