"""How the fixtures' books were begun. A resumed book must be given the same."""

import random
from pathlib import Path

FIXTURES = Path(__file__).with_name("fd154c1")
OPTIONS = {"voice": "narrator", "max_new_tokens": 2, "temperature": 0.7, "lexicon": {"fox": "wolf"}}


def weights(folder):
    """Files for a checkpoint's fingerprint, which stay the same when the tiny checkpoints change."""
    draw = random.Random(0)
    for name, size in {"config.json": 100, "codec/model.safetensors": 1_000_000, ".cache/ignored": 10}.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(draw.randbytes(size))
    return folder
