"""A benchmark as one picture. A bare `Figure` needs no display, and changes nothing global."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from .summary import LoadLevel, stage_names


def draw(levels: Sequence[LoadLevel], title: str, path: Path) -> None:
    figure = Figure(figsize=(12, 7.5), layout="constrained")
    figure.suptitle(title, parse_math=False)
    waits, throughput, factor, stages = figure.subplots(2, 2).flat
    x = np.arange(len(levels))

    def column(name: str) -> np.ndarray:
        return np.array([getattr(level, name) for level in levels], float)  # None becomes NaN, which draws nothing

    for shift, name, label in (-0.2, "first_audio_median", "median"), (0.2, "first_audio_p95", "95th percentile"):
        waits.bar_label(waits.bar(x + shift, 1000 * column(name), 0.4, label=label), fmt="%.0f")
    waits.legend(frameon=False)
    waits.set_title("First audio (ms)")

    bars = throughput.bar(x, column("throughput"), 0.6)
    throughput.bar_label(bars, [_bar_label(level.throughput, level.refused, "refused") for level in levels])
    throughput.set_title("Throughput (audio seconds per second)")

    bars = factor.bar(x, column("real_time_factor"), 0.6)
    factor.bar_label(bars, [_bar_label(level.real_time_factor, level.underruns, "underruns") for level in levels])
    factor.set_title("Real-time factor of the median request")

    below = np.zeros(len(levels))
    for stage in stage_names(levels):
        heights = np.array([1000 * level.stages.get(stage, 0.0) for level in levels])
        stages.bar(x, heights, 0.6, bottom=below, label=stage)
        below += heights
    if below.any():
        stages.legend(frameon=False, reverse=True, loc="upper left", bbox_to_anchor=(1, 1))
    stages.set_title("Time per stage (ms per request)")

    for axes in figure.axes:
        axes.set_xticks(x, [level.label for level in levels])
        axes.margins(y=0.15)
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=100)


def _bar_label(value: float | None, count: int, what: str) -> str:
    if value is None:
        return ""
    return f"{value:.2f}\n{count} {what}" if count else f"{value:.2f}"
