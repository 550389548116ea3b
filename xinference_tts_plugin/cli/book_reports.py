"""What `xinference-tts book` prints."""

from __future__ import annotations

import json
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import typer

from ..errors import SynthesisFailed
from ..utils.labels import clock, describe_flaw, one_line, shortened
from ..utils.progress import say

if TYPE_CHECKING:
    from ..books import Document, Report
    from ..books.script import ChapterScript


def print_dry_run(document: Document, script: Sequence[ChapterScript], speed: float) -> None:
    from ..text.comparing import words

    say(one_line(document.title + (f", by {document.author}" if document.author else "")))
    rows = [
        (str(one.number), len(words(" ".join(one.spoken))), one.estimated_seconds() / speed, shortened(one.title, 100))
        for one in script
    ]
    rows.append(("All", sum(row[1] for row in rows), sum(row[2] for row in rows), ""))
    say(f"{'Chapter':>7}  {'Words':>9}  {'About':>8}  Title")
    for number, count, seconds, title in rows:
        say(f"{number:>7}  {count:>9,}  {clock(seconds):>8}  {title}".rstrip())
    for line in describe_skipped(document):
        say(line)


def print_json(document: Document, script: Sequence[ChapterScript]) -> None:
    chapters = [{"title": chapter.title, "spoken": chapter.spoken} for chapter in script]
    book = {"title": document.title, "author": document.author, "chapters": chapters}
    typer.echo(json.dumps(book, ensure_ascii=False, indent=2).encode(errors="replace"))  # UTF-8 in any locale


def describe_skipped(document: Document) -> list[str]:
    return [
        f"Skipped: {kind}" + (f" ({passages:,})" if passages > 1 else "") + (f": {opening}" if opening else "")
        for kind, passages, opening in document.skipped
    ]


def print_report(report: Report, written: Path, segment_list: Path, proofed: bool) -> None:
    """Raises if a segment or a file went wrong."""
    length = clock(round(report.seconds))
    say(f"{written}: {length} of speech. Segments: {report.spoken} spoken, {report.reused} reused.")
    for file, levels, faults in report.measurements:
        room_tone = f"{levels.head:.1f} s and {levels.tail:.1f} s of room tone at {levels.noise:.0f} dB"
        figures = [f"RMS {levels.rms:.1f} dB", f"peak {levels.peak:.1f} dB", *[room_tone] * (levels.head >= 1)]
        say(f"{file.name}: {', '.join(figures)}: {'FAILS on ' + ', '.join(faults) if faults else 'passes'}")
    if proofed:
        say(f"Proof: {len(report.doubts)} doubtful. {segment_list} lists every segment for --retake.")
    for number, doubt in report.doubts:
        say(f"Segment {number}: {doubt.file} {describe_flaw(doubt.problem, doubt.source, doubt.start)}")
    for flaw in report.flaws:
        typer.echo(f"{flaw.file} {describe_flaw(flaw.problem, flaw.source, flaw.start)}", err=True)
    if report.flaws:
        raise SynthesisFailed(f"{len(report.flaws)} of the segments went wrong. Run again to retry only those.")
    if failed := sum(bool(measured.faults) for measured in report.measurements):
        raise SynthesisFailed(f"{failed} of the files miss their levels. Listen to them, and retake what is wrong.")
