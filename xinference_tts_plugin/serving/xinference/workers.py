"""The supervisor's check that a launch on our engine can only reach workers that have it.

A worker without it would say that the model does not exist or, for a name that it has too, run its own engine instead.
"""

import asyncio
from collections.abc import Iterable, Mapping
from typing import Any

from loguru import logger
from xoscar.errors import ActorNotExist, ServerClosed

from ... import catalog
from ...utils.wire import ENGINE, names_our_engine, runs_on_our_engine
from . import internals
from .hook import OFF_SWITCH

WORKER_TIMEOUT = 10.0  # seconds


def attach(supervisor: Any) -> None:
    internals.patch_supervisor(supervisor, _check_launch, _check_new_replica)


async def _check_launch(supervisor: Any, launch: Mapping[str, Any]) -> None:
    if (launch.get("model_type") or "").lower() != "audio":
        return
    default_engine = next(iter(internals.AUDIO_ENGINES.get(launch.get("model_name"), ())), None)
    if names_our_engine(launch.get("model_engine") or default_engine):
        await _check_workers(supervisor, launch.get("worker_ip") or _addresses(launch.get("replica_config") or ()))


async def _check_new_replica(supervisor: Any, launch: Mapping[str, Any]) -> None:
    uid = launch.get("model_uid")
    try:
        engine = launch.get("model_engine") or (await supervisor.describe_model(uid)).get("model_engine")
        ours = names_our_engine(engine)
    except Exception:  # its first replica is down, so check the workers if the model could be ours
        instances = await supervisor.get_instance_info(None, uid)
        ours = any(ENGINE in internals.AUDIO_ENGINES.get(instance["model_name"], ()) for instance in instances)
    if ours:
        await _check_workers(supervisor, _addresses(filter(None, [launch.get("replica_config")])))


def _addresses(replica_configs: Iterable[Any]) -> list[str]:
    return [device.worker_ip for config in replica_configs for device in config.devices]


async def _check_workers(supervisor: Any, addresses: str | list[str]) -> None:
    try:
        workers = internals.workers_at(supervisor, addresses)
    except ValueError:  # Xinference refuses an address that is not in the cluster itself
        return
    answers = await asyncio.gather(*map(_lacks_plugin, workers))
    if lacking := [worker.address for worker, lacks in zip(workers, answers, strict=True) if lacks]:
        raise ValueError(
            f"The engine {ENGINE} is missing on the worker at {' and '.join(lacking)}. Install xinference-tts-plugin "
            f"there, see that {OFF_SWITCH} is not set, and restart it. Or choose other workers with --worker-ip."
        )


async def _lacks_plugin(worker: Any) -> bool:
    lookups = asyncio.gather(*(worker.get_model_registration("audio", name) for name in catalog.entries()))
    try:
        specs = await asyncio.wait_for(asyncio.shield(lookups), WORKER_TIMEOUT)
    except (OSError, ServerClosed, ActorNotExist):  # a timeout too; one lost worker must not stop every launch
        logger.warning("The worker at {} did not say whether it has the engine {}.", worker.address, ENGINE)
        return False
    return not any(map(runs_on_our_engine, specs))
