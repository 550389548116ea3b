"""What operators see of each order: Prometheus series and one log line, both made in the API process."""

from __future__ import annotations

import json
import time
from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing
from dataclasses import dataclass, field
from typing import Any

from aioprometheus import Counter, Gauge, Histogram
from fastapi import HTTPException
from loguru import logger

from ...utils.wire import opted_in
from ..replica.messages import Piece
from .access import Served
from .errors import status_of

LOG_TEXT = "XINFERENCE_TTS_LOG_TEXT"

_PREFIX = "xinference:tts_"  # the server drops every series whose name starts otherwise
_SECONDS = (0.025, 0.05, 0.1, 0.15, 0.2, 0.3, 0.5, 0.75, 1, 2, 5, 10, 30, 120)
_FACTORS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 0.75, 1, 1.5, 2, 5, 10)
_COUNTS = (0, 1, 2, 4, 8, 16, 32, 64, 128, 256)

_requests = Counter(_PREFIX + "requests_total", "Speech requests that have ended, by route and outcome.")
_in_progress = Gauge(_PREFIX + "requests_in_progress", "Speech requests that are open, over all replicas.")
_first_audio = Histogram(_PREFIX + "first_audio_seconds", "Time to a reply's first audio.", buckets=_SECONDS)
_real_time_factor = Histogram(_PREFIX + "real_time_factor", "Seconds taken per second of speech.", buckets=_FACTORS)
# Replicas report their load with their audio. As gauges, these would mix the replicas up and stick when all are idle.
_queue_depth = Histogram(_PREFIX + "queue_depth", "Segments waiting or running in a replica.", buckets=_COUNTS)
_batch_size = Histogram(_PREFIX + "batch_size", "Segments that advance in one step of a replica.", buckets=_COUNTS[1:])
_underruns = Counter(_PREFIX + "underruns_total", "Gaps that a listener to a stream would have heard.")
_retries = Counter(_PREFIX + "retries_total", "Further attempts at segments that ran away or stayed silent.")
_bad_segments = Counter(_PREFIX + "bad_segments_total", "Segments that were sent with a problem, by problem.")


async def watched(model: Served, pieces: AsyncGenerator[Piece, None], *, route: str) -> AsyncGenerator[Piece, None]:
    """One order's pieces, recorded however they end. Closing this closes them."""
    record = _Record(model.uid, route)
    _in_progress.inc(record.labels)
    try:
        async with aclosing(pieces):
            async for piece in pieces:
                record.add(piece)
                yield piece
    except Exception as error:
        record.error = error
        raise
    finally:
        _in_progress.dec(record.labels)
        record.close()


@dataclass
class _Record:
    model: str
    route: str
    started: float = field(default_factory=time.monotonic)
    first_audio: float | None = None
    seed: int | None = None
    segments: list[Mapping[str, Any]] = field(default_factory=list)
    timings: Mapping[str, Any] | None = None
    error: Exception | None = None

    @property
    def labels(self) -> dict[str, str]:
        return {"model": self.model}

    @property
    def outcome(self) -> str:
        if self.timings is not None:
            return "done"
        if self.error is None:
            return "cancelled"
        status = (self.error if isinstance(self.error, HTTPException) else status_of(self.error)).status_code
        return {429: "overloaded", 499: "cancelled"}.get(status, "refused" if status < 500 else "failed")

    def add(self, piece: Piece) -> None:
        if piece.audio and self.first_audio is None:
            self.first_audio = time.monotonic() - self.started
            whole = piece.last and self.seed is None
            _first_audio.observe(self.labels | {"reply": "whole" if whole else "streamed"}, self.first_audio)
        self.seed, self.timings = piece.seed, piece.timings
        self.segments += piece.segments
        if load := piece.load:
            _queue_depth.observe(self.labels, load["queued"])
            _batch_size.observe(self.labels, load["batch"])

    def close(self) -> None:
        timings, outcome = self.timings or {}, self.outcome
        factor = timings["total"] / timings["audio"] if timings.get("audio") else None
        retries = sum(segment["retries"] for segment in self.segments)
        problems = [segment["problem"] for segment in self.segments if segment["problem"]]

        _requests.inc(self.labels | {"route": self.route, "outcome": outcome})
        if factor is not None:
            _real_time_factor.observe(self.labels, factor)
        _underruns.add(self.labels, timings.get("underruns", 0))
        _retries.add(self.labels, retries)
        for problem in problems:
            _bad_segments.inc(self.labels | {"problem": problem})

        fields = {
            "model": self.model,
            "route": self.route,
            "outcome": outcome,
            "error": self.error and type(self.error).__name__,  # its message may quote the caller
            **{f"{stage}_s": seconds for stage, seconds in timings.get("stages", {}).items()},
            "first_audio_s": self.first_audio,
            "total_s": time.monotonic() - self.started,
            "audio_s": timings.get("audio"),
            "rtf": factor,
            "segments": len(self.segments),
            "underruns": timings.get("underruns"),
            "retries": retries,
            "problems": ",".join(problems) or None,
            "seed": self.seed,
        }
        if opted_in(LOG_TEXT):
            fields["text"] = " ".join(segment["source"].strip() for segment in self.segments)
        line = " ".join(f"{name}={_shown(value)}" for name, value in fields.items() if value is not None)
        logger.log("WARNING" if problems or outcome == "failed" else "INFO", "Speech {}", line)


def _shown(value: object) -> str:
    """Anything but a plain word is quoted, with escapes for whatever could break the line or steer a terminal."""
    if isinstance(value, float):
        return f"{value:.3f}"
    text = str(value)
    if text and text.isprintable() and not set(text) & set(' "=\\'):
        return text
    return '"' + "".join(c if c.isprintable() and c not in '"\\' else json.dumps(c)[1:-1] for c in text) + '"'
