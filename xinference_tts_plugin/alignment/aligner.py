"""Forced alignment with a CTC speech recogniser, for models that do not say how long each sound lasts.

Letters that the recogniser lacks are romanised, so one English model serves every language. What cannot be spelled,
such as a Japanese kanji or a digit, becomes wildcards, which match any sound.
"""

import os
import sys
import threading
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import lru_cache
from typing import Any

import numpy as np
import soxr
from anyascii import anyascii

from ..errors import InvalidRequest
from ..text.characters import KANA, pattern
from ..utils.extras import missing_extra
from ..utils.pretrained import from_pretrained
from .times import Spans

DEFAULT_MODEL = "facebook/wav2vec2-base-960h"
MODEL_VARIABLE = "XINFERENCE_TTS_ALIGNER"
RATE = 16_000
WINDOW = 30 * RATE  # samples that are heard at once, since attention's cost is quadratic
PADDING = 0.1  # seconds of silence at each end, since a trimmed segment has almost none
RELEASE = 0.06  # seconds that a word goes on after its last letter
SHORTEST_PAUSE = 0.2  # seconds. A word lasts until the next one, unless they are this far apart
LOWEST_LOG_PROBABILITY = -12.0  # so that one letter that is not heard cannot pull its neighbours away
WILDCARDS = 3  # for a character

_TAG = pattern(r"\[[a-z_\-]{4,}\]|</?\w+>")
_KANA = pattern(KANA)
_HAN = pattern(r"\p{Han}")


def _run_in_idle_time() -> None:
    """On Linux a thread has its own priority, and passes it on to PyTorch's threads."""
    if sys.platform == "linux":
        os.setpriority(os.PRIO_PROCESS, threading.get_native_id(), 19)


_thread = ThreadPoolExecutor(1, "tts-aligner", initializer=_run_in_idle_time)


def prepare_aligner() -> None:
    """Refuses at once if the extra is missing, and starts to load the model."""
    if message := missing_extra("word_timestamps on this model", "align"):
        raise InvalidRequest(message)
    _thread.submit(_load, _model_name())


def fetch_aligner() -> str:
    """Loads it, which downloads exactly the files that it needs, and returns its name."""
    _load(name := _model_name())
    return name


def align(samples: np.ndarray, sample_rate: int, spoken: Sequence[str]) -> Future[Spans | None]:
    """When each word is said in the samples. The result is None if they are too short to hold the words."""
    return _thread.submit(_align, samples, sample_rate, spoken)


def _model_name() -> str:
    return os.environ.get(MODEL_VARIABLE) or DEFAULT_MODEL


@lru_cache(maxsize=1)
def _load(name: str) -> tuple[Any, Any]:
    from transformers import AutoModelForCTC, Wav2Vec2Processor

    advice = f"Check the connection, or set {MODEL_VARIABLE} to the folder of a wav2vec2 model with a CTC head."
    return from_pretrained(Wav2Vec2Processor, AutoModelForCTC, name, "to time the words", advice)


def _align(samples: np.ndarray, sample_rate: int, spoken: Sequence[str]) -> Spans | None:
    import torch
    from torchaudio.functional import forced_align, merge_tokens

    processor, model = _load(_model_name())
    vocabulary, blank = processor.tokenizer.get_vocab(), processor.tokenizer.pad_token_id
    heard = np.pad(soxr.resample(samples, sample_rate, RATE), round(PADDING * RATE))
    with torch.inference_mode():
        windows = np.array_split(heard, -(-len(heard) // WINDOW))
        inputs = (processor(window, sampling_rate=RATE, return_tensors="pt").input_values for window in windows)
        scores = torch.cat([model(values).logits[0] for values in inputs]).log_softmax(-1)
        wildcard = scores.shape[1]
        scores = torch.cat([scores, (-scores[:, [blank]].exp()).log1p()], 1).clamp(min=LOWEST_LOG_PROBABILITY)

    is_japanese = bool(_KANA.search("".join(spoken)))
    letters = [_spell(word, vocabulary, wildcard, is_japanese) for word in spoken]
    targets = [token for word in letters for token in word]
    if not targets or len(targets) + int(np.sum(np.diff(targets) == 0)) > len(scores):
        return None
    path, _ = forced_align(scores[None], torch.tensor([targets]), blank=blank)
    found = iter(merge_tokens(path[0], torch.zeros(len(scores)), blank))
    frame = model.config.inputs_to_logits_ratio / RATE
    space = vocabulary.get("|")
    spans = []
    for word in letters:
        frames = [span for token, span in zip(word, found, strict=False) if token != space]
        spans.append(
            (frames[0].start * frame - PADDING, frames[-1].end * frame + RELEASE - PADDING) if frames else None
        )
    return _joined(spans, len(samples) / sample_rate)


def _spell(word: str, vocabulary: dict[str, int], wildcard: int, is_japanese: bool) -> list[int]:
    def known(letter: str) -> int | None:
        return vocabulary.get(letter.lower(), vocabulary.get(letter.upper()))

    tokens: list[int | None] = []
    for character in _TAG.sub("", word):
        if character.isspace():
            tokens.append(vocabulary.get("|"))
        elif not character.isalnum():
            continue
        elif known(character) is not None:
            tokens.append(known(character))
        elif character.isdigit() or (is_japanese and _HAN.match(character)):  # its romanisation would be Chinese
            tokens += [wildcard] * WILDCARDS
        else:
            tokens += [known(letter) for letter in anyascii(character) if letter.isalpha()]
    return [token for token in tokens if token is not None]


def _joined(spans: Sequence[tuple[float, float] | None], seconds: float) -> Spans:
    """A letter marks one instant of its sound, so a word is stretched to meet the next. A silent one takes no time."""
    joined = []
    following = seconds
    for span in reversed(spans):
        start, end = span or (following, following)
        joined.append((min(start, following), following if following - end < SHORTEST_PAUSE else end))
        following = joined[-1][0]
    return joined[::-1]
