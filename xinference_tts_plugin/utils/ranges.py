"""Numbers as a print dialogue takes them."""

import re

from ..errors import InvalidRequest

MAX_NUMBERS = 100_000


def parse_ranges(written: str, name: str) -> set[int]:
    """Such as "1,3-5". `name` is for messages."""
    numbers: set[int] = set()
    for part in re.split(r"[,，、;]", written.strip(" ,")):
        found = re.fullmatch(r"\s*(\d{1,7})\s*(?:[-–~～]\s*(\d{1,7})\s*)?", part)
        span = range(int(found[1]), int(found[2] or found[1]) + 1) if found else range(0)
        if not 0 < len(span) <= MAX_NUMBERS - len(numbers):
            raise InvalidRequest(f"Invalid {name} {written[:40]!r}. Write numbers and ranges, such as 1,3-5.")
        numbers.update(span)
    return numbers
