"""A Xinference server of one's own, for as long as a `with` block lasts."""

from __future__ import annotations

import os
import socket
import time
from collections.abc import Mapping
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from typing import Any, Self

from rich.console import Console
from rich.progress import Progress

from ..client import DownloadFailed, Server, ServerError, Unreachable
from .processes import Processes

__all__ = ["DownloadFailed", "LocalServer", "ServerError"]


class LocalServer:
    """Runs `xinference-local` without authentication, and afterwards ends every process that it started.

    Port 0 takes a free one. `env` adds to the server's environment. Its output goes to `log`, or else to ours.
    """

    _COMMAND = "local"

    def __init__(
        self, host: str = "127.0.0.1", port: int = 0, *, env: Mapping[str, str] | None = None, log: Path | None = None
    ) -> None:
        self.host = host
        self.port = port
        # Left to choose, Xinference asks the network which hub it can reach, even for a model that it has.
        self._env = {"XINFERENCE_MODEL_SRC": os.environ.get("XINFERENCE_MODEL_SRC") or "huggingface", **(env or {})}
        self._log = log

    @property
    def endpoint(self) -> str:
        return f"http://{self._reachable_host}:{self.port}"

    def __enter__(self) -> Self:
        from xinference.client import Client

        self.port = claimable_port(self.host, self.port)
        address = ["--host", self.host, "--port", str(self.port)]
        self.processes = Processes(self._COMMAND, address, self._env, self._log)
        try:
            self.processes.wait_for_start(self._answers)
            self.client = Client(self.endpoint)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exception: object) -> None:
        self.processes.stop()

    def launch(self, model: str, **options: Any) -> Any:
        """Launch a model on our engine, with a progress bar on a terminal, and return the client's handle to it.

        The options are those of Xinference's `launch_model`, such as `model_path` and `quantization`.
        """
        if options.get("model_path"):
            options["model_path"] = str(Path(options["model_path"]).absolute())
        console = Console(stderr=True)
        with (
            Server(self.endpoint) as server,
            Progress(console=console, transient=True, disable=not console.is_terminal) as bar,
        ):
            task = bar.add_task(f"Launching {model}", total=1)

            def show(progress: float) -> None:
                self.processes.check_running()
                bar.update(task, completed=progress)

            try:
                uid = server.launch(model, progress=show, **options)
            except Unreachable:
                self.processes.check_running()  # which has the server's last words
                raise
        return self.client.get_model(uid)

    def wait(self) -> None:
        """Block until interrupted. Raises `ServerError` if the server stops by itself."""
        while True:
            self.processes.check_running()
            time.sleep(2)

    @property
    def _reachable_host(self) -> str:
        return "127.0.0.1" if self.host == "0.0.0.0" else self.host

    def _answers(self) -> bool:
        connection = HTTPConnection(self._reachable_host, self.port, timeout=10)
        try:
            connection.request("GET", "/status")
            return connection.getresponse().status == 200
        except (OSError, HTTPException):
            return False
        finally:
            connection.close()


def claimable_port(host: str, port: int) -> int:
    """Fail now if the port is taken: whoever holds it would pass for our server."""
    try:
        with socket.create_server((host, port)) as probe:
            return probe.getsockname()[1]
    except OSError as error:
        raise ServerError(f"Cannot listen on {host}:{port}: {error.strerror}. Choose another host or port.") from None
