"""Reaching a model while some of its replicas are down.

Xinference takes half a minute to notice a lost worker, and longer to restart a model's process. Meanwhile it goes on
giving them their turn, and asks only the first replica what the model is.
"""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Mapping
from typing import Any, TypeVar

from xinference.api.model_request_logging import get_current_model_request_id
from xinference.core.exceptions import ModelNotReadyError
from xinference.core.rpc_context import correlate_model_ref
from xoscar.errors import ActorNotExist, ServerClosed

from ...errors import ModelLost

T = TypeVar("T")

PATIENCE = 1.0  # seconds for a worker to say where its replica is, before the others are asked
PROBE_EVERY, PROBE_WITHIN = 10.0, 30.0  # seconds; a machine that loses its power closes no connection

Description = Mapping[str, Any]

_described: dict[str, Description] = {}  # by uid, as last heard


async def describe(supervisor: Any, uid: str) -> Description | None:
    """None for a model that is not running, or is still being launched."""
    asking = asyncio.ensure_future(supervisor.describe_model(uid))
    try:
        _described[uid] = await asyncio.wait_for(asyncio.shield(asking), PATIENCE)
    except ModelNotReadyError:
        _described.pop(uid, None)
    except Exception:
        if not await supervisor.get_instance_info(None, uid):
            _described.pop(uid, None)
        elif uid not in _described and (listed := (await supervisor.list_models()).get(uid)):
            _described[uid] = listed
    finally:
        _abandon(asking)
    return _described.get(uid)


async def next_replica(supervisor: Any, uid: str, count: int) -> Any:
    """The actor whose turn it is or, if that one is down or slow to find, the first of the `count` that is up."""
    asked = [asyncio.ensure_future(supervisor.get_model(uid))]
    try:
        done, _ = await asyncio.wait(asked, timeout=PATIENCE)
        if not done or asked[0].exception():
            asked += [asyncio.ensure_future(supervisor.get_model(uid)) for _ in range(count)]
        for answer in asyncio.as_completed(asked):
            try:
                return correlate_model_ref(await answer, get_current_model_request_id())
            except Exception as error:
                cause = str(error) or type(error).__name__
        raise ModelNotReadyError(f"No replica of {uid!r} can speak now. Try again shortly. The cause: {cause}")
    finally:
        for asking in asked:
            _abandon(asking)


async def outcome(replica: Any, call: asyncio.Future[T]) -> T:
    """Wait for a call for as long as its replica lives. Cancelling this leaves the call running."""
    try:
        while not (await asyncio.wait([call], timeout=PROBE_EVERY))[0]:
            probe = asyncio.ensure_future(replica.get_pid())
            try:
                if not (await asyncio.wait([call, probe], timeout=PROBE_WITHIN, return_when="FIRST_COMPLETED"))[0]:
                    raise ModelLost(f"The model's process has not answered for {PROBE_WITHIN:.0f} s. Try again.")
            finally:
                _abandon(probe)
        return call.result()
    except (ServerClosed, ActorNotExist, ConnectionError) as error:
        raise ModelLost("The model's process ended before it had answered. Try again.") from error


async def answer(replica: Any, call: Awaitable[T]) -> T:
    """The same, but a cancellation goes on to the replica."""
    task = asyncio.ensure_future(call)
    try:
        return await outcome(replica, task)
    finally:
        _abandon(task)


def _abandon(call: asyncio.Future[Any]) -> None:
    """Cancel without waiting, since an actor call may swallow a cancellation. Its error concerns nobody now."""
    call.cancel()
    call.add_done_callback(lambda done: done.cancelled() or done.exception())
