"""These models sometimes never stop, and sometimes say nothing. Another seed usually cures both."""

import hashlib
import math

from ..text.limits import longest_speech

RETRIES = 2


def frame_budget(text: str, frame_seconds: float) -> int:
    return math.ceil(longest_speech(text) / frame_seconds)


def derived_seed(seed: int, turn: int) -> int:
    """A seed for a later segment or another attempt. Turn 0 keeps the seed."""
    return int.from_bytes(hashlib.blake2b(b"%d %d" % (seed, turn), digest_size=7).digest()) if turn else seed
