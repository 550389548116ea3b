"""The helper models that run in transformers."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from ..errors import CheckpointError


def hub_caches() -> list[str | None]:
    """Where Hugging Face's files may lie: in this process's cache, which is None, or in the usual one.

    Xinference moves the cache of its processes, which would then miss what the command line has downloaded.
    """
    if "HF_HUB_CACHE" in os.environ or "HUGGINGFACE_HUB_CACHE" not in os.environ:
        return [None]
    return [None, str(Path(os.environ.get("HF_HOME") or "~/.cache/huggingface", "hub").expanduser())]


def from_pretrained(processor: Any, model: Any, name: str, purpose: str, advice: str) -> tuple[Any, Any]:
    """Instances of these two classes, from a hub id or a folder."""

    def load(**source: object) -> tuple[Any, Any]:
        with quiet():
            loaded = model.from_pretrained(name, **source).float().eval()
            return processor.from_pretrained(name, **source), loaded

    try:
        for cache in hub_caches():
            with suppress(OSError):  # once it is on the disk, nothing touches the network
                return load(local_files_only=True, cache_dir=cache)
        return load()
    except (OSError, ValueError) as error:
        raise CheckpointError(f"Cannot load {name} {purpose}: {str(error).splitlines()[0]} {advice}") from error


@contextmanager
def quiet() -> Iterator[None]:
    """Silence transformers' advice and progress bars, and leave its settings as they were."""
    from transformers.utils import logging

    verbosity = logging.get_verbosity()
    bars = logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()
