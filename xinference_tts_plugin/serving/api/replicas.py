"""Calling a model's replicas, some of which may be down.

Xinference takes half a minute to notice a lost worker, and longer to restart a model's process. Meanwhile it keeps
them in the rotation, and asks only the first replica to describe the model.
"""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Mapping
from contextlib import suppress
from typing import Any, TypeVar

from xoscar.errors import ActorNotExist, ServerClosed

from ...errors import ModelLost, SynthesisFailed
from ..replica.messages import AudioChunk, ReplicaRequest
from ..xinference import internals

T = TypeVar("T")

LOOKUP_TIMEOUT = 1.0  # seconds for a worker to say where its replica is, before the others are asked
PROBE_EVERY, PROBE_WITHIN = 10.0, 30.0  # seconds; a machine that loses its power closes no connection

_described: dict[str, Mapping[str, Any]] = {}  # the latest description of each model, by uid
_releases: set[asyncio.Task[None]] = set()  # the event loop does not keep its tasks alive


async def exists(supervisor: Any, uid: str) -> bool:
    """Whether any engine runs or is launching this model, as far as we know."""
    return bool(
        uid in _described or await supervisor.get_instance_info(None, uid) or uid in await supervisor.list_models()
    )


async def describe(supervisor: Any, uid: str) -> Mapping[str, Any] | None:
    """None for a model that is not running, or is still being launched."""
    if not await exists(supervisor, uid):  # describing it would log a traceback
        return None
    lookup = asyncio.ensure_future(supervisor.describe_model(uid))
    try:
        _described[uid] = await asyncio.wait_for(asyncio.shield(lookup), LOOKUP_TIMEOUT)
    except internals.ModelNotReadyError:
        _described.pop(uid, None)
    except Exception:
        if not await supervisor.get_instance_info(None, uid):
            _described.pop(uid, None)
        elif uid not in _described and (listed := (await supervisor.list_models()).get(uid)):
            _described[uid] = listed
    finally:
        _cancel(lookup)
    return _described.get(uid)


async def next_replica(supervisor: Any, uid: str, count: int) -> Any:
    """The next in the rotation. If it is down or slow to find, the first of all `count` replicas that answers."""
    lookups = [asyncio.ensure_future(supervisor.get_model(uid))]
    try:
        done, _ = await asyncio.wait(lookups, timeout=LOOKUP_TIMEOUT)
        if not done or lookups[0].exception():
            lookups += [asyncio.ensure_future(supervisor.get_model(uid)) for _ in range(count)]
        for answer in asyncio.as_completed(lookups):
            try:
                return internals.correlate_model_ref(await answer, internals.get_current_model_request_id())
            except Exception as error:
                cause = str(error) or type(error).__name__
        message = f"No replica of {uid!r} can speak now. Try again shortly. The cause: {cause}"
        raise internals.ModelNotReadyError(message)
    finally:
        for lookup in lookups:
            _cancel(lookup)


async def chunks(replica: Any, request: ReplicaRequest) -> AsyncGenerator[AudioChunk]:
    """A request's reply up to its last chunk. Cancelling or closing this stops the replica's work.

    It goes through the actor's own `speech`, so Xinference's request limits, metrics and out-of-memory handling apply.
    """
    speech = replica.speech(input="", voice="", stream=request.live, tts_request=request)
    if not request.live:
        yield AudioChunk.unpack(await call(replica, speech))
        return
    opening = asyncio.ensure_future(speech)  # never cancelled, or a stream that had just opened would leak its slot
    lost = False
    try:
        stream = await _wait_while_alive(replica, opening)
        while (packed := await call(replica, anext(stream, None))) is not None:
            chunk = AudioChunk.unpack(packed)
            yield chunk
            if chunk.last:
                return
        raise SynthesisFailed("The model stopped before the end of the speech.")
    except ModelLost:
        lost = True
        raise
    finally:
        release = asyncio.create_task(_release(replica, request, opening))
        _releases.add(release)
        release.add_done_callback(_releases.discard)
        if not lost:
            with suppress(ModelLost):
                await _wait_while_alive(replica, release)


async def call(replica: Any, method: Awaitable[T]) -> T:
    """Await a replica's method, or raise `ModelLost`. A cancellation goes on to the replica."""
    task = asyncio.ensure_future(method)
    try:
        return await _wait_while_alive(replica, task)
    finally:
        _cancel(task)


async def _wait_while_alive(replica: Any, task: asyncio.Future[T]) -> T:
    """Cancelling this leaves the task running."""
    try:
        while not (await asyncio.wait([task], timeout=PROBE_EVERY))[0]:
            probe = asyncio.ensure_future(replica.get_pid())
            try:
                if not (await asyncio.wait([task, probe], timeout=PROBE_WITHIN, return_when="FIRST_COMPLETED"))[0]:
                    raise ModelLost(f"The model's process has not answered for {PROBE_WITHIN:.0f} s. Try again.")
            finally:
                _cancel(probe)
        return task.result()
    except (ServerClosed, ActorNotExist, ConnectionError) as error:
        raise ModelLost("The model's process ended before it had answered. Try again.") from error


async def _release(replica: Any, request: ReplicaRequest, opening: Awaitable[Any]) -> None:
    with suppress(Exception):  # a refused request holds nothing, and nor does a process that has died
        stream = await opening
        await asyncio.gather(replica.cancel_stream(request.id), internals.close_stream(replica, stream))


def _cancel(task: asyncio.Future[Any]) -> None:
    """Cancel without waiting, since an actor call may swallow a cancellation, and discard any error."""
    task.cancel()
    task.add_done_callback(lambda done: done.cancelled() or done.exception())
