"""What a benchmark speaks to: a model in this process, or one on a server."""

from __future__ import annotations

import asyncio
import os
import platform
import re
from collections.abc import Callable, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import psutil

from ..client import Server
from .memory import peak_bytes

if TYPE_CHECKING:
    from ..pipeline.model import Model


class InProcess:
    def __init__(self, model: Model, options: Mapping[str, Any]) -> None:
        self._model, self._options = model, options
        self._gpu = model.info.device if model.info.device.startswith("cuda") else None

    def describe(self) -> dict[str, Any]:
        import torch

        gpu = torch.cuda.get_device_name(self._gpu) if self._gpu else None
        return {"model": asdict(self._model.info), "hardware": _host() | {"gpu": gpu, "torch": torch.__version__}}

    def speak(self, text: str, seed: int, heard: Callable[[float], None]) -> Mapping[str, float]:
        with self._model.stream(text, seed=seed, **self._options) as stream:
            for chunk in stream:
                heard(len(chunk) / stream.sample_rate)
        return stream.timings.stages

    def peak_memory(self) -> dict[str, int]:
        """Bytes, since the process began."""
        import torch

        return {"process": peak_bytes()} | ({"gpu": torch.cuda.max_memory_reserved(self._gpu)} if self._gpu else {})


class OnServer:
    """Each request opens the agents' WebSocket, the one route that tells the time per stage."""

    def __init__(self, endpoint: str, api_key: str | None, uid: str, options: Mapping[str, Any]) -> None:
        with Server(endpoint, api_key) as server:
            server.describe(uid)  # its error says how to get a model that is not running
            self._info = server.abilities(uid)
        self._address, self._options = (endpoint, uid, api_key), options

    def describe(self) -> dict[str, Any]:
        return {"model": self._info, "hardware": None, "client_hardware": _host()}

    def speak(self, text: str, seed: int, heard: Callable[[float], None]) -> Mapping[str, float]:
        from ..client.agent import connect

        async def turn() -> Mapping[str, float]:
            stages = {}
            async with connect(*self._address, seed=seed, sample_rate=rate, **self._options) as connection:
                async for event in connection.speak(text):
                    if isinstance(event, bytes):
                        heard(len(event) / 2 / rate)
                    elif event["type"] == "done":
                        stages = event["timings"]["stages"]
            return stages

        rate = self._info["sample_rate"]
        return asyncio.run(turn())

    def peak_memory(self) -> dict[str, int]:
        """A server does not tell."""
        return {}


def _host() -> dict[str, Any]:
    cpuinfo = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.+)", cpuinfo.read_text()) if cpuinfo.exists() else None
    return {
        "cpu": named[1] if named else platform.processor() or platform.machine(),
        "logical_cores": len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count(),
        "memory_bytes": psutil.virtual_memory().total,
        "system": platform.platform(),
        "python": platform.python_version(),
    }
