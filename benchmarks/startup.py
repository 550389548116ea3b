"""What the weight cache gives on the CPU: a later load against `import torch`, and a second replica against the first.

python -m benchmarks.startup FOLDER
"""

import argparse
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from statistics import median
from tempfile import TemporaryDirectory

import psutil

IMPORT_TORCH = "import torch; print(flush=True)"
REPLICA = """
import sys
from xinference_tts_plugin import load

model = load(sys.argv[1], "cpu")
print(flush=True)
for _ in sys.stdin:
    model.stream("The morning train was late again.", seed=0, max_new_tokens=25).collect()
    print(flush=True)
"""


class Child:
    """A fresh Python process, which prints a line whenever it is ready."""

    def __init__(self, process: subprocess.Popen[bytes]) -> None:
        self.process = process
        self.start_seconds = self._wait()

    def speak(self) -> float:
        self.process.stdin.write(b"\n")
        return self._wait()

    def private_gigabytes(self) -> float:
        return psutil.Process(self.process.pid).memory_full_info().uss / 1e9

    def _wait(self) -> float:
        start = time.perf_counter()
        if not self.process.stdout.readline():
            raise SystemExit("A child process failed; its output is above.")
        return time.perf_counter() - start


@contextmanager
def child(*code: str) -> Iterator[Child]:
    command = [sys.executable, "-c", *code]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as process:
        yield Child(process)


def report(folder: str, rounds: int) -> None:
    with child(REPLICA, folder) as replica:
        print(f"first load: {replica.start_seconds:.2f} s, then a request: {replica.speak():.2f} s")

    imports, loads, requests = [], [], []
    for _ in range(rounds):
        with child(IMPORT_TORCH) as baseline:
            imports.append(baseline.start_seconds)
        with child(REPLICA, folder) as replica:
            loads.append(replica.start_seconds)
            requests.append(replica.speak())
    print(f"later load: {median(loads):.2f} s, then a request: {median(requests):.2f} s")
    print(f"import torch: {median(imports):.2f} s; later load / import torch: {median(loads) / median(imports):.2f}x")

    with child(REPLICA, folder) as first:
        first.speak()
        alone = first.private_gigabytes()
        with child(REPLICA, folder) as second:
            second.speak()
            added = second.private_gigabytes()
    print(f"private memory: first replica alone {alone:.2f} GB, second {added:.2f} GB; ratio {added / alone:.2f}x")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.startup", description=__doc__)
    parser.add_argument("folder", help="a checkpoint's folder")
    parser.add_argument("--rounds", type=int, default=5, help="later loads; medians are shown (default 5)")
    args = parser.parse_args()
    # The temporary folder may be in memory, where a real cache is not.
    with TemporaryDirectory(prefix=".weights-", dir=".") as cache:
        os.environ["XINFERENCE_TTS_CACHE_DIR"] = cache
        report(args.folder, args.rounds)


if __name__ == "__main__":
    main()
