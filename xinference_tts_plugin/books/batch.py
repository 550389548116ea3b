"""Speaks prompts into named files, and only those that changed.

The folder's journal has a line of JSON for each finished file: the format's version, the name, and a hash of
everything that affects its audio.
"""

import json
import threading
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from filelock import FileLock, Timeout

from ..audio import save
from ..client import Reply
from ..errors import InvalidRequest
from ..synthesizers import Synthesizer
from ..synthesizers.concurrent import CONCURRENCY, run_all
from ..text.markup.parser import voices_mentioned
from ..text.segments import voice_names
from ..utils.progress import Progress, ProgressTracker
from .plan import CLIP_OPTIONS, RANDOM_SPEAKER_OPTIONS, as_texts, digest
from .prompts import Prompt, blaming
from .workfolder import samples_of

VERSION = 1
JOURNAL = ".xinference-tts-batch.jsonl"


class BatchReport(NamedTuple):
    spoken: int
    reused: int
    flaws: list[tuple[Prompt, str]]  # runaway or silent. Their files are written, and the next run tries them again.


class _Job(NamedTuple):
    prompt: Prompt
    options: dict[str, Any]
    key: str


def speak_prompts(
    prompts: Sequence[Prompt],
    synthesizer: Synthesizer,
    folder: Path,
    options: Mapping[str, Any],
    *,
    concurrency: int = CONCURRENCY,
    progress: Callable[[Progress], object] | None = None,
) -> BatchReport:
    """A prompt's own options override `options`."""
    for prompt in prompts:
        if not (folder / prompt.name).resolve().is_relative_to(folder.resolve()):
            raise InvalidRequest(f"{prompt.place}: a link leads {str(prompt.name)!r} out of {folder}. Remove the link.")
        with blaming(prompt.place):
            voice_names(prompt.text, synthesizer.info["tags"])  # refuses bad markup
    voice_content = cache(synthesizer.voice_content)

    def job(prompt: Prompt) -> _Job:
        replaced = CLIP_OPTIONS if "voice" in prompt.options else ()
        asked = {name: value for name, value in options.items() if name not in replaced} | prompt.options
        if asked.keys().isdisjoint({"prompt_speech", *RANDOM_SPEAKER_OPTIONS}):
            asked.setdefault("voice", "default")
        voices = [voice_content(name) for name in filter(None, [asked.get("voice"), *voices_mentioned(prompt.text)])]
        return _Job(prompt, asked, digest(synthesizer.identity, voices, as_texts(asked), prompt.text))

    def speak(job: _Job, cancel: threading.Event) -> Reply:
        with blaming(job.prompt.place):
            return synthesizer.speak(job.prompt.text, job.options, cancel)

    tracker = ProgressTracker(progress, None)
    flaws = []
    with _journal(folder) as (finished, record):
        jobs = [
            one
            for one in map(job, prompts)
            if finished.get(str(one.prompt.name)) != one.key or not (folder / one.prompt.name).is_file()
        ]
        tracker.begin("speaking", len(prompts), len(jobs))
        with closing(run_all(jobs, speak, concurrency, tracker.check, _settings)) as replies:
            for (prompt, asked, key), reply in replies:
                (path := folder / prompt.name).parent.mkdir(parents=True, exist_ok=True)
                record(prompt, "")  # after a kill, the new file must not pass for the old text
                save(path, *samples_of(reply.wav), keep_rate="sample_rate" in asked)
                if reply.problem:
                    flaws.append((prompt, reply.problem))
                else:
                    record(prompt, key)
                tracker.advance(1)
    return BatchReport(len(jobs), len(prompts) - len(jobs), flaws)


def _settings(job: _Job) -> list[Hashable]:
    """Each option, and each voice and language, is tried alone first."""
    return [(name, value) if name in ("voice", "language") else name for name, value in job.options.items()]


@contextmanager
def _journal(folder: Path) -> Iterator[tuple[dict[str, str], Callable[[Prompt, str], None]]]:
    """The finished files' hashes by name, and a function that adds one."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / f"{JOURNAL}.lock", timeout=0).acquire()
    except Timeout:
        raise InvalidRequest(f"Another run is using {folder}. Wait for it, or stop it.") from None
    with lock, (folder / JOURNAL).open("a+", encoding="ascii", errors="replace") as file:
        file.seek(0)
        finished = {}
        for line in file:
            with suppress(ValueError, KeyError, TypeError):  # a line that a kill cut short only costs a prompt
                if (entry := json.loads(line))["version"] == VERSION:
                    finished[entry["name"]] = entry["hash"]

        def record(prompt: Prompt, key: str) -> None:
            file.write("\n" + json.dumps({"version": VERSION, "name": str(prompt.name), "hash": key}))
            file.flush()

        yield finished, record
