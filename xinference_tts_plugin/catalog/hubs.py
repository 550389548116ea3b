"""Checkpoints from Hugging Face or ModelScope, kept in each hub's own cache."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..errors import CheckpointError, unknown
from ..utils.pretrained import hub_caches
from .entry import HUBS, Entry, Source


def download(entry: Entry, hub: str | None = None) -> Path:
    """The model's folder. Only what the cache lacks is downloaded, and a complete cache needs no network."""
    return _fetch(entry, hub, entry.files, entry.contents)


def download_part(entry: Entry, part: str, hub: str | None = None) -> Path:
    """The folder that holds one of the model's `on_demand` parts."""
    return _fetch(entry, hub, entry.on_demand[part], entry.on_demand[part])


def missing(folder: Path, contents: Sequence[str]) -> list[str]:
    # Both hubs give a file its name only once all of it has arrived.
    return [name for name in contents if not (folder / name).is_file()]


def cached(entry: Entry, hub: str, patterns: Sequence[str] | None, contents: Sequence[str]) -> Path | None:
    """A folder that has all of `contents`, in this hub's cache or else in another's.

    Xinference picks a hub by what the network answers, so its choice may change from one launch to the next.
    """
    for name in sorted(entry.hubs, key=lambda name: name != hub):
        for cache in hub_caches() if name == "huggingface" else [None]:
            with suppress(Exception):  # each hub has its own errors for an empty cache; any other recurs in a download
                folder = _snapshot(name, entry.hubs[name], patterns, offline=True, cache=cache)
                if not missing(folder, contents):
                    return folder
    return None


def _fetch(entry: Entry, hub: str | None, patterns: Sequence[str] | None, contents: Sequence[str]) -> Path:
    hub = _choose_hub(entry, hub)
    source = entry.hubs[hub]
    if folder := cached(entry, hub, patterns, contents):
        return folder

    others = "".join(f", use the {other} hub (XINFERENCE_MODEL_SRC={other})" for other in entry.hubs if other != hub)
    failure = f"Could not download {entry.name} ({source.id}) from {hub}"
    advice = f"Check the connection and try again{others}, or give the path of a folder that holds the model."
    try:
        folder = _snapshot(hub, source, patterns, offline=False)
    except Exception as error:  # each hub and each of its HTTP libraries has errors of its own
        check_access(entry, hub, error)
        raise CheckpointError(f"{failure}: {_cause(error)}. {advice}") from error
    # A hub that cannot be reached answers with whatever an interrupted download left in the cache.
    if absent := missing(folder, contents):
        raise CheckpointError(f"{failure}: {', '.join(absent)} did not arrive. {advice}")
    return folder


def check_access(entry: Entry, hub: str, error: BaseException) -> None:
    """If a download failed with `error` because the model is gated, raise one that says how to get access."""
    from huggingface_hub.errors import GatedRepoError, HfHubHTTPError

    for cause in _causes(error):
        is_refusal = isinstance(cause, HfHubHTTPError) and getattr(cause.response, "status_code", 0) in (401, 403)
        if isinstance(cause, GatedRepoError) or (entry.gated and is_refusal):
            raise CheckpointError(
                f"Could not download {entry.name}, because it is gated. Sign in at "
                f"https://huggingface.co/{entry.hubs[hub].id} and accept its terms. Then make a token at "
                "https://huggingface.co/settings/tokens, set HF_TOKEN to it where the model is loaded, and start that "
                "program again."
            ) from error


def _choose_hub(entry: Entry, hub: str | None) -> str:
    hub = (hub or os.environ.get("XINFERENCE_MODEL_SRC") or "auto").lower()
    if hub == "auto":  # Xinference's word for no preference
        hub = HUBS[0]
    if hub not in HUBS:
        raise unknown("hub", hub, HUBS)
    if hub not in entry.hubs:
        raise CheckpointError(
            f"{entry.name} is not on {hub}. Use the hub {' or '.join(entry.hubs)}, "
            "or give the path of a folder that holds the model."
        )
    return hub


def _snapshot(
    hub: str, source: Source, patterns: Sequence[str] | None, offline: bool, cache: str | None = None
) -> Path:
    if hub == "modelscope":
        from modelscope import snapshot_download
    else:
        from huggingface_hub import snapshot_download

    allowed = list(patterns) if patterns else None
    where: dict[str, Any] = {"local_files_only": offline, **({"cache_dir": cache} if cache else {})}
    return Path(snapshot_download(source.id, revision=source.revision, allow_patterns=allowed, **where))


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__


def _cause(error: BaseException) -> str:
    """The first line of the innermost error, since the outer ones only say that the cache has no copy."""
    *_, innermost = _causes(error)
    return str(innermost).strip().split("\n")[0].rstrip(".") or type(innermost).__name__
