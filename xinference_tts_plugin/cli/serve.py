"""`xinference-tts serve`: a Xinference server and a model in one command."""

from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from .. import catalog
from ..errors import InvalidRequest, unknown
from .network import AllowUnauthenticated, Host, Port, is_loopback, stop_as_on_ctrl_c
from .options import Backend

MODEL = "Qwen3-TTS-12Hz-0.6B-CustomVoice"


def serve(
    model: Annotated[
        str | None,
        typer.Option(help=f"A name from `xinference-tts models`. By default {MODEL}, or what --model-path holds."),
    ] = None,
    model_path: Annotated[
        Path | None,
        typer.Option(help="A folder with its weights, instead of a download.", exists=True, file_okay=False),
    ] = None,
    quantization: Annotated[str, typer.Option(help=f"auto, {', '.join(catalog.QUANTIZATIONS)}.")] = "auto",
    device: Annotated[str, typer.Option(help="auto, cpu, cuda or mps.")] = "auto",
    backend: Backend = "auto",
    host: Host = "127.0.0.1",
    port: Port = 9997,
    allow_unauthenticated: AllowUnauthenticated = False,
) -> None:
    """Start a Xinference server, launch a model on it and serve until interrupted."""
    from ..serving.launcher import LocalServer

    entry = catalog.recognise(model_path, MODEL) if model_path and not model else catalog.find(model or MODEL)
    if quantization not in (choices := ("auto", *entry.quantizations)):
        raise unknown("quantization", quantization, choices)
    if not (is_loopback(host) or allow_unauthenticated):
        raise InvalidRequest(
            f"This server has no authentication: anyone who can reach {host} could run code on this machine. "
            "Use xinference-local, which asks for a login, or pass --allow-unauthenticated."
        )

    stop_as_on_ctrl_c()
    typer.echo("Starting Xinference...", err=True)
    with suppress(KeyboardInterrupt), LocalServer(host, port) as server:
        server.launch(
            entry.name,
            model_path=model_path,
            device=device,
            backend=None if backend == "auto" else backend,
            quantization=None if quantization == "auto" else quantization,
        )
        typer.echo(f"Serving {entry.name} at {server.endpoint} with no authentication. Press Ctrl-C to stop.")
        server.wait()
