"""The supervisor's check that a launch on our engine can only reach workers that have it.

Such a worker would say that the model does not exist or, for a name that it has too, run its own engine instead.
"""

from __future__ import annotations

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Iterable, Mapping
from contextlib import suppress
from functools import wraps
from typing import Any

from ... import catalog
from ...utils.wire import ENGINE, names_our_engine
from .hook import OFF_SWITCH

ANSWER_WITHIN = 10.0  # seconds; a worker that is slower, or down, is left to Xinference

Method = Callable[..., Awaitable[Any]]
Candidates = Callable[[Any, Mapping[str, Any]], Awaitable[list[Any]]]


def attach(supervisor: Any) -> None:
    """Extend `xinference.core.supervisor`."""
    actor = supervisor.SupervisorActor
    actor._launch_builtin_model = _checked(actor._launch_builtin_model, _for_launch)
    actor._add_model_replica = _checked(actor._add_model_replica, _for_another_replica)


def _checked(method: Method, candidates: Candidates) -> Method:
    signature = inspect.signature(method)

    @wraps(method)
    async def check_and_call(actor: Any, *arguments: Any, **options: Any) -> Any:
        workers = []
        with suppress(Exception):  # a request that is wrong in any other way gets Xinference's own answer
            workers = await candidates(actor, signature.bind(actor, *arguments, **options).arguments)
        lacks = await asyncio.gather(*map(_lacks_plugin, workers))
        if bare := [worker.address for worker, lacking in zip(workers, lacks, strict=True) if lacking]:
            raise ValueError(
                f"The engine {ENGINE} is missing on the worker at {' and '.join(bare)}. Install xinference-tts-plugin "
                f"there, see that {OFF_SWITCH} is not set, and restart it. Or choose other workers with --worker-ip."
            )
        return await method(actor, *arguments, **options)

    return check_and_call


async def _for_launch(actor: Any, asked: Mapping[str, Any]) -> list[Any]:
    if asked["model_type"] != "audio":
        return []
    from xinference.model.audio import AUDIO_ENGINES

    if not names_our_engine(asked["model_engine"] or next(iter(AUDIO_ENGINES.get(asked["model_name"], ())), None)):
        return []
    if chosen := asked.get("worker_ip"):
        return actor._get_worker_refs_by_ip(chosen)
    return _placed(actor, asked.get("replica_config") or ())


async def _for_another_replica(actor: Any, asked: Mapping[str, Any]) -> list[Any]:
    engine = asked.get("model_engine") or (await actor.describe_model(asked["model_uid"])).get("model_engine")
    return _placed(actor, filter(None, [asked.get("replica_config")])) if names_our_engine(engine) else []


def _placed(actor: Any, replica_configs: Iterable[Any]) -> list[Any]:
    """The workers that these name, or else all."""
    workers = actor._worker_address_to_worker
    named = dict.fromkeys(device.worker_ip for config in replica_configs for device in config.devices)
    return [workers[address] for address in named or workers]


async def _lacks_plugin(worker: Any) -> bool:
    asking = asyncio.gather(*(worker.get_model_registration("audio", name) for name in catalog.entries()))
    try:
        specs = await asyncio.wait_for(asyncio.shield(asking), ANSWER_WITHIN)
    except Exception:
        return False
    return not any(names_our_engine(getattr(spec, "engine", None)) for spec in specs)
