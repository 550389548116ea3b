"""One thread per model that batches the segments of all requests, frame by frame."""

from ..backends import Placement, place
from ..modeling.family import Family, FrameFamily, SegmentFamily
from .frames import FrameWorker
from .job import Job, Listener
from .loop import Engine
from .segments import SegmentWorker

__all__ = ["Engine", "FrameWorker", "Job", "Listener", "start_engine"]


def start_engine(family: Family, placement: Placement, max_batch: int | None, max_requests: int) -> Engine:
    if isinstance(family, FrameFamily):
        return Engine(FrameWorker(family, place(family, placement, max_batch)), max_requests)
    assert isinstance(family, SegmentFamily)
    return Engine(SegmentWorker(family), max_requests)
