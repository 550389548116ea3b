"""What the server adds to the engine's time to first audio, for streamed PCM over a kept connection.

python -m benchmarks.server_overhead --model Piper --model-path FOLDER
"""

from __future__ import annotations

import argparse
import itertools
import statistics
import tempfile
import time
from collections.abc import Callable, Iterable
from pathlib import Path

import httpx

from xinference_tts_plugin import load
from xinference_tts_plugin.serving.launcher import LocalServer

TARGET_MS = 50
WARM_UP = 2  # rounds that are not counted
REST = 0.2  # seconds for one side's threads to stop spinning before the other side is timed
OPENINGS = (
    "Today", "Later", "Sometimes", "Yesterday", "Now", "Perhaps", "Meanwhile", "Again", "Often", "Still", "Soon",
    "Tonight", "Luckily", "Finally", "Usually", "Here", "Then", "Somehow", "Once", "Slowly", "Quietly", "Afterwards",
)  # fmt: skip


def first_chunk_ms(start: float, chunks: Iterable[object]) -> float:
    """Reads to the end, so that no work is left over for the next measurement."""
    arrivals = [time.perf_counter() for _ in chunks]
    return 1000 * (arrivals[0] - start)


def interleaved(sides: dict[str, Callable[[str], float]], rounds: int) -> dict[str, list[float]]:
    """Both sides say the same text in a round, and take turns to go first.

    Each round's text starts differently, since an engine keeps the prefixes of its latest prompts.
    """
    times: dict[str, list[float]] = {side: [] for side in sides}
    for turn, opening in zip(range(WARM_UP + rounds), itertools.cycle(OPENINGS)):
        for side in sorted(sides, reverse=turn % 2 == 1):
            time.sleep(REST)
            times[side].append(sides[side](f"{opening} the old ferry crosses the river."))
    return {side: values[WARM_UP:] for side, values in times.items()}


def report(times: dict[str, list[float]]) -> None:
    for side, values in times.items():
        print(f"{side:<12}{statistics.median(values):8.1f} ms median, {min(values):.1f} to {max(values):.1f}")
    added = statistics.median(times["server"]) - statistics.median(times["in-process"])
    print(f"{'added':<12}{added:8.1f} ms, {'within' if added <= TARGET_MS else 'over'} the target of {TARGET_MS} ms")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", required=True, help="the checkpoint's name in the catalog")
    parser.add_argument("--model-path", required=True, type=Path)
    parser.add_argument("--quantization", default="auto")
    parser.add_argument("--rounds", type=int, default=20)
    parser.add_argument("--frames", type=int, help="end each segment here, for a model that is slow or never ends")
    asked = parser.parse_args()
    if asked.rounds < 1:
        parser.error("--rounds must be 1 or more")
    options = {"voice": "default", "seed": 0} | ({"max_new_tokens": asked.frames} if asked.frames else {})

    with (
        tempfile.TemporaryDirectory() as home,
        LocalServer(env={"XINFERENCE_HOME": home}, log=Path(home, "server.log")) as server,
        load(asked.model_path, quantization=asked.quantization) as model,
        httpx.Client(base_url=server.endpoint, timeout=600, trust_env=False) as client,
    ):
        uid = "measured"
        quantization = "none" if asked.quantization == "auto" else asked.quantization  # the server's word for it
        server.launch(asked.model, model_uid=uid, model_path=asked.model_path, quantization=quantization)

        def in_process(text: str) -> float:
            start = time.perf_counter()
            return first_chunk_ms(start, model.stream(text, **options))

        def served(text: str) -> float:
            body = {"model": uid, "input": text, "response_format": "pcm", "stream": True, **options}
            start = time.perf_counter()
            with client.stream("POST", "/v1/audio/speech", json=body) as response:
                if response.is_error:
                    raise SystemExit(f"The server answered {response.status_code}: {response.read().decode()}")
                return first_chunk_ms(start, response.iter_raw())

        print(f"{asked.model}, {model.info.device}, {model.info.quantization}: first audio in {asked.rounds} rounds")
        report(interleaved({"in-process": in_process, "server": served}, asked.rounds))


if __name__ == "__main__":
    main()
