"""What a book keeps between runs.

book.json                            the format's version, the book's seed and the chapter files that it wrote
takes/KEY.wav                        a finished segment, as 16-bit PCM at the model's rate
takes/KEY.ATTEMPT.PROBLEM.wav        one that was runaway or silent, which is used until a later attempt succeeds
"""

import io
import json
import re
import secrets
import wave
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from filelock import FileLock, Timeout

from ..errors import InvalidRequest, SynthesisFailed
from ..utils.files import PARTIAL, partial_of, write_file

VERSION = 1
TAKE = re.compile(r"(?P<key>\w+)(?:\.(?P<attempt>\d+)\.(?P<problem>\w+))?\.wav")


class Take(NamedTuple):
    path: Path
    attempt: int
    problem: str | None


class WorkFolder:
    """Open inside a `with` block, by one run at a time."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._manifest_path = path / "book.json"
        self._lock = FileLock(path / ".lock", timeout=0)
        self._manifest: dict[str, Any] = {}
        self._takes: dict[str, Take] = {}

    def __enter__(self) -> Self:
        self.path.mkdir(parents=True, exist_ok=True)
        if not self._manifest_path.exists() and any(not file.name.startswith(".") for file in self.path.iterdir()):
            raise InvalidRequest(f"{self.path} holds other files, so it cannot be the work folder. Name another.")
        try:
            self._lock.acquire()
        except Timeout:
            raise InvalidRequest(f"Another run is using {self.path}. Wait for it, or stop it.") from None
        try:
            self._open()
        except BaseException:
            self._lock.release()
            raise
        return self

    def __exit__(self, *exception: object) -> None:
        self._lock.release()

    def seed(self, chosen: int | None) -> int:
        """The book's seed. A chosen one is stored for later runs. None and -1 choose none."""
        if chosen not in (None, -1):
            self._update(seed=chosen)
        return int(self._manifest["seed"])

    def find(self, key: str) -> Take | None:
        return self._takes.get(key)

    def store(self, key: str, wav: bytes, attempt: int, problem: str | None) -> None:
        if _decode(wav) is None:
            raise SynthesisFailed("A segment came back as something other than a whole, mono, 16-bit WAV file.")
        path = self.path / "takes" / (f"{key}.{attempt}.{problem}.wav" if problem else f"{key}.wav")
        write_file(path, wav)
        self._keep(key, Take(path, attempt, problem))

    def read(self, key: str) -> tuple[np.ndarray, int]:
        """A take's samples and their rate."""
        path = self._takes[key].path
        if (decoded := _decode(path.read_bytes())) is None:
            path.unlink()
            raise SynthesisFailed(f"{path} was damaged and has been removed. Run again to speak that segment anew.")
        return decoded

    @contextmanager
    def replacing_chapter_files(self, folder: Path, names: list[str]) -> Iterator[None]:
        """After the block has written `names`, remove the files of chapters that have since been renamed or cut."""
        written = self._manifest.get("chapter_files", {})
        label = str(folder.resolve())
        stale = set(written.get(label, ())) - set(names)
        self._update(chapter_files={**written, label: [*stale, *names]})
        yield
        suffixes = {Path(name).suffix for name in names}
        kept = {(folder / name).stat().st_ino for name in names} - {0}  # where case is ignored, two names are one file
        for path in (folder / Path(name).name for name in stale):
            partial_of(path).unlink(missing_ok=True)
            if path.suffix in suffixes and path.exists() and path.stat().st_ino not in kept:
                path.unlink()
        self._update(chapter_files={**written, label: names})

    def _open(self) -> None:
        if not self._manifest_path.exists():
            self._update(version=VERSION, seed=secrets.randbits(31))
        try:
            self._manifest = json.loads(self._manifest_path.read_bytes())
            if (version := self._manifest["version"]) == VERSION:
                self.seed(None)  # raises if it is damaged
        except (KeyError, TypeError, ValueError):
            raise InvalidRequest(f"{self._manifest_path} is damaged. Delete the folder to start again.") from None
        if version != VERSION:
            raise InvalidRequest(f"{self.path} has format {version}, not {VERSION}. Upgrade, or name another folder.")
        (takes := self.path / "takes").mkdir(exist_ok=True)
        for leftover in [*takes.glob(f".*{PARTIAL}"), partial_of(self._manifest_path)]:
            leftover.unlink(missing_ok=True)
        names = filter(None, (TAKE.fullmatch(file.name) for file in takes.iterdir()))
        # A kill may have left two takes of a segment: one with no problem wins, and then the latest.
        for name in sorted(names, key=lambda name: (name["problem"] is None, int(name["attempt"] or 0))):
            self._keep(name["key"], Take(takes / name[0], int(name["attempt"] or 0), name["problem"]))

    def _keep(self, key: str, take: Take) -> None:
        if earlier := self._takes.get(key):
            earlier.path.unlink()
        self._takes[key] = take

    def _update(self, **fields: Any) -> None:
        self._manifest |= fields
        write_file(self._manifest_path, json.dumps(self._manifest).encode())


def _decode(wav: bytes) -> tuple[np.ndarray, int] | None:
    try:
        with wave.open(io.BytesIO(wav)) as file:
            header = file.getparams()
            pcm = file.readframes(header.nframes)
    except (wave.Error, EOFError):
        return None
    if (header.nchannels, header.sampwidth, len(pcm)) != (1, 2, 2 * header.nframes):
        return None
    return np.frombuffer(pcm, "<i2") / np.float32(32768), header.framerate
