"""One line as a possible heading: its label, its number and its title."""

import re
import unicodedata
from functools import cache
from typing import Literal, NamedTuple

from ...text.normalizing.cldr import spellings
from ...text.normalizing.english.roman import value as roman_value

MAX_LINE = 100
MAX_SPELT = 150  # the highest number that is recognised in words

# "part" and "chapter" are headings by their label alone, and so are those that have only a "name".
# A "numbered" line needs others in sequence.
Rank = Literal["part", "chapter", "name", "numbered"]

_WORDS: dict[str, dict[Rank, str]] = {
    "en": {"chapter": "chapter", "part": "part book volume"},
    "de": {"chapter": "kapitel capitel", "part": "teil theil buch"},
    "es": {"chapter": "capítulo capitulo", "part": "parte libro"},
    "fr": {"chapter": "chapitre", "part": "partie livre"},
    "it": {"chapter": "capitolo"},
    "ru": {"chapter": "глава", "part": "часть книга"},
}
_LABELS = {
    word: (language, rank) for language, ranks in _WORDS.items() for rank in ranks for word in ranks[rank].split()
}
_CAPTIONS = {"figure", "fig", "table", "plate", "page", "no", "example", "exercise", "question", "note", "step", "map"}
_NAME = re.compile(
    r"(?i:prologue|[eé]pilogue|pr[eé]face|foreword|afterword|introduction|pr[oó]logo|ep[ií]logo|prefacio|introducción"
    r"|prolog|epilog|vorwort|nachwort|einleitung|пролог|эпилог|프롤로그|에필로그|서문|머리말)\b"
)
_SEPARATOR = re.compile(r"\s*[.:)–—-]+\s*|\s+|$")
_NUMERAL = re.compile(
    r"(?:\d{1,5}|(?=[IVXLC])C{0,3}(?:XC|XL|L?X{0,3})(?:IX|IV|V?I{0,3})(?<=[IVXLC]))(?![\w'’]|[.,:]\d)"
)
_PAGE_NUMBER = re.compile(r"(?:[.…·] ?){3}\s*\d+$")

_HAN = r"[\d〇零一二两兩三四五六七八九十百千]{1,9}"
_CJK_LABELLED = re.compile(
    rf"(?P<prefix>(?:正文|番外篇?|外传|第{_HAN}[卷部](?:\s+\S{{1,12}}(?=\s))?)\s*)??"
    rf"(?:(?:[第제]\s*|(?=\d{{1,4}}[장화]))(?P<number>{_HAN})\s*(?P<label>[章回話话卷巻部篇編节節幕集장화부편])"
    rf"|(?:[卷巻]之?|番外篇?|その)\s*(?P<after>{_HAN})"
    r"|(?P<name>序章|序言|楔子|引子|前言|尾声|尾聲|后记|後記|终章|終章|番外篇?(?!\s*第)|プロローグ|エピローグ|まえがき|あとがき))"
    r"(?P<rest>.*)"
)
_CJK_NUMBERED = re.compile(
    r"[（(]?(?P<number>[〇一二三四五六七八九十]{1,4}|\d{1,3}(?=[、．）]))(?:[）)、．.\s]\s*|$)(?P<rest>.*)"
)


class Heading(NamedTuple):
    rank: Rank
    label: str  # in lower case
    number: int | None
    title: str
    numeral: str = ""  # as written

    @property
    def is_roman(self) -> bool:
        return bool(re.fullmatch("[IVXLC]+", self.numeral.upper()))


def ends_in_page_number(line: str) -> bool:
    return bool(_PAGE_NUMBER.search(line[-30:]))


def parse_heading(line: str) -> Heading | None:
    """None if the line does not have the shape of a heading."""
    if len(line) > MAX_LINE or not (line := " ".join(line.split()).strip("_*【】")) or line[0].islower():
        return None
    if found := _CJK_LABELLED.fullmatch(line):
        return _cjk_labelled(found)
    if found := _CJK_NUMBERED.fullmatch(line):
        return _numbered("", _han_value(found["number"]), found["number"], found["rest"])
    if found := _NAME.match(line):
        rest = line[found.end() :]
        title = _title(rest)
        return None if title is None or (title and rest[1:2].isalnum() and rest[0] == " ") else _named(found[0], title)
    return _label_first(line) or _number_first(line)


def _named(name: str, title: str) -> Heading:
    return Heading("name", name.lower(), None, title)


def _cjk_labelled(found: re.Match[str]) -> Heading | None:
    rest, label = found["rest"], found["label"] or ""
    set_apart = not rest or rest[0] in " ：:、.．-—「『（("
    if re.search(r"。|\w\.$", rest) or not (set_apart or (label == "章" and not re.search("[，！？]", rest))):
        return None
    title = rest.strip(" ：:、.．-—")
    if found["name"]:
        return _named(found["name"], title)
    numeral = found["number"] or found["after"]
    if not label:
        return Heading("name", found.string[: found.end("after")], None, title)
    rank: Rank = "numbered" if label in "节節幕集" else "part" if label in "卷巻部篇編부편" else "chapter"
    return Heading(rank, (found["prefix"] or "").strip() + label, _han_value(numeral), title, numeral)


def _label_first(line: str) -> Heading | None:
    """Such as "Chapter 3: Rain", "Book the First" or "Stave II"."""
    label, _, rest = line.partition(" ")
    label = label.lower().rstrip(".")
    if not label.isalpha() or label in _CAPTIONS or _NUMERAL.fullmatch(label.upper()):
        return None
    language, rank = _LABELS.get(label, ("en", "numbered"))
    rest = re.sub("^(?i:the) ", "", rest)
    if not (number := _number(rest, language, any_case=rank != "numbered")):
        return None
    value, numeral = number
    rest = rest[len(numeral) :]
    if (title := _title(rest)) is None:
        return None
    if rank == "numbered":
        return _numbered(label, value, numeral, title) if rest[:1] != " " or not title[:1].isalnum() else None
    return Heading(rank, label, value, title, numeral)


def _number_first(line: str) -> Heading | None:
    """Such as "IV. The Pier", "Seven", "3. Kapitel" or "Primera parte"."""
    for found in re.finditer(r"\.? (\w+)", line[:50]):
        if (label := found[1].lower()) in _LABELS:
            language, rank = _LABELS[label]
            numeral = re.sub("^(?i:the|das|der) ", "", line[: found.start()])
            number = _number(numeral, language, any_case=False)
            title = _title(line[found.end() :])
            if number and number[1] == numeral and title is not None and (numeral.isalpha() or language == "de"):
                return Heading(rank, label, number[0], title, numeral)
    if not (number := _number(line, "en", any_case=False)):
        return None
    value, numeral = number
    rest = line[len(numeral) :]
    title = _title(rest)
    is_word = not _NUMERAL.fullmatch(numeral)
    if title is None or (is_word and rest[:1] == " " and rest[1:2].isalnum()):
        return None
    return _numbered("", value, numeral, title)


def _numbered(label: str, value: int, numeral: str, title: str) -> Heading | None:
    is_sentence = re.search(r"[,;，；。]$|\b[a-z]+\.$", title)
    return None if is_sentence else Heading("numbered", label, value, title, numeral)


def _title(rest: str) -> str | None:
    """What follows a heading's number, or None if that is the rest of a sentence."""
    if not (separator := _SEPARATOR.match(rest)):
        return None
    title = rest[separator.end() :]
    if separator[0].isspace():
        return None if title[0].islower() or re.search(r",$|[a-z]\.$", title) else title
    return None if title[:1].islower() and separator[0].strip() in (".", "-") else title


def _number(text: str, language: str, any_case: bool) -> tuple[int, str] | None:
    """The value of the number that `text` starts with, and how that is written."""
    if found := _NUMERAL.match(text.upper() if any_case else text):
        numeral = text[: found.end()]
        return int(numeral) if numeral.isdigit() else roman_value(numeral), numeral
    for word in reversed(list(re.finditer(r"\w+", text[:50]))[:5]):
        if (value := _spelt(language).get(_folded(text[: word.end()]))) is not None:
            return value, text[: word.end()]
    return None


@cache
def _spelt(language: str) -> dict[str, int]:
    numbers = {_folded(words): value for value in range(1, MAX_SPELT + 1) for words in spellings(value, language)}
    return numbers | {"last": 0, "letztes": 0, "último": 0}


def _folded(words: str) -> str:
    return re.sub(r"\band\b|[ -]", "", words.casefold())


def _han_value(numeral: str) -> int:
    total = pending = 0
    for character in numeral:
        value = 2 if character in "两兩" else int(unicodedata.numeric(character))
        if value < 10:
            pending = 10 * pending + value
        else:
            total, pending = total + (pending or 1) * value, 0
    return total + pending
