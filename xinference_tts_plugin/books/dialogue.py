"""Quoted speech, marked for a second voice."""

from ..text.characters import Match, pattern
from ..text.markup.parser import voices_mentioned

# Stand-ins for the two voices in tags. No voice's name has this character.
DIALOGUE, NARRATION = "\ue000dialogue", "\ue000narration"

_MARKS = [("“", "”"), ("„", "“”"), ("«", "»"), ("»", "«"), ("「", "」"), ("『", "』")]
_QUOTATION = pattern(
    "(?|"
    + "|".join(rf"{opening}(?<words>[^{opening}{closing}]++)(?:[{closing}]|\Z)" for opening, closing in _MARKS)
    + r'|(?<![\w=])"(?<words>[^"\s][^"]*+)(?:"|\Z)'
    # A single mark is also an apostrophe, so it closes speech only after punctuation.
    + r"|(?<!\w)[‘'](?<words>\w(?:[^‘'’]|(?<=\w)['’]|['’](?=\w)){0,5000}+)(?<=\p{P})['’]"
    + r")(?<after>[.,;:!?。，；：！？…]*)"
)
_ENDS_AS_SPEECH = pattern(r"(?r)[.,;:!?。，！？…—\-][\s_*’'”\\]*$")
_INTRODUCES = pattern(r"(?:^|[:,：，.。!?！？])\s*$")


def with_dialogue(text: str) -> str:
    """A paragraph that names its own voices is left as it is."""
    paragraphs = text.split("\n\n")
    current = NARRATION

    def marked(found: Match) -> str:
        # A title or a word in quotes ends in no punctuation, and stands inside its sentence.
        before = found.string[max(0, found.start() - 4) : found.start()]
        is_speech = _ENDS_AS_SPEECH.search(found["words"]) or (
            _INTRODUCES.search(before) and not found["words"].strip()[:1].islower()
        )
        return f"[voice {DIALOGUE}]{found[0]}[voice {current}]" if is_speech else found[0]

    for index, paragraph in enumerate(paragraphs):
        if named := voices_mentioned(paragraph[paragraph.lower().rfind("[voice") :]):
            current = named[0]
        elif not voices_mentioned(paragraph):
            paragraphs[index] = _QUOTATION.sub(marked, paragraph)
    return "\n\n".join(paragraphs)
