"""These models sometimes never stop, and sometimes say nothing. Another seed usually cures both."""

import hashlib
import math

RETRIES = 2

# About three times what an unhurried reader needs. UTF-8 bytes weigh scripts roughly as their speakers do.
BASE_SECONDS, SECONDS_PER_BYTE, SECONDS_PER_DIGIT = 5.0, 0.2, 0.5


def frame_budget(text: str, frame_seconds: float) -> int:
    seconds = BASE_SECONDS + SECONDS_PER_BYTE * len(text.encode()) + SECONDS_PER_DIGIT * sum(map(str.isdigit, text))
    return math.ceil(seconds / frame_seconds)


def derived_seed(seed: int, turn: int) -> int:
    """A seed for a later segment or another attempt. Turn 0 keeps the seed."""
    return int.from_bytes(hashlib.blake2b(b"%d %d" % (seed, turn), digest_size=7).digest()) if turn else seed
