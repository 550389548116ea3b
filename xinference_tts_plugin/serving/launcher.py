"""A local Xinference server for `serve`, the studio and the demo."""

import os
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext, suppress
from importlib.metadata import distribution
from pathlib import Path
from typing import Any, Self

import httpx
import psutil
from rich.console import Console
from rich.progress import Progress

from ..client import Server, ServerError, Unreachable

_START_SECONDS = 300
_STOP_SECONDS = 10
_PROCESS_TIMEOUT = "XINFERENCE_SUBPOOL_LAUNCH_TIMEOUT"


class Processes:
    """`xinference-COMMAND` without authentication, and all its descendants. Output goes to `log`, or else to ours."""

    def __init__(self, command: str, arguments: Sequence[str], env: Mapping[str, str], log: Path | None) -> None:
        self._log = log
        self._descendants: set[psutil.Process] = set()
        script = distribution("xinference").entry_points[f"xinference-{command}"]
        code = f"from {script.module} import {script.attr}; {script.attr}()"
        with log.open("wb") if log else nullcontext() as output:
            self._root = psutil.Popen(
                [sys.executable, "-P", "-c", code, *arguments, "--log-level", "WARNING"],
                env={**os.environ, "XINFERENCE_AUTH_ADVANCED": "0", **env},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,  # Ctrl-C is ours to handle: the tree must be intact when we stop it
            )

    def all(self) -> list[psutil.Process]:
        """Children are remembered, because they start their own sessions and cannot be found once the root has died."""
        self._descendants = {process for process in self._descendants if process.is_running()}
        with suppress(psutil.NoSuchProcess):
            self._descendants.update(self._root.children(recursive=True))
        return [self._root, *self._descendants]

    def check_running(self) -> None:
        self.all()
        if self._root.poll() is not None:
            raise ServerError(f"Xinference stopped with status {self._root.returncode}.{self._log_tail()}")

    def wait_for_start(self, started: Callable[[], bool]) -> None:
        deadline = time.monotonic() + _START_SECONDS
        while True:
            self.check_running()
            if started():
                return
            if time.monotonic() > deadline:
                raise ServerError(f"Xinference did not start within {_START_SECONDS} s.{self._log_tail()}")
            time.sleep(0.25)

    def stop(self) -> None:
        self.all()
        try:
            with suppress(psutil.NoSuchProcess, psutil.TimeoutExpired):
                self._root.terminate()
                self._root.wait(_STOP_SECONDS)
        finally:
            self.kill()

    def kill(self) -> None:
        for process in (survivors := self.all()):
            with suppress(psutil.NoSuchProcess):
                process.kill()
        psutil.wait_procs(survivors, timeout=_STOP_SECONDS)

    def _log_tail(self) -> str:
        return "\n" + self._log.read_text(errors="replace")[-2000:] if self._log else ""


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
        self._env = {"XINFERENCE_MODEL_SRC": os.environ.get("XINFERENCE_MODEL_SRC") or "huggingface"}
        # By default a model's process has 60 s to start, which a loaded machine can miss.
        self._env[_PROCESS_TIMEOUT] = os.environ.get(_PROCESS_TIMEOUT) or str(_START_SECONDS)
        self._env |= env or {}
        self._log = log

    @property
    def endpoint(self) -> str:
        host = "127.0.0.1" if self.host == "0.0.0.0" else self.host
        return f"http://{host}:{self.port}"

    def __enter__(self) -> Self:
        from xinference.client import Client

        self.port = claimable_port(self.host, self.port)
        address = ["--host", self.host, "--port", str(self.port)]
        self.processes = Processes(self._COMMAND, address, self._env, self._log)
        try:
            self.processes.wait_for_start(self._is_up)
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
                self.processes.check_running()  # its error has the end of the server's log
                raise
        return self.client.get_model(uid)

    def wait(self) -> None:
        """Block until interrupted. Raises `ServerError` if the server stops by itself."""
        while True:
            self.processes.check_running()
            time.sleep(2)

    def _is_up(self) -> bool:
        try:
            return httpx.get(f"{self.endpoint}/status", timeout=10, trust_env=False).status_code == 200
        except httpx.RequestError:
            return False


def claimable_port(host: str, port: int) -> int:
    """Fail now if the port is taken, because whatever listens there would be mistaken for our server."""
    try:
        with socket.create_server((host, port)) as probe:
            return probe.getsockname()[1]
    except OSError as error:
        raise ServerError(f"Cannot listen on {host}:{port}: {error.strerror}. Choose another host or port.") from None
