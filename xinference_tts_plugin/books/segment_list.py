"""The work folder's list of segments, from which a producer picks those to take again."""

import re
from collections.abc import Iterable, Mapping, Sequence

from ..errors import InvalidRequest
from ..utils.files import write_file
from ..utils.labels import clock, one_line
from .assembly import Placement
from .plan import ChapterPlan
from .workfolder import WorkFolder

NAME = "segments.txt"
HEADER = "Number, start, end, take, its file in takes/, and the text. Speak one again with --retake NUMBER."

_ROW = re.compile(r"^ *(\d+) .*? take \d+ +([0-9a-f]{32})", re.MULTILINE)


def write_list(
    work: WorkFolder, book: Sequence[ChapterPlan], placements: Mapping[int, Placement], doubts: Mapping[str, str]
) -> None:
    """A chapter that this run did not write has no times."""
    lines = [HEADER]
    for chapter in book:
        first = placements.get(chapter.requests[0].number)
        lines += "", one_line(f"Chapter {chapter.number}: {chapter.title}" + (f" ({first.file})" if first else ""))
        for request in chapter.requests:
            place, take = placements.get(request.number), work.find(name := work.used(request.key))
            times = [f"{clock(time)}.{int(10 * time) % 10}" for time in place[1:]] if place else ["-", "-"]
            file = take.path.name if take else name
            columns = f"{request.number:>6}  {times[0]:>9}  {times[1]:>9}  take {work.choice(request.key).used}  {file}"
            lines.append(f"{columns}  {one_line(request.segment.source)}")
            if doubt := (take and take.problem) or doubts.get(request.key):
                lines.append(f"{'':8}Doubtful: {doubt}")
    write_file(work.path / NAME, "".join(f"{line}\n" for line in lines).encode())


def listed_keys(work: WorkFolder, book: Sequence[ChapterPlan], numbers: Iterable[int]) -> dict[int, str]:
    """The segments that the user means. An edit may have moved them since the list was written."""
    planned = {request.number: request.key for chapter in book for request in chapter.requests}
    path = work.path / NAME
    rows = _ROW.findall(path.read_text("utf-8", "replace")) if path.exists() else []
    listed = {int(number): key for number, key in rows} or planned
    current = set(planned.values())
    keys = {}
    for number in numbers:
        if number not in listed:
            raise InvalidRequest(f"There is no segment {number}. {path} numbers them from 1 to {max(listed)}.")
        if listed[number] not in current:
            raise InvalidRequest(
                f"The text, voice or options of segment {number} have changed since {path} was written. "
                "Repeat that run's options, or run once without naming segments."
            )
        keys[number] = listed[number]
    return keys
