"""Measures the cases."""

from __future__ import annotations

import argparse
import ctypes
import gc
import importlib
import multiprocessing
import pkgutil
import resource
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import Any

import psutil

from xinference_tts_plugin.errors import InvalidRequest

from .. import scaling
from . import Case

FACTOR = 10
MAX_GROWTH = 2.5 * FACTOR  # a square law gives 100
NOISE_SECONDS, NOISE_MEGABYTES = 0.01, 8.0  # a smaller cost counts as this much in a ratio
KILL_SECONDS, KILL_MEGABYTES = 120, 4000  # of CPU time and address space, so that a runaway harms nothing else


@dataclass(frozen=True)
class Cost:
    seconds: float
    megabytes: float
    refusal: str | None = None
    crash: str | None = None

    def __str__(self) -> str:
        return f"{self.seconds:.3f} s, {self.megabytes:.0f} MB"


def _measure_here(work: Callable[[Any], object], value: object, result: Connection) -> None:
    gc.freeze()  # a full collection would copy all of the parent's pages, once, and be charged to the work
    room = psutil.Process().memory_info().vms + KILL_MEGABYTES * 10**6
    for limit, bound in ((resource.RLIMIT_AS, room), (resource.RLIMIT_CPU, KILL_SECONDS), (resource.RLIMIT_CORE, 0)):
        resource.setrlimit(limit, (bound, bound))
    held, began, refusal, crash = _peak_megabytes(), time.process_time(), None, None
    try:
        work(value)
    except InvalidRequest as error:
        refusal = str(error)
    except Exception as error:
        crash = repr(error)
    result.send(Cost(time.process_time() - began, _peak_megabytes() - held, refusal, crash))


def _peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6


def measure(work: Callable[[Any], object], value: object) -> Cost:
    """In a forked child, whose peak memory starts afresh with the input already in place."""
    gc.collect()  # in the child, a finaliser could wait for threads that were not forked
    ctypes.CDLL(None).malloc_trim(0)  # or the child could reuse, unseen, what this process has freed
    result, sender = multiprocessing.Pipe(duplex=False)
    child = multiprocessing.get_context("fork").Process(target=_measure_here, args=(work, value, sender))
    child.start()
    sender.close()
    try:
        if result.poll(5 * KILL_SECONDS):
            return result.recv()
        return Cost(0, 0, crash="it hangs")
    except EOFError:
        return Cost(0, 0, crash=f"it died, or passed {KILL_SECONDS} s or {KILL_MEGABYTES} MB")
    finally:
        child.kill()
        child.join()


def growth(case: Case) -> tuple[list[str], str | None]:
    """The row's cells, and what is wrong."""
    if case.make is None:
        return [""] * 4, None
    case.work(case.make(max(1, case.usual // FACTOR)))  # imports and caches are not what is measured
    small, large = (measure(case.work, case.make(size)) for size in (case.usual, FACTOR * case.usual))
    time_ratio = large.seconds / max(small.seconds, NOISE_SECONDS)
    memory_ratio = large.megabytes / max(small.megabytes, NOISE_MEGABYTES)
    fault = small.crash or small.refusal or large.crash or large.refusal
    if not fault and max(time_ratio, memory_ratio) > MAX_GROWTH:
        fault = "the cost grows faster than the input"
    return [f"{case.usual:,}", str(small), str(large), f"{time_ratio:.1f}, {memory_ratio:.1f}"], fault


def refusal(case: Case) -> tuple[str, str | None]:
    if case.beyond is None:
        return "", None
    cost = measure(case.work, case.beyond())
    if cost.refusal is None:
        return str(cost), f"past the limit: {cost.crash or 'not refused'}"
    if cost.seconds > case.refusal_seconds or cost.megabytes > case.refusal_megabytes:
        return str(cost), f"a refusal may take {case.refusal_seconds:g} s and {case.refusal_megabytes:g} MB"
    return str(cost), None


def chosen(names: list[str]) -> Iterator[tuple[str, Case]]:
    modules = [found.name for found in pkgutil.iter_modules(scaling.__path__) if not found.name.startswith("_")]
    for name in names or modules:
        module, _, start = name.partition(".")
        cases = importlib.import_module(f".{module}", scaling.__name__).CASES if module in modules else []
        if not (cases := [case for case in cases if case.name.startswith(start)]):
            sys.exit(f"No case is named {name!r}. The modules are: {', '.join(modules)}.")
        yield from ((f"{module}.{case.name}", case) for case in cases)


def main() -> int:
    parser = argparse.ArgumentParser(description=scaling.__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME")
    cases, failed = list(chosen(parser.parse_args().names)), False
    print(f"| Case | Usual size | CPU time, peak memory | At {FACTOR} times the size | Ratios | Refusal | Verdict |")
    print("|---|---:|---:|---:|---:|---:|---|", flush=True)
    for name, case in cases:
        with tempfile.TemporaryDirectory() as tempfile.tempdir:
            (cells, slow), (refused, costly) = growth(case), refusal(case)
        tempfile.tempdir = None
        verdict = "; ".join(fault[:200] for fault in (slow, costly) if fault)
        print(f"| {' | '.join([name, *cells, refused, verdict or 'ok'])} |", flush=True)
        failed |= bool(verdict)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
