"""SSML's elements as pauses, styles and readings. They may come in a document, or loose in other text."""

import html
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple
from xml.parsers import expat

import regex

from ...errors import InvalidRequest, unknown
from ..characters import pattern
from ..language import language_code
from ..lookahead import MAX_LOOKAHEAD, Lookahead
from ..pronunciation import written_pronunciation
from .items import Bookmark, Break, Item, Pause, Reading, Style, Wording

MAX_DEPTH = 100
MAX_READING = 1000  # characters in one say-as, sub or phoneme

_ATTRIBUTE = pattern(r"""\s+([\w\-:.]+)\s*=\s*(?|"([^"]*+)"|'([^']*+)'|([^\s<>"'/]++))""")
_REST_OF_TAG = rf"(?:{_ATTRIBUTE.pattern})*\s*/?>"
# Outside a document, a lone <word> may be a type or a placeholder, so other names count only in a sure form.
LOOSE_TAG = pattern(
    rf"</?(?:speak|break|prosody|say-as|sub|voice|lang|phoneme|mark|emphasis|audio|desc|[a-z]+:[\w\-]+){_REST_OF_TAG}"
    rf"|</[A-Za-z][\w\-]*>|<[A-Za-z][\w\-]*(?:\s*/>|(?=\s+[\w\-:]+=[\"']){_REST_OF_TAG})"
)
DOCUMENT = pattern(r"(?s)(?:<\?xml[^>]*>\s*)?(?:<!--.*?-->\s*)*(?:<!DOCTYPE (?!(?i:html))\w+[\s\[>]|<speak[\s/>])")
_TOKEN = pattern(
    r"""(?s)<!--.*?-->|<!\[CDATA\[.*?\]\]>|<(?!!--|!\[CDATA\[)(?:[^<>"']|"[^"]*+"|'[^']*+')*+>|&[^\s<&;]{0,32};"""
)
_TEXT = pattern(r"[^<&\[]+")
_NAME = pattern(r"<(/?)([^\s/>]+)")
_AMOUNT = pattern(r"(?i)\s*([+\-]?)([0-9]+(?:\.[0-9]*)?|\.[0-9]+)\s*(ms|s|%|db|)\s*")

_STRENGTHS = {"none": 0.0, "x-weak": 0.1, "weak": 0.2, "medium": 0.4, "strong": 0.7, "x-strong": 1.2}  # seconds
_RATES = {"x-slow": 0.6, "slow": 0.8, "medium": 1.0, "default": 1.0, "fast": 1.25, "x-fast": 1.6}
_VOLUMES = {"silent": 0.0, "x-soft": 0.25, "soft": 0.5, "medium": 1.0, "default": 1.0, "loud": 1.5, "x-loud": 2.0}
_MAX_GAIN = 10.0
_SILENT = ("desc", "meta", "metadata", "lexicon")
_PERFORMED = ("speak", "prosody", "say-as", "sub", "voice", "lang", "phoneme", "desc")


class _Element(NamedTuple):
    name: str
    style: Style
    reading: Reading | None = None
    silent: bool = False


class Interpreter:
    """Takes a text's tags and wording in order, and keeps the stack of open elements."""

    def __init__(self) -> None:
        self._open = [_Element("", Style())]
        self._held: list[Wording] = []  # of the open reading
        self._held_length = 0

    def wording(self, wording: Wording) -> Iterator[Item]:
        element = self._open[-1]
        if element.reading and not element.silent:
            self._held.append(wording)
            self._held_length += len(wording.text)
            if self._held_length > MAX_READING:
                raise InvalidRequest(f"A say-as, sub or phoneme has over {MAX_READING:,} characters. Close it sooner.")
        elif not element.silent:
            yield wording

    def tag(self, tag: str, start: int, *, in_document: bool) -> Iterator[Item]:
        found = _NAME.match(tag)
        assert found
        closing, name = found.groups()
        attributes = attributes_of(tag)
        if name in ("p", "s", "speak"):
            yield Break(paragraph=name != "s")
        try:
            if not closing:
                yield from self._start(name, attributes, start, stacked=in_document or name in _PERFORMED)
        except InvalidRequest as error:
            raise InvalidRequest(f"In the SSML tag {tag[:80]!r} at character {start + 1}: {error}") from None
        if closing or tag.endswith("/>"):
            names = [element.name for element in self._open]
            yield from self.close(len(names) - 1 - names[::-1].index(name) if name in names else len(names), start)

    def close(self, depth: int, offset: int) -> Iterator[Item]:
        """Closes the elements from this depth on, which is 1 for all."""
        inner = self._open[-1]
        del self._open[depth:]
        if inner.reading and not self._open[-1].reading:
            yield from self._read(inner.reading, offset)
        if inner.style != self._open[-1].style:
            yield self._open[-1].style

    def _start(self, name: str, attributes: Mapping[str, str], offset: int, *, stacked: bool) -> Iterator[Item]:
        outer = self._open[-1]
        if name == "break" and (seconds := _pause(attributes)) is not None:
            yield Pause(seconds)
        elif name == "mark" and "name" in attributes:
            yield Bookmark(attributes["name"], offset)
        if not stacked:
            return
        if len(self._open) > MAX_DEPTH:
            raise InvalidRequest(f"Elements are nested over {MAX_DEPTH} deep. Close them.")
        style = _style(name, attributes, outer.style)
        reading = outer.reading or _reading(name, attributes)
        self._open.append(_Element(name, style, reading, outer.silent or name in _SILENT))
        if style != outer.style:
            yield style

    def _read(self, reading: Reading, offset: int) -> Iterator[Wording]:
        held = self._held or [Wording("", offset, offset)]
        self._held, self._held_length = [], 0
        text = "".join(wording.text for wording in held)
        indent, trail = len(text) - len(text.lstrip()), len(text.lstrip()) - len(text.strip())
        start, end = held[0].start + indent, held[-1].end - trail
        yield Wording(text[:indent], held[0].start, start)
        yield Wording(" ".join(text.split()) or " ", start, end, reading)
        yield Wording(text[len(text) - trail :], end, held[-1].end)


class Document:
    """The tokens of one `speak` element. An XML parser checks each before it is used, and never sees a DTD."""

    def __init__(self) -> None:
        self.ended = False
        self._depth = 0
        self._parser = expat.ParserCreate()
        self._parser.StartElementHandler = lambda *_: self._nest(1)
        self._parser.EndElementHandler = lambda *_: self._nest(-1)
        if hasattr(self._parser, "SetReparseDeferralEnabled"):  # it would hold back a tag that follows a "]"
            self._parser.SetReparseDeferralEnabled(False)

    def token(self, ahead: Lookahead) -> str:
        """Takes a tag, an entity or some text."""
        if ahead.peek() not in "<&":
            token = ahead.take_ready(_TEXT)
        elif not (token := ahead.accept(_TOKEN, closed=True)):
            if ahead.peek(9) == "<!DOCTYPE":
                raise InvalidRequest("SSML may not declare entities. Remove the DOCTYPE, and write their text out.")
            self.check(ahead.peek(MAX_LOOKAHEAD), last=len(ahead.peek(MAX_LOOKAHEAD)) < MAX_LOOKAHEAD)
            raise InvalidRequest(
                f"The SSML tag at character {ahead.position + 1} has over {MAX_LOOKAHEAD:,} characters."
            )
        self.check(regex.sub(r"\S", " ", token) if token.startswith(("<!DOCTYPE", "<?xml")) else token)
        return token

    def check(self, text: str, *, last: bool = False) -> None:
        try:
            self._parser.Parse(text, last)
        except expat.ExpatError as error:
            cause = "an element is not closed" if last and self._depth else expat.ErrorString(error.code)
            raise InvalidRequest(
                f"The SSML is malformed at line {error.lineno}, column {error.offset + 1}: {cause}. "
                "Close each element, quote its attributes, and write & as &amp; and < as &lt;."
            ) from None

    def _nest(self, change: int) -> None:
        self._depth += change
        self.ended = not self._depth


def attributes_of(tag: str) -> dict[str, str]:
    return {name: html.unescape(value) for name, value in _ATTRIBUTE.findall(tag)}


def _amount(name: str, value: str, units: tuple[str, ...], example: str) -> tuple[str, float, str]:
    """The sign, the signed number and the unit of an attribute."""
    if not (found := _AMOUNT.fullmatch(value)) or found[3].lower() not in units:
        raise InvalidRequest(f"Cannot read the {name} {value[:40]!r}. Write {example}.")
    return found[1], float(found[1] + found[2]), found[3].lower()


def _pause(attributes: Mapping[str, str]) -> float | None:
    if "time" in attributes:
        _, length, unit = _amount("time", attributes["time"], ("s", "ms"), "1.5s or 500ms")
        if length < 0:
            raise InvalidRequest("A time cannot be negative.")
        return length / (1000 if unit == "ms" else 1)
    if (strength := attributes.get("strength", "medium")) not in _STRENGTHS:
        raise unknown("strength", strength, _STRENGTHS)
    return _STRENGTHS[strength] or None


def _speed(rate: str, outer: float) -> float:
    if rate in _RATES:
        return _RATES[rate]
    sign, amount, unit = _amount("rate", rate, ("%", ""), f"80%, +10%, 1.2 or one of {', '.join(_RATES)}")
    if not 0.1 <= (factor := bool(sign) + amount / (100 if unit else 1)) <= 10:
        raise InvalidRequest("A rate must be from 10% to 1000% of the usual one.")
    return outer * factor


def _gain(volume: str, outer: float) -> float:
    if volume in _VOLUMES:
        return _VOLUMES[volume]
    sign, amount, unit = _amount("volume", volume, ("db", "%", ""), f"-6dB, +20% or one of {', '.join(_VOLUMES)}")
    factor = 10 ** (min(amount, 100) / 20) if unit == "db" else bool(sign) + amount / 100
    return min(outer * max(factor, 0), _MAX_GAIN)


def _style(name: str, attributes: Mapping[str, str], style: Style) -> Style:
    if language := attributes.get("xml:lang") or (name == "lang" and attributes.get("lang")):
        style = replace(style, language=language_code(language))
    if name == "voice" and (voice := " ".join(attributes.get("name", "").split())):
        style = replace(style, voice=voice)
    if name == "prosody" and "rate" in attributes:
        style = replace(style, speed=_speed(attributes["rate"], style.speed))
    if name == "prosody" and "volume" in attributes:
        style = replace(style, gain=_gain(attributes["volume"], style.gain))
    return style


def _reading(name: str, attributes: Mapping[str, str]) -> Reading | None:
    match name, attributes:
        case "sub", {"alias": alias}:
            return Reading("sub", alias)
        case "phoneme", {"ph": symbols}:
            return Reading("phoneme", written_pronunciation(symbols, attributes.get("alphabet", "ipa")))
        case "say-as", {"interpret-as": kind}:
            return Reading(kind.lower(), attributes.get("format", "").lower())
    return None
