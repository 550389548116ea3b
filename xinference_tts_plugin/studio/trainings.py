"""The studio's trainings. Each is a folder with its recordings, and runs as `xinference-tts finetune`."""

import json
import shutil
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal

from ..errors import InvalidRequest
from ..training.layouts import Line
from ..training.run_folder import RunFolder
from ..utils.files import creating_folder

VERSION = 1
OPTIONS, DATA, LOG = "training.json", "data.jsonl", "training.log"
STOP_SECONDS = 30  # to finish a step and save it, when the studio ends

State = Literal["running", "stopping", "finished", "stopped", "failed"]


class AlreadyTraining(InvalidRequest):
    """One training takes all of a machine."""


class NameTaken(InvalidRequest):
    """A training of this name has a checkpoint, or its folder was not made by the studio."""


class Trainings:
    """All visitors share them. They outlast the studio, which stops the running one when it ends."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder.expanduser().absolute()
        self._lock = threading.RLock()
        self._processes: dict[str, subprocess.Popen[bytes]] = {}
        self._stopped: set[str] = set()

    def names(self) -> list[str]:
        """The newest first."""
        found = sorted(self.folder.glob(f"[!.]*/{OPTIONS}"), key=lambda path: -path.stat().st_mtime)
        return [path.parent.name for path in found]

    def output(self, name: str) -> RunFolder:
        return RunFolder(self._folder_of(name) / "model")

    def base(self, name: str) -> str:
        """The catalog's name for its base, under which the result is launched."""
        return self._stored(name)["base"]

    def state(self, name: str) -> State:
        process = self._processes.get(name)
        if process and process.poll() is None:
            return "stopping" if name in self._stopped else "running"
        if self.output(name).is_finished():
            return "finished"
        return "failed" if process and name not in self._stopped else "stopped"

    def last_output(self, name: str) -> str:
        with suppress(FileNotFoundError, IndexError):
            return (self._folder_of(name) / LOG).read_text(encoding="utf-8", errors="replace").splitlines()[-1]
        return ""

    def start(self, name: str, base: str, lines: Sequence[Line], options: Mapping[str, object]) -> None:
        """`name` must be a checked voice name. `options` are those of the command."""
        with self._lock:
            self._check_idle()
            if (folder := self.folder / name).exists():
                earlier = RunFolder(folder / "model")
                if name not in self.names() or earlier.last_checkpoint() or earlier.is_finished():
                    raise NameTaken(f"It is in {folder}.")
                shutil.rmtree(folder)
            with creating_folder(folder) as new:
                _write_data(new, lines)
                stored = {"version": VERSION, "base": base, "options": options}
                (new / OPTIONS).write_text(json.dumps(stored, indent=2), encoding="utf-8")
            self.resume(name)

    def resume(self, name: str) -> None:
        with self._lock:
            self._check_idle()
            folder, options = self._folder_of(name), self._stored(name)["options"]
            command = [sys.executable, "-P", "-X", "utf8", "-m", "xinference_tts_plugin.cli", "finetune"]
            command += [str(folder / DATA), f"--output={self.output(name).path}"]
            command += [f"--{option}={value}" for option, value in options.items() if value is not None]
            with (folder / LOG).open("wb") as log:
                # In a session of its own, so that Ctrl-C reaches it once, through `close`.
                self._processes[name] = subprocess.Popen(
                    command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True
                )
            self._stopped.discard(name)

    def stop(self, name: str) -> None:
        with self._lock:
            if (process := self._processes.get(name)) and process.poll() is None:
                self._stopped.add(name)
                process.terminate()

    def close(self) -> None:
        for name, process in list(self._processes.items()):
            self.stop(name)
            try:
                process.wait(STOP_SECONDS)
            except subprocess.TimeoutExpired:
                process.kill()
                process.wait()

    def _folder_of(self, name: str) -> Path:
        if name not in self.names():  # it comes from a browser
            raise InvalidRequest(f"There is no training named {name[:80]!r}.")
        return self.folder / name

    def _stored(self, name: str) -> dict:
        stored = json.loads((self._folder_of(name) / OPTIONS).read_bytes())
        if stored["version"] > VERSION:
            raise InvalidRequest(f"The training {name!r} is from a newer release. Upgrade xinference-tts-plugin.")
        return stored

    def _check_idle(self) -> None:
        for name, process in self._processes.items():
            if process.poll() is None:
                raise AlreadyTraining(name)


def _write_data(folder: Path, lines: Sequence[Line]) -> None:
    (folder / "recordings").mkdir(parents=True)
    with (folder / DATA).open("w", encoding="utf-8") as file:
        for line in lines:
            assert line.audio is not None
            shutil.copyfile(line.audio, folder / (audio := f"recordings/{line.audio.name}"))
            print(json.dumps({"audio": audio, "text": line.text, "speaker": line.speaker}), file=file)
