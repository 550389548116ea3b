"""Prometheus series and one log line for each request."""

import json
import time
from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing
from typing import Any

from aioprometheus import Counter, Gauge, Histogram
from fastapi import HTTPException
from loguru import logger

from ...utils.wire import opted_in
from ..replica.messages import AudioChunk
from .errors import api_error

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


async def measured(uid: str, chunks: AsyncGenerator[AudioChunk], *, route: str) -> AsyncGenerator[AudioChunk]:
    """One request's chunks, recorded however they end. Closing this closes them."""
    labels = {"model": uid}
    started = time.monotonic()
    segments: list[Mapping[str, Any]] = []
    first_audio = seed = timings = error = None
    _in_progress.inc(labels)
    try:
        async with aclosing(chunks):
            async for chunk in chunks:
                if chunk.audio and first_audio is None:
                    first_audio = time.monotonic() - started
                    whole = chunk.last and seed is None
                    _first_audio.observe(labels | {"reply": "whole" if whole else "streamed"}, first_audio)
                if chunk.load:
                    _queue_depth.observe(labels, chunk.load["queued"])
                    _batch_size.observe(labels, chunk.load["batch"])
                seed = chunk.seed
                timings = chunk.timings
                segments += chunk.segments
                yield chunk
    except Exception as failure:
        error = failure
        raise
    finally:
        _in_progress.dec(labels)
        outcome = "done" if timings is not None else _outcome(error)
        _requests.inc(labels | {"route": route, "outcome": outcome})
        timings = timings or {}
        problems = [segment["problem"] for segment in segments if segment["problem"]]
        fields = {
            "model": uid,
            "route": route,
            "outcome": outcome,
            "error": error and type(error).__name__,  # its message may quote the caller
            **{f"{stage}_s": seconds for stage, seconds in timings.get("stages", {}).items()},
            "first_audio_s": first_audio,
            "total_s": time.monotonic() - started,
            "audio_s": timings.get("audio"),
            "rtf": timings["total"] / timings["audio"] if timings.get("audio") else None,
            "segments": len(segments),
            "underruns": timings.get("underruns"),
            "retries": sum(segment["retries"] for segment in segments),
            "problems": ",".join(problems) or None,
            "seed": seed,
            "text": " ".join(segment["source"].strip() for segment in segments) if opted_in(LOG_TEXT) else None,
        }
        _record(labels, fields, problems)


def _outcome(error: Exception | None) -> str:
    if error is None:
        return "cancelled"
    status = (error if isinstance(error, HTTPException) else api_error(error)).status_code
    return {429: "overloaded", 499: "cancelled"}.get(status, "refused" if status < 500 else "failed")


def _record(labels: dict[str, str], fields: Mapping[str, Any], problems: list[str]) -> None:
    if fields["rtf"] is not None:
        _real_time_factor.observe(labels, fields["rtf"])
    _underruns.add(labels, fields["underruns"] or 0)
    _retries.add(labels, fields["retries"])
    for problem in problems:
        _bad_segments.inc(labels | {"problem": problem})
    line = " ".join(f"{name}={_log_value(value)}" for name, value in fields.items() if value is not None)
    logger.log("WARNING" if problems or fields["outcome"] == "failed" else "INFO", "Speech {}", line)


def _log_value(value: object) -> str:
    """Anything but a plain word is quoted, with escapes for whatever could break the line or steer a terminal."""
    if isinstance(value, float):
        return f"{value:.3f}"
    text = str(value)
    if text and text.isprintable() and not set(text) & set(' "=\\'):
        return text
    return '"' + "".join(c if c.isprintable() and c not in '"\\' else json.dumps(c)[1:-1] for c in text) + '"'
