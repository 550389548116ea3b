"""This checkout beside an earlier one on the CPU, through the public interface: a stream, a whole file, eight streams.

git worktree add ../earlier REVISION
python -m benchmarks.versions ../earlier FOLDER

Each has a process of its own, and they take turns.
"""

import argparse
import multiprocessing
import sys
import time
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from statistics import median
from typing import Any

TEXT = "The morning train was late again, so we walked along the river and watched the boats come in."
STREAMS = 8
_model: Any = None  # a worker's


def _load(checkout: Path, folder: Path) -> None:
    global _model
    sys.path.insert(0, str(checkout))
    for name in [name for name in sys.modules if name.startswith("xinference_tts_plugin")]:
        del sys.modules[name]  # the start-up hook has imported the installed one
    import xinference_tts_plugin

    if not Path(xinference_tts_plugin.__file__).is_relative_to(checkout):
        raise SystemExit(f"{checkout} is not a checkout of this project.")
    _model = xinference_tts_plugin.load(folder, "cpu")


def _measure(turn: int, text: str, frames: int, many: bool) -> dict[str, float]:
    def request(number: int) -> dict[str, Any]:
        """With a start of its own, or its whole prompt would be found in the cache."""
        start = f"{chr(ord('A') + turn % 26)} {chr(ord('A') + number)}"
        return {"text": f"{start} {text}", "voice": "default", "seed": 0, "max_new_tokens": frames}

    stream, whole = _model.stream(**request(0)).collect().timings, _model.synthesize(**request(1)).timings
    figures = {
        "Stream, RTF": stream.real_time_factor,
        "First audio, s": stream.first_audio,
        "Underruns": stream.underruns,
        "Whole, RTF": whole.real_time_factor,
        "Stream / whole": stream.real_time_factor / whole.real_time_factor,
    }
    if many:
        start = time.perf_counter()
        with ThreadPoolExecutor(STREAMS) as pool:
            audio = sum(pool.map(lambda n: _model.stream(**request(2 + n)).collect().timings.audio, range(STREAMS)))
        figures[f"{STREAMS} streams, RTF of all"] = (time.perf_counter() - start) / audio
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.versions", description=__doc__)
    parser.add_argument("earlier", type=Path, help="the other checkout")
    parser.add_argument("folder", type=Path, help="a checkpoint's folder")
    parser.add_argument("--text", default=TEXT)
    parser.add_argument("--frames", type=int, default=50, help="the most frames of a request (default 50)")
    parser.add_argument("--rounds", type=int, default=3, help="medians are shown (default 3)")
    parser.add_argument("--many", action="store_true", help=f"also time {STREAMS} streams at once")
    args = parser.parse_args()

    figures: dict[str, list[list[float]]] = defaultdict(lambda: [[], []])
    with ExitStack() as stack:
        workers = []
        for checkout in (args.earlier.resolve(), Path(__file__).resolve().parents[1]):
            workers.append(stack.enter_context(ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))))
            workers[-1].submit(_load, checkout, args.folder).result()
        for turn in range(args.rounds):
            for side, worker in enumerate(workers):
                for name, value in worker.submit(_measure, turn, args.text, args.frames, args.many).result().items():
                    figures[name][side].append(value)

    print(f"| {args.folder.name} | Earlier | Now | Earlier / now |\n|---|---|---|---|")
    for name, sides in figures.items():
        earlier, now = map(median, sides)
        print(f"| {name} | {earlier:.2f} | {now:.2f} | {f'{earlier / now:.2f}x' if now else ''} |")


if __name__ == "__main__":
    main()
