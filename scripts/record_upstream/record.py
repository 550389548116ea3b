"""Write one family's tensor lists, then its recordings. Runs in that family's environment, without our model code."""

from __future__ import annotations

import sys
import tempfile
from collections.abc import Callable
from functools import partial
from importlib import import_module
from pathlib import Path
from types import ModuleType

import numpy as np
import torch
from safetensors.torch import load_file

from tests import tiny
from tests.support.signals import snr_db
from tests.tiny.seeded import noise, save_tensors
from tests.upstream import released, tensor_lists
from tests.upstream.cases import CASES, MIN_SNR_DB, Case

from .common import Recording

# A case is kept only if it comes out the same after each weight is changed by about this share, which is some
# 300 times float32's rounding. So no argmax or quantiser is near a tie that another processor could break otherwise.
JITTER, TRIALS = 2e-5, 3
WEIGHT_SUFFIXES = (".safetensors", ".pth", ".pt", ".bin")


def write_lists(recorder: ModuleType, kind: str, write_configs: Callable[[Path], object], destination: Path) -> None:
    family, variant = tiny.family_of(kind)
    with tempfile.TemporaryDirectory() as folder:
        write_configs(Path(folder))
        for file, (origin, shapes) in recorder.list_tensors(Path(folder)).items():
            tensor_lists.write(destination / f"{family.weight_files(variant)[file]}.txt", shapes, origin)


def jitter(path: Path, trial: int) -> None:
    tensors = load_file(path) if path.suffix == ".safetensors" else torch.load(path, weights_only=True)
    for name, tensor in tensors.items():
        if tensor.is_floating_point():
            tensors[name] = (tensor * (1 + JITTER * noise(f"{name} {trial}", tensor.shape))).float()
    path.unlink()  # it may still be mapped
    save_tensors(path, tensors)


def speak_all(recorder: ModuleType, kind: str, cases: list[Case], trial: int | None = None) -> list[Recording]:
    with tempfile.TemporaryDirectory() as name:
        folder = tiny.build(kind, Path(name))
        if trial is not None:
            for path in [path for path in folder.rglob("*") if path.suffix in WEIGHT_SUFFIXES]:
                jitter(path, trial)
        return list(map(recorder.load(folder), cases))


def fault(case: Case, recording: Recording, jittered: list[Recording]) -> str | None:
    frames = recording.codes.shape[1]
    if (frames < case.max_frames) != case.kind.endswith("-ending"):
        return f"it has {frames} of {case.max_frames} frames, but the ending kinds, and only they, must stop early"
    for other in jittered:
        if not np.array_equal(other.codes, recording.codes):
            return "its codes are near a tie"
        if recording.audio is not None and snr_db(recording.audio, other.audio) < MIN_SNR_DB + 10:
            return "its audio is too sensitive to rounding"
    return None


def save(case: Case, recording: Recording) -> None:
    arrays = {"codes": recording.codes.astype(np.int16)}
    if recording.audio is not None:
        # float16 halves the size, and keeps about 70 dB.
        arrays |= {"audio": recording.audio.astype(np.float16), "sample_rate": np.array(recording.sample_rate)}
    case.path.parent.mkdir(parents=True, exist_ok=True)
    np.savez_compressed(case.path, **arrays)


def main(prefix: str) -> int:
    torch.set_grad_enabled(False)
    torch.set_num_threads(1)
    recorder = import_module(f"{__package__}.{prefix.partition('-')[0]}")
    for kind in released.KINDS:
        if kind.startswith(prefix):
            write_lists(recorder, kind, partial(released.write_configs, kind), tensor_lists.RELEASED)
    failed = False
    for kind in dict.fromkeys(case.kind for case in CASES if case.kind.startswith(prefix)):
        family, variant = tiny.family_of(kind)
        write_lists(recorder, kind, partial(family.write_configs, variant), tensor_lists.TINY)
        cases = [case for case in CASES if case.kind == kind]
        runs = [speak_all(recorder, kind, cases, trial) for trial in (None, *range(TRIALS))]
        for case, recording, *jittered in zip(cases, *runs, strict=True):
            if reason := fault(case, recording, jittered):
                print(f"{case}: not saved, as {reason}. Change its text or its clip.")
                failed = True
            else:
                save(case, recording)
                print(f"{case}: {recording.codes.shape[1]} frames")
    return int(failed)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
