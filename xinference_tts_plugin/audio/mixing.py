"""Makes one recording of a model's segments: trimmed, at the wanted speed, rate and loudness, with pauses between."""

from collections.abc import Iterable, Iterator

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from .effects import MAX_SPEED, MIN_SPEED, NOTHING, Limiter, Resampler, Tempo
from .loudness import LoudnessNormalizer, limit_peaks

AUDIBLE = 0.003  # a peak of -50 dB
# A codec may start with a faint click. So a sound must also reach an RMS of -56 dB over a short window.
LEAST_RMS = 0.0015
RMS_WINDOW = 0.01  # seconds
LEAD, TAIL = 0.03, 0.06  # seconds of silence that a segment keeps at its edges
JOIN = 0.004  # seconds of the fade from one piece to the next


class AudioOptions(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    speed: float = Field(default=1.0, ge=MIN_SPEED, le=MAX_SPEED)
    sample_rate: int | None = Field(default=None, ge=8000, le=48000)
    loudness: float | None = Field(default=None, ge=-60, le=-6)  # LUFS
    sentence_pause: float | None = Field(default=None, ge=0, le=10)  # seconds
    paragraph_pause: float | None = Field(default=None, ge=0, le=10)

    def speed_of(self, relative: float) -> float:
        """For a segment that has a speed of its own."""
        return min(max(self.speed * relative, MIN_SPEED), MAX_SPEED)

    def gap(self, paragraph: bool) -> float:
        """The caller's own pauses are exact, while the default ones follow the speed."""
        asked = self.paragraph_pause if paragraph else self.sentence_pause
        default = 0.7 if paragraph else 0.25
        return default / self.speed if asked is None else asked


class Trimmer:
    """Bounds the silence at both ends. Silence is held back until more speech shows that it lies in the middle."""

    def __init__(self, sample_rate: int) -> None:
        self._lead = round(LEAD * sample_rate)
        self._tail = round(TAIL * sample_rate)
        self._held = NOTHING
        self._recent = np.zeros(round(RMS_WINDOW * sample_rate))
        self._tail_left = 0
        self.sounded = False
        self.leading_silence = 0  # samples

    @property
    def dropped(self) -> int:
        """Samples cut from the start."""
        return max(0, self.leading_silence - self._lead)

    def write(self, samples: np.ndarray) -> np.ndarray:
        sounds = self._sounds(samples)
        if not self.sounded:
            self.leading_silence += int(sounds[0]) if len(sounds) else len(samples)
        sounds += len(self._held)
        samples = np.concatenate([self._held, samples])
        start = 0
        if not self.sounded:
            if not len(sounds):
                self._held = samples[-self._lead :]
                return NOTHING
            self.sounded = True
            start = max(0, sounds[0] - self._lead)
        end = sounds[-1] + 1 + self._tail if len(sounds) else self._tail_left
        self._held = samples[end:]
        self._tail_left = max(0, end - len(samples))
        return samples[start:end]

    def finish(self) -> np.ndarray:
        return NOTHING

    def _sounds(self, samples: np.ndarray) -> np.ndarray:
        """The positions of the samples that are not silence."""
        window = len(self._recent)
        joined = np.concatenate([self._recent, samples])
        self._recent = joined[-window:].copy()
        energy = np.cumsum(joined**2)
        sustained = energy[window:] - energy[:-window] > window * LEAST_RMS**2
        return np.flatnonzero(sustained & (np.abs(samples) > AUDIBLE))


Effect = Trimmer | Tempo | Resampler | LoudnessNormalizer | Limiter


class Mixer:
    def __init__(self, model_rate: int, options: AudioOptions) -> None:
        self.model_rate = model_rate
        self.options = options
        self.sample_rate = options.sample_rate or model_rate
        self._written = 0
        self._gap_due = False
        self._last = self._left_off = 0.0  # the latest sample, and the one on which the previous piece ended
        self._fade = np.linspace(1, 0, round(JOIN * self.sample_rate), endpoint=False, dtype=np.float32)
        self._fading = NOTHING

    @property
    def seconds(self) -> float:
        return self._written / self.sample_rate

    def pause(self, seconds: float) -> np.ndarray:
        """Silence of exactly this length, in place of the next `gap`."""
        self._gap_due = False
        self._begin_piece()
        return self._emit(np.zeros(round(seconds * self.sample_rate), np.float32))

    def gap(self, paragraph: bool) -> np.ndarray:
        """The silence between the last segment and the next."""
        return self.pause(self.options.gap(paragraph)) if self._gap_due else NOTHING

    def speech(
        self, chunks: Iterable[np.ndarray], trim: bool = True, speed: float = 1.0, gain: float = 1.0
    ) -> Iterator[np.ndarray]:
        """One segment, whose `speed` and `gain` come on top of the options. Its effects are flushed at its end."""
        options = self.options
        effects: list[Effect] = [Trimmer(self.model_rate)] if trim else []
        if (speed := options.speed_of(speed)) != 1:
            effects.append(Tempo(speed, self.model_rate))
        if self.sample_rate != self.model_rate:
            effects.append(Resampler(self.model_rate, self.sample_rate))
        if options.loudness is not None:
            effects.append(LoudnessNormalizer(options.loudness, self.sample_rate))
        for effect in effects:
            chunks = through(effect, chunks)
        if gain != 1:
            chunks = (limit_peaks(chunk * np.float32(gain)) for chunk in chunks)
        self._begin_piece()
        self._gap_due = True
        return map(self._emit, filter(len, chunks))

    def _begin_piece(self) -> None:
        self._left_off = self._last
        self._fading = self._fade if self._written else NOTHING

    def _emit(self, samples: np.ndarray) -> np.ndarray:
        """Fades each piece in from the last sample of the previous one, so that joins do not click."""
        fade, self._fading = np.split(self._fading, [len(samples)])
        if len(fade):
            head, rest = np.split(samples, [len(fade)])
            samples = np.concatenate([head + fade * (np.float32(self._left_off) - head), rest])
        if len(samples):
            self._written += len(samples)
            self._last = float(samples[-1])
        return samples


def through(effect: Effect, chunks: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
    yield from map(effect.write, chunks)
    yield effect.finish()
