"""The output folder: the result at its top, and in `training/` all that is needed to watch a run and to resume it."""

import json
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from ..checkpoints.manifest import CHECKPOINTS, MANIFEST, RUN, TRAINING, Manifest, checkpoints_of, has_run
from ..errors import InvalidRequest
from ..utils.files import creating_folder, explaining_full_disk, sync_folder, write_file
from .dataset import Recording
from .settings import SCHEDULE, Settings

VERSION = 1
OPTIMIZER = "resume/optimizer.safetensors"  # in the newest checkpoint alone
INPUTS = {"base": "another base model", "data": "other recordings, transcripts or names"}
REPLACE = "Give another --output, or replace it with --overwrite."


@dataclass(frozen=True)
class StepRecord:
    step: int
    loss: float
    seconds: float
    validation_loss: float | None = None


def step_of(checkpoint: Path) -> int:
    return int(checkpoint.stem.removeprefix("step-"))


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.training = path / TRAINING
        self.curve = self.training / "loss.png"
        self._losses = self.training / "losses.jsonl"
        self.cache = self.training / "cache"  # if the shared one is turned off
        self._lock = self.training / ".lock"
        self._before_a_run = {self.training, self.cache, self._lock}

    def run(self) -> dict[str, Any] | None:
        """What the run was begun with: its `settings`, its `inputs`, and the number of `steps`."""
        if not has_run(self.path):
            return None
        try:
            run = json.loads((self.path / RUN).read_bytes())
            version = run["version"]
        except (ValueError, KeyError, TypeError):
            return {"settings": {}, "inputs": {}, "steps": 0}  # which matches no command
        if version > VERSION:
            raise InvalidRequest(f"The training in {self.path} is from a newer release. Upgrade xinference-tts-plugin.")
        return run

    def last_checkpoint(self) -> Path | None:
        return next(reversed(checkpoints_of(self.path)), None)

    def is_finished(self) -> bool:
        manifest, run = Manifest.find(self.path), self.run()
        return manifest is not None and (run is None or manifest.step == run["steps"])

    def sample(self, checkpoint: Path) -> Path:
        return self.training / "samples" / f"{checkpoint.name}.wav"

    def samples(self) -> list[Path]:
        return sorted((self.training / "samples").glob("step-*.wav"))

    def records(self) -> list[StepRecord]:
        """A line that a kill or a full disk cut short is left out."""
        lines = self._losses.read_text(encoding="ascii").split("\n")[:-1] if self._losses.exists() else []
        return [StepRecord(**json.loads(line)) for line in lines]

    def continues(self, settings: Settings, inputs: Mapping[str, str]) -> bool:
        """Whether a run goes on from what is here. It raises if starting anew would destroy something unasked.

        `inputs` are digests by the names of `INPUTS`, as far as they are known yet.
        """
        if self.path.exists() and not self.path.is_dir():
            raise InvalidRequest(f"{self.path} is a file. Give a new folder as --output.")
        run, has_result = self.run(), (self.path / MANIFEST).exists()
        if run is None and not has_result and self._foreign_files():
            raise InvalidRequest(f"{self.path} holds files that no training made. Give a new folder as --output.")
        if not has_result and self.last_checkpoint() is None:
            return False
        difference = _difference(run, settings, inputs) if run and self.last_checkpoint() else "no checkpoint left"
        if settings.overwrite:
            return not difference and not self.is_finished()
        if difference:
            raise InvalidRequest(f"{self.path} holds an earlier training, with {difference}. {REPLACE}")
        return True

    def _foreign_files(self) -> list[Path]:
        found = [*self.path.glob("*"), *self.training.glob("*")]
        return [path for path in found if path not in self._before_a_run and not path.name.startswith(".")]

    @contextmanager
    def locked(self) -> Iterator[None]:
        with explaining_full_disk(self.path):
            self.training.mkdir(parents=True, exist_ok=True)
            try:
                held = FileLock(self._lock).acquire(timeout=0)
            except Timeout:
                raise InvalidRequest(f"Another training is writing to {self.path}. Stop it, or wait for it.") from None
        with held:
            yield

    def clear(self, *, result: bool) -> None:
        """Remove an earlier run, and with `result` all at the top too. Its run.json stays, to mark the folder."""
        (self.path / MANIFEST).unlink(missing_ok=True)
        for checkpoint in checkpoints_of(self.path):
            _discard(checkpoint)
        for path in [*self.training.glob("*"), *(self.path.glob("[!.]*") if result else ())]:
            if path not in {*self._before_a_run, self.path / RUN}:
                _remove(path)

    def begin(self, settings: Settings, inputs: Mapping[str, str], steps: int, recordings: Iterable[Recording]) -> None:
        run = {"version": VERSION, "settings": settings.of_run(), "inputs": inputs, "steps": steps}
        write_file(self.path / RUN, json.dumps(run, indent=2).encode())
        lines = ({"audio": str(r.audio.absolute()), "text": r.text, "speaker": r.speaker} for r in recordings)
        data = "".join(json.dumps(line, ensure_ascii=False) + "\n" for line in lines)
        write_file(self.training / "data.jsonl", data.encode(errors="backslashreplace"))
        saved = step_of(checkpoint) if (checkpoint := self.last_checkpoint()) else 0
        write_file(self._losses, "".join(_line(record) for record in self.records() if record.step <= saved).encode())

    def record(self, record: StepRecord) -> None:
        with explaining_full_disk(self._losses), self._losses.open("a", encoding="ascii") as file:
            file.write(_line(record))

    @contextmanager
    def new_checkpoint(self, step: int, keep: int | None) -> Iterator[Path]:
        """A folder to fill. Afterwards only the newest `keep` checkpoints are left, or all of them."""
        with creating_folder(self.path / CHECKPOINTS / f"step-{step:06}") as folder:
            folder.mkdir(parents=True)
            yield folder
        older = checkpoints_of(self.path)[:-1]
        for checkpoint in older:
            shutil.rmtree((checkpoint / OPTIMIZER).parent, ignore_errors=True)
        for checkpoint in older[::-1][keep - 1 :] if keep else ():
            _discard(checkpoint)

    @contextmanager
    def new_result(self, step: int) -> Iterator[Path]:
        """A path to write the result to. Its files then move to the top, the manifest last: that marks it as whole."""
        staged = self.training / "result"
        _remove(staged)
        with creating_folder(staged) as folder:
            yield folder
            manifest = Manifest.find(folder) or Manifest()
            manifest.model_copy(update={"step": step}).write(folder)
        (self.path / MANIFEST).unlink(missing_ok=True)
        for path in sorted(staged.iterdir(), key=lambda path: path.name == MANIFEST):
            _remove(self.path / path.name)
            path.replace(self.path / path.name)
        staged.rmdir()
        sync_folder(self.path)


def _difference(run: Mapping[str, Any], settings: Settings, inputs: Mapping[str, str]) -> str | None:
    for name, digest in inputs.items():
        if run["inputs"].get(name) != digest:
            return INPUTS[name]
    for name, value in sorted(settings.of_run().items(), key=lambda item: item[0] in SCHEDULE):
        if (earlier := run["settings"].get(name)) != value and not (name in SCHEDULE and settings.resume):
            flag = "--" + name.replace("_", "-")
            given = f"{flag} {earlier}" if type(earlier) in (int, float, str) else f"another choice of {flag}"
            return given + (" (add --resume to go on from it with yours)" if name in SCHEDULE else "")
    return None


def _line(record: StepRecord) -> str:
    return json.dumps({name: value for name, value in asdict(record).items() if value is not None}) + "\n"


def _discard(checkpoint: Path) -> None:
    """It is renamed first, so that a kill cannot leave half of it."""
    doomed = checkpoint.with_name(".discarded")
    _remove(doomed)
    _remove(checkpoint.replace(doomed))


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
