"""`xinference-tts bench`"""

from __future__ import annotations

import json
import math
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer

from ..errors import InvalidRequest, SynthesisFailed
from ..utils.files import check_writable, write_file
from ..utils.labels import one_line
from .arguments import open_synthesizer
from .options import ApiKey, Endpoint, VoiceName, with_load_options

if TYPE_CHECKING:
    from ..diagnostics.summary import LoadLevel

N = TypeVar("N", int, float)

TEXT = "said that the morning train would leave a little later than usual."  # one segment, after two names
STREAMS = "1,2,4,8"
MAX_LOAD = 1000  # streams, or requests a second: each open request takes a thread


@with_load_options
def bench(
    model: Annotated[str, typer.Argument(help="A name from `xinference-tts models`, a folder, or a server's uid.")],
    streams: Annotated[str | None, typer.Option(help=f"Numbers of streams. Without --rate: {STREAMS}.")] = None,
    rounds: Annotated[int, typer.Option(min=1, help="Requests that each stream sends, one after another.")] = 4,
    rate: Annotated[str | None, typer.Option(help="Requests a second that arrive at random, such as 10,20.")] = None,
    seconds: Annotated[float, typer.Option(help="How long each rate lasts.")] = 20,
    text: Annotated[str, typer.Option(help="What each request says, after two names that differ.")] = TEXT,
    voice: VoiceName = None,
    frames: Annotated[int | None, typer.Option(min=1, help="End each segment after this many frames.")] = None,
    seed: Annotated[int, typer.Option(min=0, help="Of the arrivals and of the speech.")] = 0,
    output: Annotated[Path, typer.Option("--output", "-o", help="The plot goes beside it.")] = Path("bench.json"),
    endpoint: Endpoint = None,
    api_key: ApiKey = None,
    max_batch: Annotated[int | None, typer.Option(min=1, help="Segments that advance in one step.")] = None,
    **settings: Any,
) -> None:
    """Measure first audio, throughput and the time per stage under rising load."""
    from ..diagnostics.hardware import describe_hardware, peak_memory
    from ..diagnostics.load_generator import LoadGenerator
    from ..diagnostics.summary import summarise

    # Check the input first, since loading the model is slow.
    rates = [] if rate is None else _numbers("--rate", rate, float)
    if streams is None and not rates:
        streams = STREAMS
    counts = [] if streams is None else _numbers("--streams", streams, int)
    if not 0 < seconds < math.inf:
        raise InvalidRequest(f"Invalid --seconds {seconds:g}: it must be more than 0.")
    if output.suffix != ".json":
        raise InvalidRequest(f"Cannot write {output}. Name a .json file.")
    check_writable(output)

    levels = []
    with open_synthesizer(model, endpoint, api_key, max_batch=max_batch, **settings) as synthesizer:
        local_device = None if endpoint else synthesizer.info["device"]
        generator = LoadGenerator(synthesizer, text, {"voice": voice, "max_new_tokens": frames}, seed)
        generator.warm_up()
        for count in counts:
            typer.echo(f"Streams: {count}", err=True)
            levels.append(summarise(*generator.streams(count, rounds), peak_memory(local_device), streams=count))
        for pace in rates:
            typer.echo(f"Requests a second: {pace:g}", err=True)
            levels.append(summarise(*generator.rate(pace, seconds), peak_memory(local_device), rate=pace))
        about = {"model": synthesizer.info, **describe_hardware(local_device)}

    run = {"streams": counts, "rounds": rounds, "rates": rates, "seconds": seconds, "text": text, "voice": voice}
    run |= {"frames": frames, "seed": seed, "max_batch": max_batch}
    _report(about | {"settings": run}, levels, output)
    if errors := [error for level in levels for error in level.errors]:
        raise SynthesisFailed(f"{len(errors)} of the requests failed. The first: {errors[0]}")


def _report(about: dict[str, Any], levels: list[LoadLevel], output: Path) -> None:
    from rich.console import Console

    from ..diagnostics.plot import draw
    from ..diagnostics.summary import table

    figures = json.dumps(about | {"levels": [asdict(level) for level in levels]}, indent=2)
    write_file(output, f"{figures}\n".encode())
    hardware = about["hardware"]
    where = "a server"
    if hardware is not None:
        where = hardware["gpu"] or f"{hardware['cpu']} x{hardware['logical_cores']}"
    title = one_line("{name} ({dtype}, {quantization}, {backend})".format(**about["model"]) + f" on {where}")
    typer.echo(title)
    Console(width=40 + 16 * len(levels)).print(table(levels))  # never so narrow that a figure is cut
    if hardware is None:
        typer.echo("The server's hardware and peak memory are not known.")
    draw(levels, title, output.with_suffix(".png"))
    typer.echo(one_line(f"Wrote {output} and {output.with_suffix('.png')}."))


def _numbers(option: str, listed: str, kind: Callable[[str], N]) -> list[N]:
    try:
        numbers = [kind(part) for part in listed.split(",")]
    except ValueError:
        numbers = []
    if not numbers or not all(0 < number <= MAX_LOAD for number in numbers):
        raise InvalidRequest(f"Invalid {option} {listed!r}. Give numbers above 0 and up to {MAX_LOAD}, such as 2,4.")
    return numbers
