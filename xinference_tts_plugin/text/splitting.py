"""Cuts text at sentence ends, and a sentence that is too long at the best places that it has."""

from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache

from yasbd import BoundaryDetector, get_supported_langs

from ..errors import InvalidRequest
from .characters import CJK, SPACED, UNSPACED, has_words, pattern, size
from .language import detect, language_code
from .lookahead import Lookahead
from .markup import any_of

Spans = Callable[[str], Iterable[tuple[int, int]]]  # the parts of a text that no cut may enter

MAX_SENTENCE = 1000  # characters held while waiting for a sentence to end
LONG_OPENING = 100  # bytes: a longer first sentence is cut at its first clause
SHORTEST_CLAUSE = 16  # bytes
_CONTEXT = 80  # characters before a full stop that decide what it is

_FULL_STOPS = "。！？｡।॥؟۔።։။។"  # these never mean anything else
_STOPS = f".!?…{_FULL_STOPS}"
_STOP = pattern(f"[{_STOPS}]")
_STOP_OR_CLAUSE = pattern(f"[{_STOPS},;:，；：、—]")
_ENDING = pattern(rf"""([{_STOPS}]+)([\p{{Pe}}\p{{Pf}}"'{_STOPS}]*)""")
_ENDS = pattern(rf"(?r)[{_STOPS}]\W*$")
_CLOSER = pattern(r"</\w+>|\s»")
_NEXT_WORD = pattern(r"\s*[^\w\s]{0,4}\w{0,20}")
_NEXT_LETTER = pattern(r"\W{0,40}\w")
_UNSPACED = pattern(UNSPACED)
_LIST_NUMBER = pattern(r"\W*\d{1,3}\.")
_ORDINARY_WORD = pattern(r"(?r)[aeiouy[\p{Ll}--\p{ASCII}]]\p{L}*\.$")  # with no vowel, it may be an abbreviation
# Stops that the sentence rules would take for an end, each as what precedes it and what follows.
_INNER_STOPS = [
    (pattern(rf"(?r){before}$"), pattern(after))
    for before, after in (
        (r"\b(?:AA|BB|CC|DD|EE|FF|HH|JJ|MM|NN|OO|PP|RR|SS|TT|UU|VV)\.", r" (\p{Lu})\1\."),  # Spanish plurals: EE. UU.
        (
            r"\b(?:Exc?m[oa]s?|Ilm[oa]s?|Rvd[oa]|Sr(?:es|tas?|as?)|Dña|Dras?|Lic|Ldo|Lda|Ing|Arq|Gral|Cnel|Tte|Pdte|Mons"
            r"|Avda|Av|Sto|Sta|Dpto|Mme|Mlle|Mgr|Dott|Avv|Rs)\.",
            r"\s",
        ),
        (r"(?:[0-9] ?|/|\bper )\p{L}{1,4}\.|[ap]\.m\.", r" (?:[\p{Ll}\-–]|[0-9]+d\W)"),  # 6s. 3d. a week
        (r"\bNo\.", " #"),
        (r"\b[ad]\.", r" (?:de )?C\."),  # 50 a. C.
        (r"\b[12][0-9]{3}\.", r" [0-9]{1,2}\. ?[0-9\p{Hangul}]"),  # a Korean date: 2025. 3. 14.
        (
            r"\b[12][0-9]{3}\. ?[0-9]{1,2}\.(?: ?[0-9]{1,2}\.)?|(?<![0-9])[0-9]{1,2}\. [0-9]{1,2}\.",
            r" [0-9(~\p{Hangul}]",
        ),
        (r"[\"”’'」』]", r" (?:이?라[고며는면]|하[고며는면더])"),  # a Korean quotation and its verb
    )
]
_PARAGRAPH = pattern(r"\n[^\S\n]*\n")
_BREAKS = [
    pattern(source)
    for source in (
        r"[;:]\s|[；：—]",
        r",\s|[，、،]",
        r"\s(?=(?:and|but|or|because|which|that|when|while|so)\s)",
        r"(?<![\d\p{Sc}])\s",
        rf"\s|{CJK}(?={SPACED})",
        rf"(?<!\d){UNSPACED}(?![\p{{P}}\p{{M}}])",
        rf"(?s)(?!{SPACED}{{2}}|\d[.,:]\d|(?<=\d)[.,:]\d).(?![\p{{M}}\u200d])",
    )
]


def no_spans(text: str) -> Iterable[tuple[int, int]]:
    return ()


def best_cut(text: str, room: int, spans: Spans = no_spans) -> int:
    """Where to cut `text`, at `room` characters or before: at a clause, between words, or else anywhere."""
    text = text[: room + _CONTEXT]
    whole = list(spans(text))
    for least in (room // 3, 0):
        for rule in _BREAKS if least == 0 else _BREAKS[:-1]:
            for cut in reversed([found.end() for found in rule.finditer(text, least)]):
                if cut <= room and not any(start < cut < end for start, end in whole):
                    return cut
    return next((start or end for start, end in whole if start < room < end), room)


@lru_cache(maxsize=256)
def _detector(language: str) -> BoundaryDetector:
    if language in ("auto", "zh", "ja") or language not in get_supported_langs():
        return _detector("en")  # in Chinese and Japanese, a dot follows Latin words
    return BoundaryDetector(language, preserve_quote_and_paren=False)


def _separates(before: str, after: str, language: str) -> bool:
    ends = _detector(language).detect(before + after)
    return any(len(before) <= end <= len(before) + len(after) - len(after.lstrip()) for end in ends)


class SentenceSplitter:
    """Finds the sentences of one text, and carries its language from each to the next."""

    def __init__(
        self, language: str | None, spans: Spans = no_spans, short_start: bool = False, keep: tuple[str, ...] = ()
    ) -> None:
        code = language_code(language or "")
        self._given = self._named = None if code in ("", "auto") else code
        self.is_open = False  # the last sentence that was read has not ended
        self._previous: str | None = None
        self._spans, self._tags = spans, any_of(keep)
        self._opening = short_start

    def read(self, pieces: Iterable[str], language: str | None = None) -> Iterator[tuple[str, str]]:
        """Each sentence, with the white space around it, and its language. This part of the text may name its own."""
        self._named = language or self._given
        ahead = Lookahead(pieces)
        while ahead.peek():
            sentence = ahead.take(self._length(ahead))
            language = self._language(sentence)
            if has_words(sentence):
                self._previous = language
                self._opening = False
            if sentence.strip():
                self.is_open = not _ENDS.search(sentence)
            yield sentence, language

    def _language(self, text: str) -> str:
        return self._named or detect(self._tags.sub(" ", text), self._previous)  # tags are English in any text

    def _length(self, ahead: Lookahead) -> int:
        offset = clause = 0
        limit = MAX_SENTENCE
        while (at := ahead.find(_STOP_OR_CLAUSE if self._opening else _STOP, offset, limit)) is not None:
            if ending := ahead.match(_ENDING, at):
                offset = at + len(ending[0])
                offset += _closer_length(ahead, offset)
                if self._ends(ahead, offset, ending[1], quoted=offset > at + len(ending[1])):
                    return offset
                continue
            offset = at + 1
            head = ahead.peek(offset)
            ends_clause = not clause and size(head) >= SHORTEST_CLAUSE and not self._is_in_span(ahead, offset)
            if ends_clause and (not head[-1].isascii() or ahead.peek(1, offset).isspace()):
                clause = offset
                limit = max(offset, offset * LONG_OPENING // size(head))
        text = ahead.peek(limit + 1)
        if len(text) <= limit:
            return len(text)
        return clause or best_cut(text, limit - _CONTEXT, self._spans)

    def _is_in_span(self, ahead: Lookahead, offset: int) -> bool:
        before = ahead.peek(offset)[-_CONTEXT:]
        return any(start < len(before) < end for start, end in self._spans(before + ahead.peek(1, offset)))

    def _ends(self, ahead: Lookahead, offset: int, stops: str, quoted: bool) -> bool:
        """Whether the sentence ends at `offset`. It looks ahead only when the answer depends on what follows."""
        following = ahead.peek(1, offset)
        before = ahead.peek(offset)[-_CONTEXT:]
        if not following:
            return True
        if self._is_in_span(ahead, offset):
            return False
        if stops[-1] in _FULL_STOPS or (stops[-1] in "!?" and _UNSPACED.match(following)):
            return following not in ("とっ，、" if quoted else "，、")  # 「…。」と言った
        if not following.isspace() or _LIST_NUMBER.fullmatch(before):
            return False
        if any(left.search(before) and ahead.match(right, offset, closed=True) for left, right in _INNER_STOPS):
            return False
        if quoted or stops[-1] == "…" or stops.endswith(".."):
            letter = ahead.match(_NEXT_LETTER, offset, closed=True)
            return not (letter and letter[0][-1].islower())
        if stops != "." or not has_words(before):
            return True
        language = self._language(before)
        if _ORDINARY_WORD.search(before) and all(_separates(before, probe, language) for probe in (" Xy", " 1")):
            return True
        word = ahead.match(_NEXT_WORD, offset)
        return _separates(before, word[0] if word else "", language)


def _closer_length(ahead: Lookahead, offset: int) -> int:
    """A model's closing tag, or the quote that French sets off with a space, belongs to the sentence that it closes."""
    head = ahead.peek(offset + 1)
    may_close = head[offset:] == "<" or head.count("«") > head.count("»")
    closer = ahead.match(_CLOSER, offset, closed=True) if may_close else None
    return len(closer[0]) if closer else 0


def split(text: str, language: str | None = None, max_chars: int = 200) -> list[str]:
    """The unchanged text as a list of sentences, none longer than `max_chars`."""
    if max_chars < 1:
        raise InvalidRequest(f"max_chars must be at least 1, not {max_chars}.")
    splitter = SentenceSplitter(language)
    parts = []
    for paragraph in _PARAGRAPH.split(text):
        for sentence, _ in splitter.read([paragraph]):
            rest = sentence.strip()
            while rest:
                cut = len(rest) if len(rest) <= max_chars else best_cut(rest, max_chars)
                parts.append(rest[:cut].rstrip())
                rest = rest[cut:].lstrip()
    return parts
