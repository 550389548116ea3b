"""The request that the Speak page would send: how the model will read its text, and the same request as code."""

import json
import shlex
from collections.abc import Mapping
from dataclasses import replace
from itertools import islice
from typing import Any

from ..errors import InvalidRequest
from ..text.segments import Pause, Segment, TextSettings, segments

PREVIEWED = 40  # segments


def preview(text: str, abilities: Mapping[str, Any], options: Mapping[str, Any]) -> str:
    """A line for each of the first segments and pauses of a request with these options."""
    try:
        parts = list(islice(segments(text, _settings(abilities, options)), PREVIEWED + 1))
    except InvalidRequest as error:  # most likely a tag that is still being typed
        return str(error)
    shown = [part for part in parts if isinstance(part, Segment | Pause)]
    lines = [f"[pause {part.seconds:g}s]" if isinstance(part, Pause) else part.spoken for part in shown]
    return "\n".join([*lines[:PREVIEWED], "…"] if len(lines) > PREVIEWED else lines)


def _settings(abilities: Mapping[str, Any], options: Mapping[str, Any]) -> TextSettings:
    settings = TextSettings(options.get("language"))
    if not abilities:  # no model is running
        return settings
    settings = replace(settings, keep=tuple(abilities["tags"]), max_bytes=abilities["segment_bytes"])
    settings = replace(settings, phonemes=abilities.get("phonemes"))
    # The server gives every request a voice, unless the request designs one with the model's own options.
    return settings.cut_for(drifts=abilities["designs"], has_voice=not options.keys() & abilities["options"].keys())


def python_snippet(endpoint: str, model: str, text: str, container: str, options: Mapping[str, Any]) -> str:
    keywords = "".join(f"    {name}={value!r},\n" for name, value in options.items())
    return f"""import os
from pathlib import Path
from xinference.client import Client

client = Client({endpoint!r}, api_key=os.environ.get('XINFERENCE_API_KEY'))
audio = client.get_model({model!r}).speech(
    {text!r},
    response_format={container!r},
{keywords})
Path('speech.{container}').write_bytes(audio)"""


def curl_snippet(endpoint: str, model: str, text: str, container: str, options: Mapping[str, Any]) -> str:
    body = {"model": model, "input": text, "response_format": container, "stream": False, **options}
    return f"""curl {shlex.quote(f"{endpoint}/v1/audio/speech")} --fail-with-body -o speech.{container} \\
  -H "Authorization: Bearer $XINFERENCE_API_KEY" -H "Content-Type: application/json" \\
  -d {shlex.quote(json.dumps(body, ensure_ascii=False))}"""
