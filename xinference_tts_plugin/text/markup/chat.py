"""What chat models write beside their answer's words: reasoning, citation marks and formulas."""

from ..characters import pattern
from ..lookahead import Lookahead

_REASONING = "(?:think|thinking|thought|reasoning|reflection|scratchpad|seed:think)"
_REASONING_START = pattern(rf"(?i)<{_REASONING}>")
_MENTION = pattern(r" (?:tag|block|element|token)s?\W")
REASONING_END = pattern(rf"(?i)</{_REASONING}>")

_NUMBERED = pattern(r"[\[［【] ?[1-9]\d{0,2}(?: ?[,，、;\-–] ?[1-9]\d{0,2}){0,20} ?[\]］】]")
_NAMED = pattern(
    r"(?i)\[(?:\^\w{1,20}\^?|citation needed|cite_start"
    r"|(?:cite|citation|source|ref|doc|web)[: ]{0,2}\d[\d,\- ]{0,40})\]"
    r"|【[\d:]{1,12}†[^【】\n]{0,200}】|\ue200[^\ue200\ue201\n]{0,200}\ue201"
)
_LINK = pattern(r"\((?:https?:|#)[^\s()]*\)")
# Where numbers in brackets are part of the sentence: an index, a list, an interval, or a key to press.
_PART_OF_SENTENCE = pattern(
    r"(?i)(?:\n|[=(\[∈]|[\[\]],|区间|数组|列表|[为是按在]) ?$"
    r"|\b(?:is|are|be|of|in|to|and|or|see|gets?|gives?|returns?|prints?|press|option|choose|select"
    r"|enter|list|array|vector|range|interval|shape) $"
    r"|(?<![\w'’])(?:[a-z]|list|array|vector|shape|arr|args?|argv|nums|items|data|row|\w+_\w+)$"
)

_COMMAND = r"\\(?:[A-Za-z]++|[ ,;!%{}|])"
_GROUP = r"\{(?:[^{}$\n]|\{(?:[^{}$\n]|\{[^{}$\n]*+\})*+\})*+\}"  # up to three deep
# A longer word, or a full stop, ends the search, so that a price never makes streamed text wait.
_TERM = rf"(?:{_COMMAND}|{_GROUP}|[A-Za-z]{{1,4}}+(?![A-Za-z])|\.(?! )|[0-9 +\-*/=<>^_()\[\]|,!':\p{{Greek}}\p{{Sm}}°])"
_FORMULA = pattern(
    r"\$\$(?<tex>(?:[^$.]|\.(?! [A-Za-z])){1,500})\$\$"
    rf"|\\\((?<tex>{_TERM}{{1,200}})\\\)"
    rf"|\\\[(?<tex>(?:{_TERM}|[\n&]|\\\\){{1,300}})\\\]"
    rf"|\$(?! |[0-9][0-9.,]* [A-Za-z]{{2}})(?<tex>{_TERM}{{1,200}})(?<![ (\-/])\$(?![0-9A-Za-z$])"
)
_PROSE = pattern(r"(?=.*\p{L}{5})[^\\=^_+]*")  # as between two $$ price ratings


def reasoning(ahead: Lookahead) -> bool:
    """Whether a block of reasoning starts here. Its tag is then taken."""
    found = ahead.match(_REASONING_START, closed=True)
    return bool(found and not ahead.match(_MENTION, len(found[0]), closed=True) and ahead.take(len(found[0])))


def citation(ahead: Lookahead, before: str) -> bool:
    """Whether a citation mark is next, which is then taken."""
    if ahead.accept(_NAMED, closed=True):
        return True
    if not (found := ahead.match(_NUMBERED, closed=True)):
        return False
    link = ahead.match(_LINK, len(found[0]), closed=True)
    if _PART_OF_SENTENCE.search(before) and not link:
        return False
    ahead.take(len(found[0]) + (len(link[0]) if link else 0))
    return True


def formula(ahead: Lookahead, before: str) -> str | None:
    """The LaTeX of a formula that is next, which is then taken."""
    if ahead.peek() == "$" and (before[-1] == "$" or (before[-1].isascii() and before[-1].isalnum())):
        return None
    if not (found := ahead.match(_FORMULA)) or _PROSE.fullmatch(found["tex"]):
        return None
    ahead.take(len(found[0]))
    return " ".join(found["tex"].split())
