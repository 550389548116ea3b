"""Time this package beside upstream and other engines on the CPU: one stream, the same checkpoint and the same threads.

Each contender has a process of its own. They take turns, so that a busy machine slows them alike.
"""

from __future__ import annotations

import argparse
import sys
from contextlib import ExitStack, closing
from pathlib import Path
from statistics import median

import psutil
from rich import box
from rich.console import Console
from rich.table import Table

from . import peers
from .contenders import WARM_UP_FRAMES, Command, Contender, Worker
from .engines import Qwen3TtsC, QwenTtsCpp
from .peers import spark_optimum
from .worker import Job, Timing

TEXT = "The morning train was late again, so we walked along the river and watched the boats come in."


def positive(text: str) -> int:
    if (number := int(text)) < 1:
        raise argparse.ArgumentTypeError("it must be 1 or more")
    return number


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.compare", description=__doc__)
    add = parser.add_argument
    add("--model-path", type=Path, required=True, help="a checkpoint's folder")
    add("--peer-python", type=Path, help="a Python that has upstream; by default one is set up in .venv-peers")
    add(
        "--peer-command",
        action="append",
        default=[],
        help="also time this command, which writes a PCM WAV file to {output} and may use "
        "{model_path}, {text}, {frames}, {threads}, {clip} and {transcript}",
    )
    add("--qwen3-tts-c", type=Path, metavar="PROGRAM", help="also time this build of gabriele-mastrapasqua/qwen3-tts")
    add(
        "--qwentts-cpp",
        type=Path,
        nargs=3,
        metavar=("PROGRAM", "TALKER", "CODEC"),
        help="also time this build of ServeurpersoCom/qwentts.cpp, on these two GGUF files",
    )
    add("--optimum-intel", action="store_true", help="also time its export of Spark-TTS's language model")
    add("--no-upstream", action="store_true", help="leave upstream out")
    add("--frames", type=positive, default=50, help="the most frames of a request (default 50)")
    add("--threads", type=positive, default=psutil.cpu_count(logical=False) or 1, help="by default, one per core")
    add("--rounds", type=positive, default=3, help="requests per contender; medians are shown (default 3)")
    add("--quantization", action="append", help="ours; repeat it to compare several (default auto)")
    add("--backend", action="append", help="ours; repeat it to compare several (default auto)")
    add("--peer-dtype", action="append", help="upstream's; by default each that it supports")
    add("--text", default=TEXT)
    add("--clip", type=Path, help="a recording to clone, for models that need one")
    add("--transcript", help="the words of the clip")
    return parser.parse_args()


def table(timings: dict[str, list[Timing]], resident: dict[str, int], baselines: list[str], frame: float) -> Table:
    rtf = {name: median(run.seconds / run.audio_seconds for run in runs) for name, runs in timings.items()}
    columns = ["", "audio", "RTF", "first audio", "in frames", "resident", "peak"]
    result = Table(*columns, *(f"speed / {name}" for name in baselines), box=box.MARKDOWN)
    for name, runs in timings.items():
        first = median(run.first_audio for run in runs)
        result.add_row(
            name,
            f"{median(run.audio_seconds for run in runs):.2f} s",
            f"{rtf[name]:.3f}",
            f"{first * 1000:.0f} ms",
            f"{first / (rtf[name] * frame):.1f}",
            f"{resident[name] / 1e9:.2f} GB" if name in resident else "",
            f"{max(run.peak_bytes for run in runs) / 1e9:.2f} GB",
            *(f"{rtf[baseline] / rtf[name]:.2f}x" for baseline in baselines),
        )
    return result


def main() -> None:
    args = arguments()
    peer = peers.find(args.model_path)
    clip = args.clip and str(args.clip.absolute())
    job = Job(str(args.model_path.absolute()), args.text, args.threads, clip, args.transcript)
    commands = [Command(template, job) for template in args.peer_command]
    engines: list[Contender] = []
    if args.qwen3_tts_c:
        engines.append(Qwen3TtsC(args.qwen3_tts_c, job))
    if args.qwentts_cpp:
        engines.append(QwenTtsCpp(*args.qwentts_cpp, job))
    upstream = {}
    if not args.no_upstream:
        python = args.peer_python.absolute() if args.peer_python else peers.environment(peer)
        upstream = {f"upstream {dtype}": (python, peer.__name__, dtype) for dtype in args.peer_dtype or peer.DTYPES}
    if args.optimum_intel:
        python, module = peers.environment(spark_optimum), spark_optimum.__name__
        upstream |= {f"optimum-intel {dtype}": (python, module, dtype) for dtype in spark_optimum.DTYPES}
    backends = [f" on {backend}" for backend in args.backend or ()] or [""]
    kinds = [kind + backend for kind in args.quantization or ["auto"] for backend in backends]
    ours = {f"ours {kind}": (Path(sys.executable), "benchmarks.ours", kind) for kind in kinds}

    contenders: dict[str, Contender] = {}
    resident: dict[str, int] = {}
    with ExitStack() as stack:
        for name, (executable, module, variant) in (ours | upstream).items():
            print(f"Loading {name}", file=sys.stderr)
            contenders[name] = worker = stack.enter_context(closing(Worker(name, executable, module, variant, job)))
            resident[name] = worker.warm_up()
        for engine in engines:
            print(f"Loading {engine.name}", file=sys.stderr)
            engine.run(WARM_UP_FRAMES)  # so that its files are in memory
            contenders[engine.name] = engine
        contenders |= {f"{i}: {command.name}": command for i, command in enumerate(commands, start=1)}
        timings: dict[str, list[Timing]] = {name: [] for name in contenders}
        for turn in range(args.rounds):
            print(f"Round {turn + 1} of {args.rounds}", file=sys.stderr)
            for name, contender in contenders.items():
                timings[name].append(contender.run(args.frames))

    print(f"{args.model_path.name}, threads: {args.threads}, rounds: {args.rounds}")
    baselines = [*upstream, *(engine.name for engine in engines)]
    Console(width=200).print(table(timings, resident, baselines, peer.FRAME_SECONDS))
    print("RTF is seconds of work per second of audio. 'In frames' is first audio over the mean time of a frame.")
    if len({round(run.audio_seconds / peer.FRAME_SECONDS) for runs in timings.values() for run in runs}) > 1:
        print("The requests did not all give as many frames. To compare like with like, lower --frames.")


if __name__ == "__main__":
    main()
