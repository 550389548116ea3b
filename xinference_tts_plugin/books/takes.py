"""Speaking the takes that a work folder lacks, and choosing among a segment's takes."""

import threading
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field

from ..client import Reply
from ..errors import InvalidRequest
from ..synthesizers import Synthesizer
from ..synthesizers.concurrent import run_all
from ..utils.progress import ProgressTracker
from .plan import SegmentRequest
from .workfolder import Choice, WorkFolder, take_name

NumberedTake = tuple[SegmentRequest, int]


@dataclass
class Recorder:
    synthesizer: Synthesizer
    work: WorkFolder
    concurrency: int
    tracker: ProgressTracker
    spoken: set[str] = field(default_factory=set)  # the keys that this run has made a take for

    def speak_missing(self, takes: Sequence[NumberedTake], stage: str) -> None:
        """Only the calling thread writes, so nothing is stored after a stop."""
        jobs = []
        for request, number in takes:
            found = self.work.find(take_name(request.key, number))
            if found is None or found.problem:
                jobs.append((request, number, found.attempt + 1 if found else 0))
        self.tracker.begin(stage, sum(take[0].size for take in takes), sum(job[0].size for job in jobs))

        def speak(job: tuple[SegmentRequest, int, int], cancel: threading.Event) -> Reply:
            request, number, attempt = job
            return self.synthesizer.speak(request.segment.spoken, request.options_for(number, attempt), cancel)

        replies = run_all(jobs, speak, self.concurrency, self.tracker.check, lambda job: [job[0].segment.voice])
        with closing(replies):
            for (request, number, attempt), reply in replies:
                self.work.store(take_name(request.key, number), reply.wav, attempt, reply.problem)
                self.spoken.add(request.key)
                self.tracker.advance(request.size)


def choose_takes(work: WorkFolder, keys: Mapping[int, str], retake: Iterable[int], use: Mapping[int, int]) -> None:
    """Records the user's wishes. `keys` go by the segments' numbers, and `use` gives a take's number for each."""
    choices = {}
    for key in (keys[number] for number in retake):
        earlier = work.choice(key)
        if work.find(work.used(key)):  # or else a run that asked for this take was stopped
            choices[key] = Choice(new := earlier.latest + 1, new, [new])
    for number, take in use.items():
        latest = work.choice(key := keys[number]).latest
        if not work.find(take_name(key, take)):
            raise InvalidRequest(f"Segment {number} has no take {take}. Its latest is take {latest}.")
        choices[key] = Choice(take, latest, [])
    work.choose(choices)
