"""A training's time for a step and its peak memory, on some recordings and on ten times as many.

python -m benchmarks.training FOLDER --recordings 16 --steps 3
"""

from __future__ import annotations

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from xinference_tts_plugin.audio import decode_clip, save
from xinference_tts_plugin.diagnostics.hardware import describe_hardware
from xinference_tts_plugin.diagnostics.memory import peak_bytes
from xinference_tts_plugin.training.run_folder import RunFolder
from xinference_tts_plugin.voices.builtin import built_in_voice

FLAT = 1.05  # the most that the peak may grow


def write_data(folder: Path, count: int) -> float:
    """One clip with a different hiss each time, so that no codes are shared. Gives its length in seconds."""
    voice = built_in_voice("clara")
    samples, rate = decode_clip(voice.recording)
    folder.mkdir()
    for number in range(count):
        hiss = np.random.default_rng(number).normal(0, 0.003, len(samples)).astype(np.float32)
        save(folder / f"{number}.wav", samples + hiss, rate)
        (folder / f"{number}.lab").write_text(voice.transcript or "", encoding="utf-8")
    return len(samples) / rate


def measure(arguments: argparse.Namespace, count: int) -> int:
    """The whole command, in a process of its own and with an empty cache: encoding, steps, checkpoint and sample."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        seconds = write_data(folder / "data", count)
        command = [sys.executable, "-m", "xinference_tts_plugin.cli", "finetune", str(folder / "data"), "--voice=clara"]
        command += [f"--model={arguments.model}", f"--output={folder / 'out'}", "--validation=0", "--sample-text=Hi."]
        command += [
            f"--{name.replace('_', '-')}={getattr(arguments, name)}" for name in ("method", "steps", "batch_size")
        ]
        environment = os.environ | {"XINFERENCE_TTS_CACHE_DIR": str(folder / "cache")}
        child = subprocess.Popen(command, env=environment, stdout=sys.stderr)
        _, status, usage = os.wait4(child.pid, 0)
        if status:
            sys.exit("The training failed.")
        step = statistics.median(record.seconds for record in RunFolder(folder / "out").records())
    print(
        f"{count} recordings of {seconds:.1f} s, {count * seconds / 60:.0f} min: "
        f"{step:.2f} s for a step of {arguments.batch_size}, peak {peak_bytes(usage) / 1e9:.2f} GB",
        flush=True,
    )
    return peak_bytes(usage)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a name of the catalog, or a folder")
    parser.add_argument("--recordings", type=int, default=16)
    parser.add_argument("--method", default="lora")
    parser.add_argument("--steps", type=int, default=3)
    parser.add_argument("--batch-size", type=int, default=8)
    arguments = parser.parse_args()
    print(describe_hardware(None)["client_hardware"]["cpu"], flush=True)
    some, many = (measure(arguments, times * arguments.recordings) for times in (1, 10))
    print(f"Ten times the data takes {many / some:.2f} times the memory.")
    if many > FLAT * some:
        sys.exit(f"Failed: the limit is {FLAT}.")


if __name__ == "__main__":
    main()
