"""Threads that share a kernel's tasks.

A frame is some 600 parallel loops of a few dozen microseconds. OpenMP's barriers either spin, and collapse when
another process takes a core, or sleep, and cost more than the loops. Here nobody waits for a thread that has not
started: each takes tasks from its own share and then from the others', so a descheduled thread holds nobody up.

The frames and the codec each have a lane for their loops, and the workers serve both.
"""

import functools
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from ..threads import thread_count
from .jit import entry, leaf
from .primitives import I64, TASK, atomic_add, atomic_load, atomic_store, atomic_swap, pause, run_task, yield_core

# A lane's shared int64 cells. Those that different threads write lie on different cache lines.
LINE = 16
ROUND, FUNCTION, ARGUMENTS, COUNT = 0, 1, 2, 3
WORKERS = 4  # in the first lane: how many have a core that no caller is using
TAKEN, DONE, SHARES = LINE, 2 * LINE, 3 * LINE  # then one line per thread: the tasks left in its share
SPINS, IDLE_YIELDS = 32, 6000  # a worker sleeps after a few idle milliseconds


@leaf
def _run_tasks(pool: np.ndarray, thread: int) -> None:
    threads, finished = (len(pool) - SHARES) // LINE, 0
    for turn in range(threads):
        share = (thread + turn) % threads
        cell = SHARES + share * LINE
        while atomic_load(pool, cell) > 0:
            left = atomic_add(pool, cell, -1)
            if left <= 0:
                break
            # The round cannot end before we report, so its description is safe to read only now.
            run_task(pool[FUNCTION], pool[ARGUMENTS], pool[COUNT] * (share + 1) // threads - left)
            finished += 1
    if finished:
        atomic_add(pool, DONE, finished)


@leaf
def _dispatch(pool: np.ndarray, count: int, function: int, arguments: int) -> None:
    threads = (len(pool) - SHARES) // LINE
    if count < 2 or threads < 2 or atomic_swap(pool, TAKEN, 1):  # another caller has the workers
        for index in range(count):
            run_task(function, arguments, index)
        return
    pool[FUNCTION], pool[ARGUMENTS], pool[COUNT], pool[DONE] = function, arguments, count, 0
    for share in range(threads):
        atomic_store(pool, SHARES + share * LINE, count * (share + 1) // threads - count * share // threads)
    atomic_store(pool, ROUND, pool[ROUND] + 1)
    _run_tasks(pool, 0)
    spins = 0
    while atomic_load(pool, DONE) < count:
        pause()
        spins += 1
        if spins % (8 * SPINS) == 0:
            yield_core()
    atomic_store(pool, TAKEN, 0)


@entry
def _worker_loop(lanes: np.ndarray, thread: int) -> None:
    """Work on each new round, until none has come for a while or a caller needs this core."""
    seen, spins = -1, 0
    while spins < SPINS * IDLE_YIELDS and thread <= atomic_load(lanes[0], WORKERS):
        latest = atomic_load(lanes[0], ROUND) + atomic_load(lanes[1], ROUND)
        if latest != seen:
            seen, spins = latest, 0
            _run_tasks(lanes[0], thread)
            _run_tasks(lanes[1], thread)
        pause()
        spins += 1
        if spins % SPINS == 0:
            yield_core()  # better to lose the core here than in the middle of a task


def parallel(body: Callable[..., None]) -> Any:
    """Turn `body(index, *arguments)` into `loop(pool, count, arguments)`, which kernels can call."""
    task = leaf(body)

    @intrinsic
    def loop(typing: Any, pool: Any, count: Any, arguments: Any) -> Any:
        def compiled(context: Any, dispatcher: Any, *argument_types: Any) -> Any:
            dispatcher.compile(argument_types)
            result = dispatcher.overloads[argument_types]
            context.add_linking_libs([result.library])
            return result.fndesc, result.signature

        def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
            packed = cgutils.alloca_once_value(builder, values[2])
            function = ir.Function(builder.module, TASK, builder.module.get_unique_name(body.__name__))
            function.linkage = "internal"
            inside = ir.IRBuilder(function.append_basic_block())
            unpacked = cgutils.unpack_tuple(inside, inside.load(inside.inttoptr(function.args[0], packed.type)))
            callee = compiled(context, task, types.int64, *map(types.unliteral, arguments))
            context.call_internal_no_propagate(inside, *callee, [function.args[1], *unpacked])
            inside.ret_void()
            addresses = builder.ptrtoint(function, I64), builder.ptrtoint(packed, I64)
            lead = compiled(context, _dispatch, pool, types.int64, types.int64, types.int64)
            context.call_internal(builder, *lead, [*values[:2], *addresses])

        return types.void(pool, types.int64, arguments), emit

    return loop


class ThreadPool:
    """The calling threads and their workers."""

    def __init__(self, threads: int) -> None:
        self.threads = threads
        self._lanes = np.zeros((2, SHARES + threads * LINE), np.int64)
        self._lanes[0, WORKERS] = threads - 1
        self._own = threading.local()
        self._wake_up = threading.Condition()
        self._asleep: set[int] = set()
        self._callers = 0
        for thread in range(1, threads):
            threading.Thread(target=self._serve, args=(thread,), name=f"tts-worker-{thread}", daemon=True).start()

    def wake(self) -> np.ndarray:
        """Wakes the workers, and gives the cells that this thread's kernels need for their parallel loops."""
        if self._asleep:
            with self._wake_up:
                if min(self._asleep, default=self.threads) <= self._lanes[0, WORKERS]:
                    self._asleep.clear()
                    self._wake_up.notify_all()
        return self._lanes[getattr(self._own, "lane", 0)]

    def use_second_lane(self) -> None:
        """For this thread, from now on."""
        self._own.lane = 1

    @contextmanager
    def calling(self) -> Iterator[None]:
        """This thread computes meanwhile. If another does too, a worker sleeps, so that no core is shared."""
        self._add_callers(1)
        try:
            yield
        finally:
            self._add_callers(-1)
            if self._callers:
                self.wake()

    def _add_callers(self, count: int) -> None:
        with self._wake_up:
            self._callers += count
            self._lanes[0, WORKERS] = self.threads - max(1, self._callers)

    def _serve(self, thread: int) -> None:
        while True:
            with self._wake_up:
                self._asleep.add(thread)
                self._wake_up.wait()
            _worker_loop(self._lanes, thread)


@functools.cache
def shared_pool() -> ThreadPool:
    """One for the process, so that its models never spin against each other."""
    return ThreadPool(thread_count())
