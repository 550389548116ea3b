"""Two engines for Qwen3-TTS in C and C++, run as programs that are already built.

Each streams, as we do, and is timed by its own report, which leaves out the loading of its weights.
"""

from __future__ import annotations

import json
import re
from pathlib import Path
from tempfile import TemporaryDirectory

from .contenders import run_program
from .peers.qwen3 import FRAME_SECONDS
from .worker import Job, Timing


def _speaker(job: Job) -> str:
    config = Path(job.model_path, "config.json")
    speakers = json.loads(config.read_bytes()).get("talker_config", {}).get("spk_id") if config.is_file() else None
    if not speakers or job.clip:
        raise SystemExit("The C engines are timed on a Qwen3-TTS CustomVoice checkpoint, without --clip.")
    return next(iter(speakers))


def _existing(path: Path) -> str:
    if not path.is_file():
        raise SystemExit(f"{path} is not a file.")
    return str(path.absolute())


def _reported(name: str, log: str, pattern: str) -> float:
    if not (match := re.search(pattern, log)):
        raise SystemExit(f"{log[-4000:]}\n{name} printed nothing like {pattern!r}; its last output is above.")
    return float(match[1])


class Qwen3TtsC:
    """gabriele-mastrapasqua/qwen3-tts, as of 328ab9c. It reads the checkpoint's folder."""

    name = "qwen3-tts int8"

    def __init__(self, program: Path, job: Job) -> None:
        self.job = job
        self.words = [_existing(program), "--model-dir", job.model_path, "--int8", "--threads", str(job.threads)]
        self.words += ["--speaker", _speaker(job), "--seed", "0", "--stream", "--text", job.text_of(0)]

    def run(self, frames: int) -> Timing:
        with TemporaryDirectory() as folder:
            words = [*self.words, "--max-tokens", str(frames), "--output", str(Path(folder, "speech.wav"))]
            log, peak = run_program(self.name, words, self.job)
        audio_seconds = _reported(self.name, log, r"Generated (\d+) frames") * FRAME_SECONDS
        rtf = _reported(self.name, log, r"\(RTF ([\d.]+)\)")  # it has more digits than the seconds
        return Timing(rtf * audio_seconds, _reported(self.name, log, r"TTFA: (\d+) ms") / 1000, audio_seconds, peak)


class QwenTtsCpp:
    """ServeurpersoCom/qwentts.cpp, as of a8a7716. What it reports as first audio is the first frame's codes."""

    name = "qwentts.cpp"

    def __init__(self, program: Path, talker: Path, codec: Path, job: Job) -> None:
        self.job = job
        self.words = [_existing(program), "--model", _existing(talker), "--codec", _existing(codec)]
        self.words += ["--speaker", _speaker(job), "--seed", "0", "-o", "-"]

    def run(self, frames: int) -> Timing:
        log, peak = run_program(self.name, [*self.words, "--max-new", str(frames)], self.job, self.job.text_of(0))
        # It has no option for this, and takes half of the logical cores.
        if (threads := _reported(self.name, log, r"CPU threads: (\d+)")) != self.job.threads:
            raise SystemExit(f"{self.name} is built to use {threads:.0f} threads here, so pass that as --threads.")
        seconds = _reported(self.name, log, r"Total ([\d.]+) ms") / 1000
        first_audio = _reported(self.name, log, r"TTFA ([\d.]+) ms") / 1000
        audio_seconds = _reported(self.name, log, r"Total [\d.]+ ms \((\d+) frames") * FRAME_SECONDS
        return Timing(seconds, first_audio, audio_seconds, peak)
