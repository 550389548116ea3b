"""How long a request's text may be, as it is written and as it is read out."""

from ..errors import InvalidRequest

MAX_TEXT = 1_000_000  # characters, in one string or in all its pieces
MAX_GROWTH = 20  # numbers and signs alone stay below this: "±" becomes "plus or minus"
FREE_GROWTH = 20_000  # characters, so that a short text may consist of long replacements
# About three times what an unhurried reader needs. UTF-8 bytes weigh scripts roughly as their speakers do.
BASE_SECONDS, SECONDS_PER_BYTE, SECONDS_PER_DIGIT = 5.0, 0.2, 0.5


def check_length(characters: int) -> None:
    if characters > MAX_TEXT:
        raise InvalidRequest(f"The text is over the limit of {MAX_TEXT:,} characters. Split it, or read it as a book.")


class GrowthLimit:
    """Refuses a text once the lexicon's replacements have made it too long."""

    def __init__(self) -> None:
        self._room = FREE_GROWTH

    def count(self, written: str, spoken: str) -> None:
        self._room += MAX_GROWTH * len(written) - len(spoken)
        if self._room < 0:
            raise InvalidRequest(
                f"The lexicon makes the text over {MAX_GROWTH} times as long. "
                "Shorten its replacements, or write them into the text."
            )


def longest_speech(text: str) -> float:
    """The seconds past which speech of this text has run away."""
    return BASE_SECONDS + SECONDS_PER_BYTE * len(text.encode()) + SECONDS_PER_DIGIT * sum(map(str.isdigit, text))
