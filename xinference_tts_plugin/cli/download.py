"""`xinference-tts download`"""

from typing import Annotated

import typer

from .. import catalog
from .options import Hub


def download(
    model: Annotated[str, typer.Argument(help="A name from `xinference-tts models`.")],
    all_voices: Annotated[bool, typer.Option("--all-voices", help="Also those that load on first use.")] = False,
    whisper: Annotated[bool, typer.Option("--whisper", help="Also Whisper, for transcripts and proofs.")] = False,
    aligner: Annotated[bool, typer.Option("--aligner", help="Also the model that times words.")] = False,
    quantization: Annotated[str, typer.Option(help="A GGUF download, such as Q8_0.")] = "auto",
    hub: Hub = None,
) -> None:
    """Fetch what a machine needs to run a model with no network."""
    from ..alignment.aligner import fetch_aligner
    from ..catalog.hubs import download_part
    from ..errors import unknown
    from ..voices.transcribe import fetch_whisper

    entry = catalog.find(model)
    gguf = catalog.gguf_quantization(quantization)
    if (gguf or quantization) not in (choices := ("auto", *entry.all_quantizations)):
        raise unknown("quantization", quantization, choices)
    typer.echo(f"{entry.name}: {catalog.download(entry.as_gguf(gguf) if gguf else entry, hub)}")
    for voice in entry.on_demand if all_voices else ():
        typer.echo(f"{voice}: {download_part(entry, voice, hub)}")
    if whisper:
        typer.echo(f"Whisper: {fetch_whisper()}")
    if aligner:
        typer.echo(f"Aligner: {fetch_aligner()}")
