"""The requests that upstream's code was recorded on. All are greedy, and all go to a tiny checkpoint."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from tests.support.signals import voiced, wav_bytes

TEXT, TRANSCRIPT = "The ferry leaves at nine.", "Over the water."
DIALOGUE = f"<|speaker:0|>{TEXT} <|speaker:1|>{TRANSCRIPT}"
MIN_SNR_DB = 50


@dataclass(frozen=True)
class Case:
    kind: str
    name: str
    max_frames: int
    options: dict = field(default_factory=dict)  # of `synthesize`
    text: str = TEXT
    clip: tuple[float, int] | None = None  # the seconds and the sample rate of a recording to clone
    codes_only: bool = False

    def __str__(self):
        return f"{self.kind}/{self.name}"

    @property
    def path(self):
        return Path(__file__).with_name("recordings") / f"{self}.npz"

    def wav(self):
        """The clip. Without some noise, most mel bands would hold nothing but rounding errors."""
        samples = voiced(*self.clip)
        return wav_bytes(samples + 0.01 * np.random.RandomState(0).standard_normal(len(samples)), self.clip[1])

    def request(self):
        fixed = {"text": self.text, "temperature": 0, "max_new_tokens": self.max_frames, "normalize": False}
        return fixed | self.options | ({"prompt_speech": self.wav()} if self.clip else {})


TRANSCRIBED = {"prompt_text": TRANSCRIPT}
CASES = [
    # Longer than the codec's attention window.
    Case("qwen3-customvoice", "preset", 14, {"voice": "ryan", "language": "english"}),
    Case("qwen3-customvoice", "dialect-instruct", 5, {"voice": "eric", "instruct": "Speak softly."}, "你好，世界。"),
    Case("qwen3-customvoice", "penalty", 12, {"voice": "vivian", "repetition_penalty": 1.8}),
    Case("qwen3-ending", "ending", 16, {"voice": "vivian"}),
    Case("qwen3-voicedesign", "design", 6, {"instruct": "A low, calm voice.", "language": "german"}),
    Case("qwen3-voicedesign", "streaming-text", 6, {"instruct": "Bright.", "non_streaming_mode": False}, "Go."),
    Case("qwen3-base", "clone", 6, clip=(1.3, 24000)),
    Case("qwen3-base", "transcript", 6, TRANSCRIBED, clip=(1.3, 24000)),
    Case("qwen3-base", "transcript-shorter-than-clip", 6, {"prompt_text": "Oh."}, "Go.", clip=(1.5, 16000)),
    Case("qwen3-base", "transcript-whole-text", 6, TRANSCRIBED | {"non_streaming_mode": True}, clip=(0.9, 24000)),
    # Longer than the penalty's window.
    Case("fish-1.4", "penalty", 20, {"repetition_penalty": 1.5}),
    Case("fish-1.4", "clone", 4, text="“Well”: it’s (so) late…", clip=(1.0, 44100)),
    Case("fish-1.4", "transcript", 5, TRANSCRIBED, clip=(1.3, 44100)),
    Case("fish-1.4-ending", "ending", 12),
    Case("fish-1.5", "penalty", 20, {"repetition_penalty": 1.5}),
    Case("fish-1.5", "clone", 4, text="“Well”,, it’s (so) late…", clip=(1.0, 44100)),
    Case("fish-1.5", "transcript", 5, TRANSCRIBED, clip=(1.3, 44100)),
    Case("fish-1.5-ending", "ending", 12, text="The last stop."),
    # Longer than the penalty's window and the codec's.
    Case("fishaudio-s1", "penalty", 24, {"repetition_penalty": 1.9}),
    Case("fishaudio-s1", "clone", 4, text=" (angry) “Well”,, it’s late… 😀", clip=(1.0, 44100)),
    Case("fishaudio-s1", "transcript", 5, TRANSCRIBED, clip=(1.3, 44100)),
    Case("fishaudio-s1-ending", "ending", 12),
    Case("fishaudio-s2", "directions", 12, text="[whisper] The ferry [pause] leaves."),
    Case("fishaudio-s2", "clone", 4, clip=(1.0, 44100)),
    Case("fishaudio-s2", "transcript", 5, TRANSCRIBED, clip=(1.3, 44100)),
    Case("fishaudio-s2", "dialogue", 4, {"prompt_text": DIALOGUE}, DIALOGUE, clip=(1.0, 44100)),
    # Codes only, of two segments. The second has the first as its history.
    Case("fishaudio-s2", "history", 4, {"chunk_length": 40}, DIALOGUE, codes_only=True),
    Case("fishaudio-s2-ending", "ending", 12),
    # Longer than the codec's reach.
    Case("spark-0.5b", "created", 50, {"gender": "male", "pitch": "low", "pace": "very_high"}),
    # The speaker encoder hears 2 s, so one clip is repeated and the other cut.
    Case("spark-0.5b", "clone", 16, clip=(0.9, 24000)),
    Case("spark-0.5b", "transcript", 16, TRANSCRIBED, clip=(2.3, 16000)),
    Case("spark-ending", "ending", 60, {"gender": "female", "pitch": "high", "pace": "moderate"}),
    # Codes only: see README.md.
    Case("cosyvoice3-0.5b", "clone", 12, clip=(1.0, 16000), codes_only=True),
    Case(
        "cosyvoice3-0.5b",
        "instruct",
        12,
        TRANSCRIBED | {"instruct": "Speak softly."},
        clip=(1.0, 16000),
        codes_only=True,
    ),
    Case("cosyvoice3-0.5b", "transcript", 12, TRANSCRIBED, clip=(1.0, 16000), codes_only=True),
]
