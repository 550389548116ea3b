"""Separates the wording of a text from our tags and from its Markdown and HTML."""

import html
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache

import regex

from ..errors import InvalidRequest
from .characters import pattern, well_formed
from .lookahead import Lookahead

MAX_PAUSE, MAX_TOTAL_PAUSE = 60.0, 3600.0  # seconds
MAX_VOICES = 100  # different ones in a text, each of which is prepared before it speaks


@dataclass(frozen=True)
class Pause:
    seconds: float


@dataclass(frozen=True)
class VoiceTag:
    name: str


@dataclass(frozen=True)
class Break:
    """A boundary that no segment crosses."""

    paragraph: bool = True


Mark = Pause | VoiceTag | Break

_NEWLINES = "\n\r\v\f\x85\u2028\u2029"
_END = rf"(?:[{_NEWLINES}]|\Z)"
_PLAIN = pattern(rf"[^\[\]<!*_~`\\&|#{_NEWLINES}]+")
_INDENT = pattern(r"[\p{Zs}\t\ufeff]+")
_QUOTE = pattern(r"(?:>[ \t]*)+")
_FENCE = pattern(rf"(?:`{{3,}}|~{{3,}})[ \t]*[\w+#.\-]*[ \t\r]*{_END}")
_RULE = pattern(rf"[\-=*_|:][\-=*_|: \t]{{2,}}\r*{_END}")  # also the line under a table's header
_HEADING = pattern(r"#{1,6}[ \t]")
_BULLET = pattern(r"[\-*+•◦▪][ \t]")
_CHECKBOX = pattern(r"\[[ xX]\] ")
_NUMBER = pattern(r"(\d{1,3})(?:[.)][ \t]|、)")
_CLOSING = pattern(rf"(?:\||#+)[ \t]*(?={_END})")
_TAG = pattern(r"(?i)\[[ \t]*(pause|voice)(?:(?:[\s:=]|(?=\d))([^\[\]]{0,200}))?\]")
_DURATION = pattern(r"(?i)([0-9]+(?:\.[0-9]*)?|\.[0-9]+)\s*(ms|s|secs?|seconds?)?")
_LABEL = pattern(r"!?\[(?:[^\[\]\n]|\[[^\[\]\n]*+\]){0,300}+(?=\])")
_TARGET = pattern(r'\]\((?:[^\s()]|\([^\s()]*+\))*+(?: "[^"\n]*+")?\)')
_ADDRESS = pattern(r"\((?:https?:|www\.|[/#])")
_FOOTNOTE = pattern(r"\[\^\w{1,20}\]")
_CONTROL = pattern(r"<[|｜][^\s<>|｜]{0,80}[|｜]>")
_COMMENT = pattern(r"(?s)<!--.*?-->")
_ATTRIBUTES = r"""(?:\s+[\w\-:]+=(?:"[^"]*+"|'[^']*+'|[^\s<>"']++)|\s+(?:open|hidden|controls))*\s*/?>"""
_BLOCK = pattern(
    r"(?i)</?(?:p|div|h[1-6]|[uod]l|li|d[dt]|hr|tr|table|thead|tbody|pre|blockquote|details|summary|section|center"
    rf"|html|body|think|speak){_ATTRIBUTES}"
)
_GAP = pattern(rf"(?i)</?(?:br|td|th|img|sup){_ATTRIBUTES}")
_INLINE = pattern(rf"(?i)</?(?:[abius]|em|strong|span|code|kbd|sub|mark|small|del|ins|font|cite|abbr){_ATTRIBUTES}")
_HTML: list[tuple[regex.Pattern[str], str | Mark]] = [(_BLOCK, Break()), (_GAP, " "), (_INLINE, ""), (_COMMENT, "")]
_ENTITY = pattern(r"&#?\w{2,8};")
_RUNS = {mark: pattern(rf"\{mark}+") for mark in "*_~`"}


@lru_cache(maxsize=16)
def any_of(tags: tuple[str, ...]) -> regex.Pattern[str]:
    """Matches a model's own tags, as group 1."""
    choices = "|".join(regex.escape(tag) for tag in sorted(filter(None, tags), key=len, reverse=True))
    return pattern(f"({choices or '(?!)'})")


class MarkupParser:
    """Reads one text. With `strip` off, only our tags are taken out, and layout still makes breaks."""

    def __init__(self, keep: tuple[str, ...] = (), strip: bool = True) -> None:
        self._keep = any_of(keep) if keep else None
        self._strip = strip
        self._last = "\n"
        self._line_start = True
        self._line = "blank"  # or "prose", "item" or "single" (a heading, a table row or a line of code)
        self._fenced = self._in_code = False
        self._paused = 0.0
        self._voices: set[VoiceTag] = set()

    def read(self, pieces: Iterable[str]) -> Iterator[str | Mark]:
        ahead = Lookahead(map(well_formed, pieces))
        while character := ahead.peek():
            if self._line_start:
                yield from self._open_line(ahead)
            elif character in _NEWLINES:
                yield from self._close_line(ahead)
            elif item := self._inline(ahead, character):
                self._last = item[-1] if isinstance(item, str) else " "
                yield item

    def _close_line(self, ahead: Lookahead) -> Iterator[str | Mark]:
        character = ahead.take(1)
        yield Break() if self._line in ("blank", "single") or character == "\u2029" else "\n"
        if character == "\r" and ahead.peek() == "\n":
            ahead.take(1)
        self._line_start = True
        self._in_code = False
        self._last = "\n"

    def _open_line(self, ahead: Lookahead) -> Iterator[str | Mark]:
        previous = self._line
        self._line = "single"
        self._line_start = False
        ahead.accept(_INDENT)
        if self._strip and not self._fenced:
            ahead.accept(_QUOTE)
        if ahead.peek() in _NEWLINES:
            self._line = "blank"
            return
        if marker := ahead.accept(_FENCE):
            self._fenced = not self._fenced
            self._line_start = True
        elif self._fenced:
            return
        elif marker := ahead.accept(_RULE):
            self._line_start = True
        elif marker := ahead.accept(_HEADING, closed=True) or (ahead.take(1) if ahead.peek() == "|" else ""):
            pass
        elif marker := ahead.accept(_BULLET, closed=True):
            marker += ahead.accept(_CHECKBOX, closed=True)
            self._line = "item"
        elif (number := ahead.match(_NUMBER, closed=True)) and (previous != "prose" or number[1] == "1"):
            self._line = "item"  # in wrapped prose, a line may start with the number that ends a sentence
        else:
            self._line = "item" if previous == "item" else "prose"
            return
        yield Break()
        if marker and not self._strip:
            yield marker

    def _inline(self, ahead: Lookahead, character: str) -> str | Mark:
        if self._keep and not _PLAIN.match(character) and (kept := ahead.accept(self._keep, closed=True)):
            return kept
        if character == "[" and (tag := _tag(ahead)):
            return self._counted(tag)
        if self._strip and character == "<" and ahead.accept(_CONTROL, closed=True):
            return " "
        if self._strip and not self._fenced and (not self._in_code or character == "`"):
            return self._markdown(ahead, character)
        return ahead.take_ready(_PLAIN)

    def _counted(self, tag: Pause | VoiceTag) -> Pause | VoiceTag:
        if isinstance(tag, Pause):
            self._paused += tag.seconds
        else:
            self._voices.add(tag)
        if self._paused > MAX_TOTAL_PAUSE:
            raise InvalidRequest(f"The text's pauses add up to over {MAX_TOTAL_PAUSE / 60:g} minutes. Split it.")
        if len(self._voices) > MAX_VOICES:
            raise InvalidRequest(f"The text's tags name over {MAX_VOICES} different voices. Split it.")
        return tag

    def _markdown(self, ahead: Lookahead, character: str) -> str | Mark:
        match character:
            case "`":
                ahead.accept(_RUNS["`"])
                self._in_code = not self._in_code
                return ""
            case "*" | "_" | "~":
                run = ahead.accept(_RUNS[character])
                return "" if _is_emphasis(self._last, run, ahead.peek()) else run
            case "[" if ahead.accept(_FOOTNOTE, closed=True):
                return ""
            case "[" | "!" if (label := ahead.match(_LABEL)) and ahead.match(_TARGET, len(label[0]), closed=True):
                ahead.take(1 + (character == "!"))
                return ""
            case "]" if ahead.accept(_TARGET, closed=True):
                return ""
            case "<":
                for tag, meaning in _HTML:
                    if ahead.accept(tag, closed=True):
                        return meaning
            case "&" if entity := ahead.accept(_ENTITY, closed=True):
                return html.unescape(entity)
            case "\\" if (escaped := ahead.peek(1, 1)) and escaped in "\\`*_{}[]()#+-.!|<>~$":
                ahead.take(1)
                return "" if escaped == "[" else ahead.take(1)
            case "|" | "#" if self._line == "single" and not (character == "#" and self._last.isalnum()):
                if ahead.accept(_CLOSING):
                    return ""
        return ahead.take_ready(_PLAIN)


def _is_emphasis(before: str, run: str, after: str) -> bool:
    """Decided from the adjacent characters, so that streamed text never waits for a closing mark."""
    if run[0] == "~":
        return len(run) == 2
    if run[0] == "_":
        return not (before.isalnum() and after.isalnum())
    return not ((before == " " and after == " ") or (run == "*" and before.isdigit() and after.isdigit()))


def _tag(ahead: Lookahead) -> Pause | VoiceTag | None:
    found = ahead.match(_TAG, closed=True)
    if not found:
        return None
    written = found[0]
    is_pause = found[1].lower() == "pause"
    value = " ".join((found[2] or "").split())
    duration = _DURATION.fullmatch(value) if is_pause else None
    if not duration and (not (is_pause or value) or ahead.match(_ADDRESS, len(written), closed=True)):
        return None  # as in the link [voice assistants](https://example.org)
    ahead.take(len(written))
    if not is_pause:
        return VoiceTag(value)
    if not duration:
        raise InvalidRequest(f"Cannot read the length of {written!r}. Write [pause 1.5s], [pause 500ms] or [pause 2].")
    seconds = float(duration[1]) / (1000 if (duration[2] or "").lower() == "ms" else 1)
    if seconds > MAX_PAUSE:
        raise InvalidRequest(f"{written!r} is too long. A pause lasts at most {MAX_PAUSE:g} s; use several for more.")
    return Pause(seconds)
