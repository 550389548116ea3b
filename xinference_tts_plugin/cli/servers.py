"""`xinference-tts serve` and `xinference-tts studio`, the commands that listen on a port."""

import os
import signal
import threading
from contextlib import ExitStack, suppress
from ipaddress import ip_address
from pathlib import Path
from typing import Annotated

import typer

from .. import catalog
from ..errors import InvalidRequest, unknown
from .options import Adapter, AdapterScale, ApiKey, Backend, Device, Quantization

MODEL = "Qwen3-TTS-12Hz-0.6B-CustomVoice"
PASSWORD = "XINFERENCE_TTS_STUDIO_PASSWORD"

Host = Annotated[str, typer.Option(help="The address to listen on.")]
Port = Annotated[int, typer.Option(help="The port to listen on; 0 takes a free one.", min=0, max=65535)]
AllowUnauthenticated = Annotated[
    bool, typer.Option("--allow-unauthenticated", help="Listen beyond this machine, open to all who can reach it.")
]


def serve(
    model: Annotated[
        str | None,
        typer.Option(help=f"A name from `xinference-tts models`. By default {MODEL}, or what --model-path holds."),
    ] = None,
    model_path: Annotated[
        Path | None,
        typer.Option(help="A folder with its weights, or a GGUF file, instead of a download.", exists=True),
    ] = None,
    quantization: Quantization = "auto",
    device: Device = "auto",
    backend: Backend = "auto",
    adapter: Adapter = None,
    adapter_scale: AdapterScale = None,
    host: Host = "127.0.0.1",
    port: Port = 9997,
    allow_unauthenticated: AllowUnauthenticated = False,
) -> None:
    """Start a Xinference server, launch a model on it and serve until interrupted."""
    from ..serving.launcher import LocalServer

    gguf = catalog.gguf_quantization(quantization)
    found = catalog.recognise(model_path, MODEL, adapter, gguf) if model_path and not model else None
    entry = found or catalog.find(model or MODEL)
    if (gguf or quantization) not in (choices := ("auto", *entry.all_quantizations)):
        raise unknown("quantization", quantization, choices)
    if not (_is_loopback(host) or allow_unauthenticated):
        raise InvalidRequest(
            f"This server has no authentication: anyone who can reach {host} could run code on this machine. "
            "Use xinference-local, which asks for a login, or pass --allow-unauthenticated."
        )

    _interrupt_on_signals()
    typer.echo("Starting Xinference...", err=True)
    with suppress(KeyboardInterrupt), LocalServer(host, port) as server:
        server.launch(
            entry.name,
            model_path=model_path,
            device=device,
            backend=None if backend == "auto" else backend,
            quantization=None if quantization == "auto" else quantization,
            adapter=adapter and adapter.absolute(),
            adapter_scale=adapter_scale,
        )
        typer.echo(f"Serving {entry.name} at {server.endpoint} with no authentication. Press Ctrl-C to stop.")
        server.wait()


def studio(
    endpoint: Annotated[str | None, typer.Option(help="A Xinference server. Without one, a local one starts.")] = None,
    api_key: ApiKey = None,
    host: Host = "127.0.0.1",
    port: Port = 7860,
    login: Annotated[str | None, typer.Option(help=f"A user name to ask visitors for. Password: {PASSWORD}.")] = None,
    allow_unauthenticated: AllowUnauthenticated = False,
) -> None:
    """Try models, make voices and read documents aloud in a browser."""
    if not (_is_loopback(host) or login or allow_unauthenticated):
        raise InvalidRequest(
            f"Anyone who can reach {host} could launch models and change voices. "
            "Pass --login USER, or --allow-unauthenticated."
        )
    account = (login, os.environ.get(PASSWORD) or typer.prompt("Password", hide_input=True)) if login else None

    from ..client import Server
    from ..serving.launcher import LocalServer, claimable_port
    from ..studio.app import Studio

    port = claimable_port(host, port)
    wait = threading.Event().wait
    _interrupt_on_signals()
    with suppress(KeyboardInterrupt), ExitStack() as running:
        if endpoint is None:
            typer.echo("Starting Xinference...", err=True)
            local = running.enter_context(LocalServer())
            endpoint = local.endpoint
            wait = local.wait  # type: ignore[assignment]
        server = running.enter_context(Server(endpoint, api_key))
        url = running.enter_context(Studio(server, host, port, account)).url
        typer.echo(f"The studio is at {url}, on the server {endpoint}. Press Ctrl-C to stop.")
        wait()


def _is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _interrupt_on_signals() -> None:
    """Make SIGTERM and SIGHUP raise KeyboardInterrupt, unless they are ignored."""
    for name in ("SIGTERM", "SIGHUP"):
        if hasattr(signal, name) and signal.getsignal(getattr(signal, name)) is not signal.SIG_IGN:
            signal.signal(getattr(signal, name), signal.default_int_handler)
