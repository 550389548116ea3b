"""One level of load summed up, and the table of all levels."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean, median

import numpy as np
from rich.table import Table

from .load_generator import RequestResult


@dataclass(frozen=True)
class LoadLevel:
    """Times are seconds. They are those of the requests that were served, and None if none was."""

    streams: int | None
    rate: float | None
    requests: int
    refused: int
    errors: list[str]
    seconds: float
    first_audio_median: float | None
    first_audio_p95: float | None
    real_time_factor: float | None  # the median request's
    throughput: float  # seconds of audio in each second
    underruns: int
    requests_with_underruns: int
    stages: dict[str, float]  # the mean for a request
    peak_memory: Mapping[str, int]  # bytes

    @property
    def label(self) -> str:
        return f"{self.rate:g}/s" if self.streams is None else f"{self.streams} stream{'s' * (self.streams > 1)}"


def summarise(
    results: Sequence[RequestResult],
    seconds: float,
    peak_memory: Mapping[str, int],
    *,
    streams: int | None = None,
    rate: float | None = None,
) -> LoadLevel:
    served = [result for result in results if not result.refused and result.error is None]
    waits = [result.first_audio for result in served if result.first_audio is not None]
    factors = [result.total / result.audio for result in served if result.audio]
    stages = dict.fromkeys(stage for result in served for stage in result.stages)
    return LoadLevel(
        streams=streams,
        rate=rate,
        requests=len(results),
        refused=sum(result.refused for result in results),
        errors=[result.error for result in results if result.error is not None],
        seconds=seconds,
        first_audio_median=median(waits) if waits else None,
        first_audio_p95=float(np.percentile(waits, 95)) if waits else None,
        real_time_factor=median(factors) if factors else None,
        throughput=sum(result.audio for result in served) / seconds,
        underruns=sum(result.underruns for result in served),
        requests_with_underruns=sum(result.underruns > 0 for result in served),
        stages={stage: fmean(result.stages.get(stage, 0.0) for result in served) for stage in stages},
        peak_memory=peak_memory,
    )


def stage_names(levels: Sequence[LoadLevel]) -> list[str]:
    return list(dict.fromkeys(stage for level in levels for stage in level.stages))


def table(levels: Sequence[LoadLevel]) -> Table:
    grid = Table("")
    for level in levels:
        grid.add_column(level.label, justify="right")

    def row(name: str, values: Sequence[float | None], scale: float = 1, digits: int = 0) -> None:
        grid.add_row(name, *("-" if value is None else f"{value * scale:.{digits}f}" for value in values))

    row("requests", [level.requests for level in levels])
    row("  refused", [level.refused for level in levels])
    row("  failed", [len(level.errors) for level in levels])
    row("  with underruns", [level.requests_with_underruns for level in levels])
    row("underruns", [level.underruns for level in levels])
    row("first audio, median (ms)", [level.first_audio_median for level in levels], 1000, 1)
    row("first audio, 95th (ms)", [level.first_audio_p95 for level in levels], 1000, 1)
    row("real-time factor", [level.real_time_factor for level in levels], digits=3)
    row("throughput (audio s/s)", [level.throughput for level in levels], digits=2)
    for kind in levels[0].peak_memory:
        row(f"peak {kind} memory (MiB)", [level.peak_memory[kind] for level in levels], 2**-20)
    grid.add_section()
    for stage in stage_names(levels):
        row(f"{stage} (ms/request)", [level.stages.get(stage) for level in levels], 1000, 1)
    return grid
