"""Speech as JSON: OpenAI's server-sent events, and a whole reply with its timestamps."""

import base64
import json
from typing import Any

from ...audio.subtitles import SUBTITLES, subtitles
from ..replica.messages import AudioChunk

# OpenAI's schema requires its billing counts, and nothing is billed here.
_NO_USAGE = {"input_tokens": 0, "output_tokens": 0, "total_tokens": 0}


def events(chunk: AudioChunk, *, timestamps: bool) -> bytes:
    """Segment events are sent only on request, so a client that was written for OpenAI never gets one."""
    parts = [_event("speech.audio.delta", audio=_base64(chunk.audio))] if chunk.audio else []
    if timestamps:
        parts += [_event("speech.segment", **segment) for segment in chunk.segments]
        parts += [_event("speech.words", words=words)] if (words := chunk.words) else []
        parts += [_event("speech.mark", **mark) for mark in chunk.marks]
    if chunk.last:
        parts.append(_event("speech.audio.done", usage=_NO_USAGE, **_summary(chunk)))
    return b"".join(parts)


def error_event(message: str) -> bytes:
    return _event("error", error={"type": "server_error", "message": message})


def with_timestamps(whole: AudioChunk, container: str) -> bytes:
    fields = {"format": container, **_summary(whole), "segments": whole.segments}
    fields |= {name: subtitles(name, whole.cues) for name in SUBTITLES}
    if whole.has_words:
        fields["words"] = whole.words
    if whole.marks:
        fields["marks"] = whole.marks
    return json.dumps(fields | {"audio": _base64(whole.audio)}).encode()


def _summary(last: AudioChunk) -> dict[str, Any]:
    assert last.timings is not None
    return {"seed": last.seed, "sample_rate": last.sample_rate, "duration": last.timings["audio"]}


def _event(kind: str, **fields: Any) -> bytes:
    return f"data: {json.dumps({'type': kind, **fields})}\n\n".encode()


def _base64(audio: bytes) -> str:
    return base64.b64encode(audio).decode()
