"""The two kinds of thing that can be timed: a loaded model in a worker, and a command that starts afresh."""

from __future__ import annotations

import json
import os
import shlex
import subprocess
import time
import wave
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from typing import IO, Protocol

import psutil

from xinference_tts_plugin.diagnostics.memory import peak_bytes

from .peers import ROOT
from .worker import Job, Timing

THREAD_VARIABLES = ("XINFERENCE_TTS_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS")
WARM_UP_FRAMES = 4


class Contender(Protocol):
    name: str

    def run(self, frames: int) -> Timing: ...


def _environment(job: Job) -> dict[str, str]:
    return os.environ | dict.fromkeys(THREAD_VARIABLES, str(job.threads))


def _failure(name: str, log: IO[bytes]) -> SystemExit:
    log.seek(0)
    return SystemExit(f"{log.read().decode(errors='replace')[-4000:]}\n{name} failed; its last output is above.")


def run_program(name: str, words: list[str], job: Job, text: str = "") -> tuple[str, int]:
    """Run it to its end with `text` as its input. Returns its standard error, and its peak memory."""
    with TemporaryFile() as source, TemporaryFile() as log:
        source.write(text.encode())
        source.seek(0)
        process = subprocess.Popen(words, stdin=source, stdout=subprocess.DEVNULL, stderr=log, env=_environment(job))
        _, process.returncode, usage = os.wait4(process.pid, 0)
        if process.returncode:
            raise _failure(name, log)
        log.seek(0)
        return log.read().decode(errors="replace"), peak_bytes(usage)


class Worker:
    def __init__(self, name: str, python: Path, module: str, variant: str, job: Job) -> None:
        self.name = name
        self.log = TemporaryFile()  # noqa: SIM115 (closed with the worker)
        self.process = subprocess.Popen(
            [python, "-m", "benchmarks.worker", module, variant, json.dumps(job)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self.log,
            bufsize=0,
            cwd=ROOT,
            env=_environment(job),
        )

    def warm_up(self) -> int:
        """Returns the resident memory, read after speaking since mapped weights count only once they are used."""
        self.run(WARM_UP_FRAMES)
        return psutil.Process(self.process.pid).memory_info().rss

    def run(self, frames: int) -> Timing:
        assert self.process.stdin and self.process.stdout
        try:
            self.process.stdin.write(b"%d\n" % frames)
            return Timing(*json.loads(self.process.stdout.readline()))
        except (BrokenPipeError, json.JSONDecodeError):
            raise _failure(self.name, self.log) from None

    def close(self) -> None:
        self.process.kill()
        self.process.communicate()
        self.log.close()


class Command:
    """Its time includes its start and its loading, and its audio counts as there when it exits."""

    def __init__(self, template: str, job: Job) -> None:
        self.words, self.job = shlex.split(template), job
        if "{output}" not in template:
            raise SystemExit("--peer-command needs {output} where the command takes the WAV file to write.")
        self.name = f"{Path(self.words[0]).name} (with loading)"

    def run(self, frames: int) -> Timing:
        with TemporaryDirectory() as folder:
            output = Path(folder, "speech.wav")
            words = [word.format(output=output, frames=frames, **self.job._asdict()) for word in self.words]
            start = time.perf_counter()
            log, peak = run_program(self.name, words, self.job)
            seconds = time.perf_counter() - start
            if not output.is_file():
                raise SystemExit(f"{log[-4000:]}\n{self.name} wrote no audio; its last output is above.")
            with wave.open(str(output)) as audio:
                return Timing(seconds, seconds, audio.getnframes() / audio.getframerate(), peak)
