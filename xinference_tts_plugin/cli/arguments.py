"""From a command's arguments to the model that they name and the options of a request."""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from typer.core import TyperCommand

from ..errors import InvalidRequest

if TYPE_CHECKING:
    from ..synthesizers import Synthesizer

OPTION = re.compile(r"--([a-z][\w-]*)(?:=(.*))?", re.DOTALL)
DASHED_TEXT = re.compile(r"-(?!-).*\s", re.DOTALL)
# The options that all models share. A model's own is a switch if no value follows it.
SWITCHES = {"normalize", "transcribe", "word_timestamps"}
WITH_VALUES = {"voice", "language", "instruct", "prompt_text", "seed", "speed", "sample_rate", "loudness"}
TRUTH_VALUES = {"true", "false", "yes", "no", "on", "off", "1", "0", "t", "f", "y", "n"}


class PassThroughCommand(TyperCommand):
    """Leaves the options that it does not know among the arguments, for the model."""

    ignore_unknown_options = True

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        # Without a space in front, "-5 more" would be a cluster of short options, with -m among them.
        return super().parse_args(ctx, [f" {arg}" if DASHED_TEXT.match(arg) else arg for arg in args])


def split_arguments(arguments: list[str]) -> tuple[list[str], dict[str, Any]]:
    """Tell plain arguments from the model's options. Values stay strings, which the request converts and checks."""
    plain, options = [], {}
    remaining = deque(arguments)
    while remaining:
        if not (option := OPTION.fullmatch(argument := remaining.popleft())):
            plain.append(argument.lstrip(" "))
            continue
        flag, value = option.groups()
        name = flag.replace("-", "_")
        if value is None:
            takes_next = remaining and not OPTION.fullmatch(remaining[0])
            if takes_next and (name not in SWITCHES or remaining[0].lower() in TRUTH_VALUES):
                value = remaining.popleft()
            elif name in WITH_VALUES:
                raise InvalidRequest(f"--{flag} needs a value.")
        options[name] = "true" if value is None else value
    return plain, options


def file_options(prompt_speech: Path | None, lexicon: Path | None, encoding: str | None) -> dict[str, Any]:
    """The request's options that the command line takes as files."""
    from ..audio.clips import read_clip_file
    from ..text.files import read_text
    from ..text.lexicon import Lexicon

    options: dict[str, Any] = {}
    if prompt_speech:
        options["prompt_speech"] = read_clip_file(prompt_speech)
    if lexicon:
        options["lexicon"] = read_text(lexicon, if_unsure=encoding)  # it need not share the text's encoding
        Lexicon.parse(options["lexicon"])
    return options


@contextmanager
def open_synthesizer(model: str, endpoint: str | None, api_key: str | None, **settings: Any) -> Iterator[Synthesizer]:
    """The model on a server, or else in this process. `settings` are arguments of `load`."""
    from ..client import Server
    from ..synthesizers import LocalSynthesizer, ServedSynthesizer

    if endpoint:
        if given := [name for name, value in settings.items() if value not in ("auto", None)]:
            flag = "--" + given[0].replace("_", "-")
            raise InvalidRequest(f"With --endpoint, the server chooses how to run the model. Leave {flag} out.")
        with Server(endpoint, api_key) as server:
            yield ServedSynthesizer(server, model, api_key)
    else:
        from .. import catalog, load

        in_catalog = model.lower() in map(str.lower, catalog.entries())
        with load(model, **settings) as loaded:
            folder = None if in_catalog else Path(model).expanduser()
            gguf = catalog.gguf_quantization(settings.get("quantization", "auto"))
            yield LocalSynthesizer(loaded, folder, settings.get("adapter"), settings.get("adapter_scale"), gguf)
