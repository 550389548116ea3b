"""A kill or a full disk at each step of some writing, with no second process and no special file system."""

import errno
import os
from contextlib import contextmanager
from itertools import count

import pytest


def contents(folder):
    """Each file's bytes, and None for each folder."""
    paths = (path for path in folder.rglob("*") if path.name != ".lock")
    return {path.relative_to(folder): path.read_bytes() if path.is_file() else None for path in paths}


@contextmanager
def _before_each(calls, hook):
    def hooked(call):
        return lambda *arguments, **options: (hook(), call(*arguments, **options))[1]

    with pytest.MonkeyPatch.context() as patch:
        for name in calls:
            patch.setattr(os, name, hooked(getattr(os, name)))
        yield


def kills(folder, write):
    """Runs `write`, and then puts `folder` in each state in which a kill would have left it."""
    states = []
    with _before_each(["fsync", "replace", "rename", "unlink", "rmdir"], lambda: states.append(contents(folder))):
        write()
    for state in {repr(sorted(state.items())): state for state in states}.values():
        for path in sorted(folder.rglob("*"), reverse=True):
            path.rmdir() if path.is_dir() else path.unlink()
        for name, content in sorted(state.items()):
            (folder / name).mkdir() if content is None else (folder / name).write_bytes(content)
        yield


@contextmanager
def room_for(files):
    """The disk is full once this many files have been written."""
    written, fsync = count(), os.fsync

    def sync(descriptor):
        if not os.path.isdir(descriptor) and next(written) >= files:  # noqa: PTH112
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        fsync(descriptor)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "fsync", sync)
        yield
