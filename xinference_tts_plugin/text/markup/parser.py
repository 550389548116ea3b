"""Reads a text's markup as it arrives."""

import html
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import islice

import regex

from ...errors import InvalidRequest
from ...utils.tags import ANY_DIRECTION, ANY_SPEAKER, DIRECTION, SPEAKER
from ..characters import pattern, well_formed
from ..lookahead import Lookahead
from . import chat, ssml
from .items import Break, Item, Pause, Reading, Style, VoiceTag, Wording

MAX_PAUSE, MAX_TOTAL_PAUSE = 60.0, 3600.0  # seconds
MAX_VOICES = 100  # different ones in a text, each of which is prepared before it speaks
_CONTEXT = 20  # characters of wording that decide what a mark is

_NEWLINES = "\n\r\v\f\x85\u2028\u2029"
_END = rf"(?:[{_NEWLINES}]|\Z)"
_PLAIN = pattern(rf"[^\[\]<!*_~`\\&|#$［【\ue200{_NEWLINES}]+")
_UNTIL_TAG = pattern("[^<]+")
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
_STARTS_AS_NUMBER = pattern(r"[\-+.]?\d")
_LABEL = pattern(r"!?\[(?:[^\[\]\n]|\[[^\[\]\n]*+\]){0,300}+(?=\])")
_TARGET = pattern(r'\]\((?:[^\s()]|\([^\s()]*+\))*+(?: "[^"\n]*+")?\)')
_ADDRESS = pattern(r"\((?:https?:|www\.|[/#])")
_VOICE_ELEMENT = pattern(r"<voice\s[^<>]{0,2000}>")
_CONTROL = pattern(r"<[|｜][^\s<>|｜]{0,80}[|｜]>")
_COMMENT = pattern(r"(?s)<!--.*?-->")
_ATTRIBUTES = r"""(?:\s+[\w\-:]+=(?:"[^"]*+"|'[^']*+'|[^\s<>"']++)|\s+(?:open|hidden|controls))*\s*/?>"""
_BLOCK = pattern(
    r"(?i)</?(?:p|div|h[1-6]|[uod]l|li|d[dt]|hr|tr|table|thead|tbody|pre|blockquote|details|summary|section|center"
    rf"|html|body|think){_ATTRIBUTES}"
)
_GAP = pattern(rf"(?i)</?(?:br|td|th|img|sup|s){_ATTRIBUTES}")
_INLINE = pattern(rf"(?i)</?(?:[abiu]|em|strong|span|code|kbd|small|del|ins|font|cite|abbr){_ATTRIBUTES}")
_HTML: list[tuple[regex.Pattern[str], str | Break]] = [(_BLOCK, Break()), (_GAP, " "), (_INLINE, ""), (_COMMENT, "")]
_ENTITY = pattern(r"&#?\w{2,8};")
_RUNS = {mark: pattern(rf"\{mark}+") for mark in "*_~`"}
_KINDS_OF_TAG = {ANY_DIRECTION: DIRECTION.pattern, ANY_SPEAKER: SPEAKER.pattern}


@lru_cache(maxsize=16)
def any_of(tags: tuple[str, ...]) -> regex.Pattern[str]:
    """Matches a model's own tags, as group 1."""
    longest_first = sorted(filter(None, tags), key=len, reverse=True)
    choices = "|".join(_KINDS_OF_TAG.get(tag) or regex.escape(tag) for tag in longest_first)
    return pattern(f"({choices or '(?!)'})")


def voices_mentioned(text: str) -> list[str]:
    """The names in all that looks like a voice tag, in a text or in any part of one."""
    tagged = (" ".join((found[2] or "").split()) for found in _TAG.finditer(text) if found[1].lower() == "voice")
    elements = (
        " ".join(ssml.attributes_of(found[0]).get("name", "").split()) for found in _VOICE_ELEMENT.finditer(text)
    )
    return list(islice(filter(None, dict.fromkeys([*tagged, *elements])), 2 * MAX_VOICES))


class MarkupParser:
    """Reads one text. With `strip` off, only our tags and SSML documents count, and layout still makes breaks."""

    def __init__(self, keep: tuple[str, ...] = (), strip: bool = True) -> None:
        self.voices: dict[str, None] = {}  # those named so far, in order
        self.has_document = False
        # A direction is whatever is left in brackets once our tags, links and citation marks are gone.
        self._has_directions = ANY_DIRECTION in keep
        self._keep = any_of(tuple(tag for tag in keep if tag != ANY_DIRECTION)) if keep else None
        self._strip = strip
        self._recent = "\n"  # the end of the wording
        self._line_start = True
        self._line = "blank"  # or "prose", "item" or "single" (a heading, a table row or a line of code)
        self._fenced = self._in_code = self._reasoning = False
        self._has_prose = False
        self._paused = 0.0
        self._position = 0
        self._ssml = ssml.Interpreter()
        self._document: ssml.Document | None = None

    def read(self, pieces: Iterable[str]) -> Iterator[Item]:
        """The next part of the text."""
        ahead = Lookahead(map(well_formed, pieces), self._position)
        while character := ahead.peek():
            start = ahead.position
            for item in self._step(ahead, character):
                if isinstance(item, str):
                    item = Wording(item, start, ahead.position)
                if not isinstance(item, Wording):
                    self._recent += "" if self._recent[-1].isspace() else " "
                    yield self._counted(item)
                elif item.text:
                    self._recent = (self._recent + item.text)[-_CONTEXT:]
                    self._has_prose |= not (self._document or item.text.isspace())
                    yield from self._ssml.wording(item)
            self._position = ahead.position

    def finish(self) -> Iterator[Item]:
        if self._document:
            self._document.check("", last=True)
        yield from self._ssml.close(1, self._position)

    def _step(self, ahead: Lookahead, character: str) -> Iterable[str | Item]:
        if self._document:
            return self._in_document(ahead, self._document)
        if self._reasoning:
            self._reasoning = not ahead.accept(chat.REASONING_END, closed=True)
            if self._reasoning:
                ahead.take_ready(_UNTIL_TAG)
            return ()
        if self._line_start:
            return self._open_line(ahead)
        if character in _NEWLINES:
            return self._close_line(ahead)
        return self._inline(ahead, character)

    def _in_document(self, ahead: Lookahead, document: ssml.Document) -> Iterator[str | Item]:
        start = ahead.position
        if ahead.peek() == "[" and (tag := _tag(ahead, self._has_directions)):
            document.check(" " * (ahead.position - start))
            yield tag
            return
        token = document.token(ahead)
        if token.startswith("<![CDATA["):
            yield Wording(token[9:-3], start + 9, ahead.position - 3)
        elif not token.startswith("<") or (self._keep and self._keep.fullmatch(token)):
            yield html.unescape(token) if token.startswith("&") else token
        elif not token.startswith(("<!", "<?")):
            yield from self._ssml.tag(token, start, in_document=True)
        if document.ended:
            self._document = None

    def _close_line(self, ahead: Lookahead) -> Iterator[str | Item]:
        character = ahead.take(1)
        yield Break() if self._line in ("blank", "single") or character == "\u2029" else "\n"
        if character == "\r" and ahead.peek() == "\n":
            ahead.take(1)
        self._line_start = True
        self._in_code = False
        self._recent = "\n"

    def _open_line(self, ahead: Lookahead) -> Iterator[str | Item]:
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

    def _inline(self, ahead: Lookahead, character: str) -> Iterator[str | Item]:
        start = ahead.position
        is_prose = not self._fenced and not self._in_code
        if self._keep and not _PLAIN.match(character) and (kept := ahead.accept(self._keep, closed=True)):
            yield kept
        elif character == "[" and (tag := _tag(ahead, self._has_directions)):
            yield tag
        elif character == "<" and is_prose and not self._has_prose and ahead.match(ssml.DOCUMENT, closed=True):
            self._document = ssml.Document()
            self.has_document = True
        elif not self._strip:
            yield ahead.take_ready(_PLAIN)
        elif character == "<" and ahead.accept(_CONTROL, closed=True):
            yield " "
        elif not is_prose and (self._fenced or character != "`"):
            yield ahead.take_ready(_PLAIN)
        elif character == "<":
            yield from self._element(ahead)
        elif character in "$\\" and (tex := chat.formula(ahead, self._recent)) is not None:
            yield Wording(tex, start, ahead.position, Reading("latex"))
        elif not (character in "[［【\ue200" and chat.citation(ahead, self._recent)):
            yield self._markdown(ahead, character)

    def _element(self, ahead: Lookahead) -> Iterable[str | Item]:
        start = ahead.position
        if chat.reasoning(ahead):
            self._reasoning = True
            return [" "]
        for tag, meaning in _HTML:
            if ahead.accept(tag, closed=True):
                return [meaning]
        if loose := ahead.accept(ssml.LOOSE_TAG, closed=True):
            parts_words = loose.endswith("/>") and not loose.startswith("<mark")
            return [" " * parts_words, *self._ssml.tag(loose, start, in_document=False)]
        return [ahead.take(1)]

    def _counted(self, item: Item) -> Item:
        match item:
            case Pause(seconds) if seconds > MAX_PAUSE:
                raise InvalidRequest(f"A pause lasts at most {MAX_PAUSE:g} s, not {seconds:g}. Use several for more.")
            case Pause(seconds):
                self._paused += seconds
            case VoiceTag(name) | Style(voice=str(name)):
                self.voices[name] = None
        if self._paused > MAX_TOTAL_PAUSE:
            raise InvalidRequest(f"The text's pauses add up to over {MAX_TOTAL_PAUSE / 60:g} minutes. Split it.")
        if len(self.voices) > MAX_VOICES:
            raise InvalidRequest(f"The text's tags name over {MAX_VOICES} different voices. Split it.")
        return item

    def _markdown(self, ahead: Lookahead, character: str) -> str:
        match character:
            case "`":
                ahead.accept(_RUNS["`"])
                self._in_code = not self._in_code
                return ""
            case "*" | "_" | "~":
                run = ahead.accept(_RUNS[character])
                return "" if _is_emphasis(self._recent[-1], run, ahead.peek()) else run
            case "[" | "!" if (label := ahead.match(_LABEL)) and ahead.match(_TARGET, len(label[0]), closed=True):
                ahead.take(1 + (character == "!"))
                return ""
            case "]" if ahead.accept(_TARGET, closed=True):
                return ""
            case "&" if entity := ahead.accept(_ENTITY, closed=True):
                return html.unescape(entity)
            case "\\" if (escaped := ahead.peek(1, 1)) and escaped in "\\`*_{}[]()#+-.!|<>~$":
                ahead.take(1)
                return "" if escaped == "[" else ahead.take(1)
            case "|" | "#" if self._line == "single" and not (character == "#" and self._recent[-1].isalnum()):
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


def _tag(ahead: Lookahead, has_directions: bool) -> Pause | VoiceTag | None:
    found = ahead.match(_TAG, closed=True)
    if not found:
        return None
    written = found[0]
    is_pause = found[1].lower() == "pause"
    value = " ".join((found[2] or "").split())
    duration = _DURATION.fullmatch(value) if is_pause else None
    if not duration and (not (is_pause or value) or ahead.match(_ADDRESS, len(written), closed=True)):
        return None  # as in the link [voice assistants](https://example.org)
    if is_pause and has_directions and not _STARTS_AS_NUMBER.match(value):
        return None  # the model's own, as [pause] and [pause briefly] are
    ahead.take(len(written))
    if not is_pause:
        return VoiceTag(value)
    if not duration:
        raise InvalidRequest(f"Cannot read the length of {written!r}. Write [pause 1.5s], [pause 500ms] or [pause 2].")
    return Pause(float(duration[1]) / (1000 if (duration[2] or "").lower() == "ms" else 1))
