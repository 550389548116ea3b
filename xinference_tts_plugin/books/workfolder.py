"""What a book keeps between runs.

book.json                        the format's version, the seed, the chapter files, and the segments with several takes
segments.txt                     the segments' numbers, times and text, for people to read
takes/KEY.wav                    a segment's first take, as 16-bit PCM at the model's rate
takes/KEY_N.wav                  its take number N
takes/NAME.ATTEMPT.PROBLEM.wav   a take that was runaway or silent, which is used until a later attempt succeeds
heard/HASH.txt                   what a Whisper model heard in a take
"""

import hashlib
import io
import json
import re
import secrets
import wave
from collections.abc import Iterator, Mapping, Sequence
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


class Choice(NamedTuple):
    """The takes of one segment, by their numbers."""

    used: int = 1
    latest: int = 1
    candidates: Sequence[int] = (1,)  # among which a proof chooses. There are none once the user has chosen.


def take_name(key: str, number: int) -> str:
    return key if number == 1 else f"{key}_{number}"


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

    def choice(self, key: str) -> Choice:
        return Choice(**self._manifest.get("choices", {}).get(key, {}))

    def choose(self, choices: Mapping[str, Choice]) -> None:
        if changed := {key: choice._asdict() for key, choice in choices.items() if choice != self.choice(key)}:
            self._update(choices=self._manifest.get("choices", {}) | changed)

    def used(self, key: str) -> str:
        """The name of the take that goes into the book."""
        return take_name(key, self.choice(key).used)

    def find(self, name: str) -> Take | None:
        return self._takes.get(name)

    def heard(self, name: str, listener: str) -> Path:
        """Where a take's transcript is kept. It goes by the sound, since a take's file can be replaced."""
        sound = hashlib.sha256(listener.encode() + self._takes[name].path.read_bytes())
        return self.path / "heard" / f"{sound.hexdigest()[:32]}.txt"

    def store(self, name: str, wav: bytes, attempt: int, problem: str | None) -> None:
        samples_of(wav)
        path = self.path / "takes" / (f"{name}.{attempt}.{problem}.wav" if problem else f"{name}.wav")
        write_file(path, wav)
        self._keep(name, Take(path, attempt, problem))

    def read(self, name: str) -> tuple[np.ndarray, int]:
        """A take's samples and their rate."""
        path = self._takes[name].path
        if (decoded := _decode(path.read_bytes())) is None:
            path.unlink()
            raise SynthesisFailed(f"{path} was damaged and has been removed. Run again to speak that segment anew.")
        return decoded

    @contextmanager
    def replacing_chapter_files(self, folder: Path, names: list[str]) -> Iterator[None]:
        """After the block, remove the files of chapters that are not among `names`: they were renamed or cut."""
        written = self._manifest.get("chapter_files", {})
        label = str(folder.resolve())
        stale = set(written.get(label, ())) - set(names)
        self._update(chapter_files={**written, label: [*stale, *names]})
        yield
        # Where case is ignored, two names are one file.
        suffixes = {Path(name).suffix for name in names}
        kept = {path.stat().st_ino for name in names if (path := folder / name).exists()} - {0}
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
                self.seed(None)  # these raise if it is damaged
                for key in self._manifest.get("choices", {}):
                    self.choice(key)
        except (AttributeError, KeyError, TypeError, ValueError):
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

    def _keep(self, name: str, take: Take) -> None:
        if earlier := self._takes.get(name):
            earlier.path.unlink()
        self._takes[name] = take

    def _update(self, **fields: Any) -> None:
        self._manifest |= fields
        write_file(self._manifest_path, json.dumps(self._manifest).encode())


def samples_of(wav: bytes) -> tuple[np.ndarray, int]:
    """A synthesizer's answer, and its rate."""
    if (decoded := _decode(wav)) is None:
        raise SynthesisFailed("Speech came back as something other than a whole, mono, 16-bit WAV file.")
    return decoded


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
