"""The Long text page."""

from __future__ import annotations

import math
import secrets
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gradio as gr

from ..audio.subtitles import SUBTITLES
from ..books import Document, Output, Progress, Report, Stopped, narrate, read_document
from ..synthesizers import ServedSynthesizer
from .controls import Cast, speed_slider
from .page import Frame, Page, Updates, Visit, notice, progress, read_file, while_working

CONTAINERS = ("mp3", "m4b", "opus", "flac", "wav")
STAGES = {"speaking": "long.speaking", "assembling": "long.assembling"}


class LongTextPage(Page):
    def __init__(self, frame: Frame) -> None:
        super().__init__(frame)
        self._stops: dict[str, threading.Event] = {}
        with gr.Row():
            with gr.Column(scale=3):
                self.text = self.add(
                    gr.Textbox,
                    label="common.text",
                    placeholder="long.placeholder",
                    lines=10,
                    max_lines=16,
                    elem_id="long-text",
                )
                self.file = self.add(
                    gr.File, label="long.file", file_types=[".txt", ".md", ".epub"], height=150, elem_id="document"
                )
            with gr.Column(scale=2):
                self.cast = Cast(frame, "long")
                self.speed = speed_slider(frame)
                with gr.Row():
                    self.format = self.add(
                        gr.Dropdown, label="common.format", choices=CONTAINERS, value="mp3", min_width=120
                    )
                    self.subtitles = self.add(
                        gr.Dropdown, label="long.subtitles", choices=list(SUBTITLES), value="srt", min_width=120
                    )
                with gr.Row():
                    go = self.add(gr.Button, value="long.go", variant="primary", min_width=120, elem_id="read-aloud")
                    halt = self.add(gr.Button, value="common.stop", min_width=120)
                self.notice = gr.HTML(elem_id="long-notice")
                self.files = self.add(
                    gr.File,
                    label="long.files",
                    file_count="multiple",
                    interactive=False,
                    visible=False,
                    elem_id="book-files",
                )
        form = [self.text, self.file, *self.cast.menus, self.speed, self.format, self.subtitles]
        self.on(go.click, self._read, form, [self.files])
        self.on(halt.click, self._stop)

    def refresh_on(self, triggers: list[Any]) -> None:
        self.on_refresh([*triggers, self.cast.model.input], self._refresh, self.cast.menus, [])

    def leave(self, session: str) -> None:
        if (stop := self._stops.pop(session, None)) is not None:
            stop.set()

    def _refresh(self, visit: Visit) -> Updates:
        updates, abilities = self.cast.updates(visit)
        if visit.session in self._stops:  # the notice shows its progress
            return updates
        remark = "error.no_model" if not abilities else "long.drifts" if abilities["designs"] else None
        return updates | {self.notice: notice(visit.words(remark)) if remark else ""}

    def _stop(self, visit: Visit) -> Updates:
        self.leave(visit.session)
        return {}

    def _document(self, visit: Visit) -> Document:
        if path := visit[self.file]:
            return read_document(read_file(path), Path(path).name)
        return read_document(visit.required(self.text, "error.no_text").encode(errors="replace"), "speech.txt")

    def _read(self, visit: Visit) -> Iterator[Updates]:
        speaker, document = ServedSynthesizer(self.server, self.cast.uid(visit)), self._document(visit)
        options, reports = self.cast.options(visit) | {"speed": visit[self.speed]}, [Progress("speaking", 0.0, None)]
        stop = self._stops[visit.session] = threading.Event()

        def read() -> Report:
            # The work is the visitor's own, so that after a stop or an edit only the rest is spoken. The files are
            # new each time, or a browser would download those that it has cached.
            with self.scratch.using(visit.session.encode()) as work, self.scratch.using(secrets.token_bytes()) as files:
                output = Output(files / f"speech.{visit[self.format]}", subtitles=visit[self.subtitles])
                return narrate(document, speaker, output, work / "work", options, progress=reports.append, stop=stop)

        def report() -> Updates:
            latest = reports[-1]
            message = visit.words(STAGES[latest.stage], percent=round(100 * latest.fraction))
            if latest.seconds_left:
                message += " " + visit.words("long.left", minutes=math.ceil(latest.seconds_left / 60))
            return {self.notice: progress(message, latest.fraction), self.files: gr.update(visible=False)}

        try:
            book = yield from while_working(read, report)
        except Stopped:
            yield {self.notice: notice(visit.words("long.stopped"))}
            return
        finally:
            stop.set()  # if it is the caller who has hung up
            if self._stops.get(visit.session) is stop:
                self.leave(visit.session)
        done = notice(visit.words("long.done", minutes=f"{book.seconds / 60:.1f}"))
        if book.flaws:
            done = notice(visit.words("long.flawed", count=len(book.flaws)), book.flaws[0].source, kind="error")
        yield {self.notice: done, self.files: gr.update(value=list(map(str, book.files)), visible=True)}
