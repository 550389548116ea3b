"""How a model will read a text."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from itertools import islice
from typing import Any

from ..errors import InvalidRequest
from ..text.segments import Pause, TextSettings, segments

PREVIEWED = 40  # segments


def preview(text: str, abilities: Mapping[str, Any], options: Mapping[str, Any]) -> str:
    """A line for each of the first segments and pauses of a request with these options."""
    try:
        parts = list(islice(segments(text, _settings(abilities, options)), PREVIEWED + 1))
    except InvalidRequest as error:  # most likely a tag that is still being typed
        return str(error)
    lines = [f"[pause {part.seconds:g}s]" if isinstance(part, Pause) else part.spoken for part in parts]
    return "\n".join([*lines[:PREVIEWED], "…"] if len(lines) > PREVIEWED else lines)


def _settings(abilities: Mapping[str, Any], options: Mapping[str, Any]) -> TextSettings:
    settings = TextSettings(options.get("language"))
    if not abilities:  # no model is running
        return settings
    settings = replace(settings, keep=tuple(abilities["tags"]), max_bytes=abilities["segment_bytes"])
    # The server gives every request a voice, unless its attributes make one up.
    return settings.cut_for(drifts=abilities["designs"], has_voice=not options.keys() & abilities["options"].keys())
