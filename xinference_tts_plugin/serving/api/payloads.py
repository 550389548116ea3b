"""Speech as JSON: OpenAI's server-sent events, and a whole reply with its timestamps."""

from __future__ import annotations

import base64
import json
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

from ...audio.subtitles import SUBTITLES
from ..replica.messages import Piece

# OpenAI's schema requires its billing counts, and nothing is billed here.
_NO_USAGE = {"input_tokens": 0, "output_tokens": 0, "total_tokens": 0}


def events(piece: Piece, *, timestamps: bool) -> bytes:
    """Segment events are sent only on request, so a client that was written for OpenAI never meets one."""

    def each() -> Iterator[bytes]:
        if piece.audio:
            yield _event("speech.audio.delta", audio=_base64(piece.audio))
        if timestamps:
            yield from (_event("speech.segment", **segment) for segment in piece.segments)
        if piece.last:
            yield _event("speech.audio.done", usage=_NO_USAGE, **_summary(piece))

    return b"".join(each())


def error_event(message: str) -> bytes:
    return _event("error", error={"type": "server_error", "message": message})


def document(whole: Piece, container: str) -> bytes:
    cues = [SimpleNamespace(**segment) for segment in whole.segments]
    subtitles = {name: write(cues) for name, write in SUBTITLES.items()}
    fields = {"format": container, **_summary(whole), "segments": whole.segments, **subtitles}
    return json.dumps(fields | {"audio": _base64(whole.audio)}).encode()


def _summary(last: Piece) -> dict[str, Any]:
    assert last.timings is not None
    return {"seed": last.seed, "sample_rate": last.sample_rate, "duration": last.timings["audio"]}


def _event(kind: str, **fields: Any) -> bytes:
    return f"data: {json.dumps({'type': kind, **fields})}\n\n".encode()


def _base64(audio: bytes) -> str:
    return base64.b64encode(audio).decode()
