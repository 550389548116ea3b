"""`xinference-tts studio`"""

from __future__ import annotations

import os
import threading
from contextlib import ExitStack, suppress
from typing import Annotated

import typer

from ..errors import InvalidRequest
from .network import AllowUnauthenticated, Host, Port, is_loopback, stop_as_on_ctrl_c
from .options import ApiKey

PASSWORD = "XINFERENCE_TTS_STUDIO_PASSWORD"


def studio(
    endpoint: Annotated[str | None, typer.Option(help="A Xinference server. Without one, a local one starts.")] = None,
    api_key: ApiKey = None,
    host: Host = "127.0.0.1",
    port: Port = 7860,
    login: Annotated[str | None, typer.Option(help=f"A user name to ask visitors for. Password: {PASSWORD}.")] = None,
    allow_unauthenticated: AllowUnauthenticated = False,
) -> None:
    """Try models, make voices and read documents aloud in a browser."""
    if not (is_loopback(host) or login or allow_unauthenticated):
        raise InvalidRequest(
            f"Anyone who can reach {host} could launch models and change voices. "
            "Pass --login USER, or --allow-unauthenticated."
        )
    account = (login, os.environ.get(PASSWORD) or typer.prompt("Password", hide_input=True)) if login else None

    from ..client import Server
    from ..serving.launcher import LocalServer, claimable_port
    from ..studio import Studio

    port = claimable_port(host, port)
    wait = threading.Event().wait
    stop_as_on_ctrl_c()
    with suppress(KeyboardInterrupt), ExitStack() as running:
        if endpoint is None:
            typer.echo("Starting Xinference...", err=True)
            local = running.enter_context(LocalServer())
            endpoint, wait = local.endpoint, local.wait  # type: ignore[assignment]
        server = running.enter_context(Server(endpoint, api_key))
        url = running.enter_context(Studio(server, host, port, account)).url
        typer.echo(f"The studio is at {url}, on the server {endpoint}. Press Ctrl-C to stop.")
        wait()
