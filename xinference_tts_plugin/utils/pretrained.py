"""The helper models that run in transformers."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ..errors import CheckpointError


def from_pretrained(processor: Any, model: Any, name: str, purpose: str, advice: str) -> tuple[Any, Any]:
    """Instances of these two classes, from a hub id or a folder."""

    def load(**source: bool) -> tuple[Any, Any]:
        with quiet():
            loaded = model.from_pretrained(name, **source).float().eval()
            return processor.from_pretrained(name, **source), loaded

    try:
        try:
            return load(local_files_only=True)  # once it is on the disk, nothing touches the network
        except OSError:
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
