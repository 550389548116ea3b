"""Small data sets for training, and what a trained model should give back for them."""

import re
from pathlib import Path

import numpy as np

from xinference_tts_plugin import catalog
from xinference_tts_plugin.audio import decode_clip
from xinference_tts_plugin.modeling.family import Clip

from .signals import voiced, wav_bytes

TEXTS = ("One.", "Oh no!", "Yes?")
TUNABLE = ("qwen3-base", "fish-1.4", "fish-1.5", "fishaudio-s1", "fishaudio-s2", "spark-0.5b", "cosyvoice3-0.5b")


def recording(number, rate=24000):
    """A little over half a second of hums and hiss. Each number has its own sound and length."""
    random = np.random.RandomState(number)
    pieces = [voiced(0.09, rate, random.uniform(90, 900)) for _ in range(6 + number % 3)]
    samples = np.concatenate([piece * random.uniform(0.5, 3) for piece in pieces])
    return wav_bytes(samples + 0.02 * random.standard_normal(len(samples)), rate)


def write_data(folder, texts=TEXTS, first=0):
    """Recordings with a .lab beside each."""
    folder.mkdir(parents=True, exist_ok=True)
    for number, text in enumerate(texts, start=first):
        (folder / f"{number}.wav").write_bytes(recording(number))
        (folder / f"{number}.lab").write_text(text, encoding="utf-8")
    return folder


def codes_of(base, numbers):
    """As cloning encodes them: [codebooks, frames] for each."""
    _, family = catalog.open_family(base)
    clips = (Clip(*decode_clip(recording(number)), "Words.") for number in numbers)
    return [family.encode(clip)["codes"].T.tolist() for clip in clips]


def greedy(model, text, voice):
    """The codes. A segment that does not end by itself is a failure."""
    speech = model.synthesize(text, voice=voice, temperature=0, repetition_penalty=1, normalize=False)
    assert [(segment.problem, segment.retries) for segment in speech.segments] == [(None, 0)]
    return speech.codes.tolist()


def contents(folder):
    """Every file's bytes, by its path in the folder."""
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def result_of(output):
    """The files of a training's result, without the record of the run."""
    return {name: content for name, content in contents(output).items() if not name.startswith("training/")}


def unsharded(paths):
    """The paths after a save, which joins shards into one file."""
    return {Path(re.sub(r"-\d+-of-\d+|\.index\.json", "", str(path))) for path in paths}
