"""What the soak and the cluster drill share: tiny models on a real server, and a list of checks."""

from __future__ import annotations

import shutil
import signal
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psutil

from xinference_tts_plugin.serving.launcher import Processes

NAMES = {
    "qwen3-base": "Qwen3-TTS-12Hz-0.6B-Base",
    "fish-1.5": "FishSpeech-1.5",
    "spark-0.5b": "Spark-TTS-0.5B",
    "cosyvoice3-0.5b": "Fun-CosyVoice3-0.5B",
}


class Drill:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.failed = 0

    def check(self, passed: object, what: str) -> None:
        self.failed += not passed
        print(f"{'ok    ' if passed else 'FAILED'} {what}", flush=True)

    def machine(self, name: str) -> tuple[dict[str, str], Path]:
        """The environment and the log of a machine that shares no files with the others."""
        home = self.folder / name
        env = {"XINFERENCE_HOME": str(home), "XINFERENCE_TTS_HOME": str(home / "tts"), "HF_HUB_OFFLINE": "1"}
        env["XINFERENCE_TTS_CACHE_DIR"] = str(home / "weights")
        return env | {"XINFERENCE_MODEL_SRC": "huggingface"}, self.folder / f"{name}.log"


@contextmanager
def drill(minutes: int) -> Iterator[Drill]:
    """Exits with 1 if a check fails, or after so many minutes. The logs are kept then."""
    signal.signal(signal.SIGALRM, lambda *_: sys.exit(f"Not finished after {minutes} minutes."))
    signal.alarm(60 * minutes)
    run = Drill(Path(tempfile.mkdtemp(prefix="tts-drill-")))
    print(f"The logs are in {run.folder}", flush=True)
    yield run
    if run.failed:
        sys.exit(f"{run.failed} checks failed.")
    shutil.rmtree(run.folder)


def model_processes(processes: Processes) -> list[psutil.Process]:
    """Those that Xinference has named after the model that they hold."""
    living = (process for process in processes.all() if process.status() != psutil.STATUS_ZOMBIE)
    return [process for process in living if " ".join(process.cmdline()).startswith("Model: ")]
