"""What is slow to compute from a recording, kept on disk by the recording's content."""

import zipfile
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from filelock import FileLock

from ..errors import TrainingFailed
from ..utils.disk_cache import configured_cache
from ..utils.files import replacing

VERSION = 1


@dataclass(frozen=True)
class RecordingCache:
    folder: Path

    @classmethod
    def configured(cls, otherwise: Path) -> "RecordingCache":
        """Beside the cached weights, or in `otherwise` if that cache is turned off."""
        weights = configured_cache()
        return cls(otherwise if weights is None else weights.folder / f"recordings-v{VERSION}")

    def get(self, kind: str, digest: str, compute: Callable[[], Mapping[str, object]]) -> dict[str, np.ndarray]:
        """`kind` names what is computed, and by which model. A damaged entry is computed again."""
        path = self.folder / kind / f"{digest}.npz"
        with suppress(OSError, ValueError, EOFError, zipfile.BadZipFile), path.open("rb") as file:
            return dict(np.load(file))
        arrays = {name: np.asarray(value) for name, value in compute().items()}
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(self.folder / ".lock"), replacing(path) as written:
                np.savez(written, **arrays)  # type: ignore[arg-type]
        except OSError as error:
            advice = "XINFERENCE_TTS_CACHE_DIR names another folder."
            raise TrainingFailed(
                f"Cannot keep the codes in {self.folder}: {str(error.strerror).rstrip('.')}. {advice}"
            ) from error
        return arrays
