"""The Long text page."""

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
from .controls import VoiceMenus, speed_slider
from .page import Page, PageContext, PageEvent, Updates, notice, progress, read_file, while_working

CONTAINERS = ("mp3", "m4b", "opus", "flac", "wav")
STAGES = {"speaking": "long.speaking", "assembling": "long.assembling"}


class LongTextPage(Page):
    def __init__(self, context: PageContext) -> None:
        super().__init__(context)
        self._stops: dict[str, threading.Event] = {}
        with gr.Row():
            with gr.Column(scale=3):
                self.text = self.add(
                    gr.Textbox,
                    "common.text",
                    placeholder="long.placeholder",
                    lines=10,
                    max_lines=16,
                    elem_id="long-text",
                )
                self.file = self.add(
                    gr.File, "long.file", file_types=[".txt", ".md", ".epub"], height=150, elem_id="document"
                )
            with gr.Column(scale=2):
                self.speaker = VoiceMenus(context, "long")
                self.speed = speed_slider(context)
                with gr.Row():
                    self.format = self.add(gr.Dropdown, "common.format", choices=CONTAINERS, value="mp3", min_width=120)
                    self.subtitles = self.add(
                        gr.Dropdown, "long.subtitles", choices=list(SUBTITLES), value="srt", min_width=120
                    )
                with gr.Row():
                    go = self.add(gr.Button, "long.go", variant="primary", min_width=120, elem_id="read-aloud")
                    stop = self.add(gr.Button, "common.stop", min_width=120)
                self.notice = gr.HTML(elem_id="long-notice")
                self.files = self.add(
                    gr.File, "long.files", file_count="multiple", interactive=False, visible=False, elem_id="book-files"
                )
        form = [self.text, self.file, *self.speaker.menus, self.speed, self.format, self.subtitles]
        self.on(go.click, self._read, form, [self.files])
        self.on(stop.click, self._stop)

    def refresh_on(self, triggers: list[Any]) -> None:
        self.on_refresh([*triggers, self.speaker.model.input], self._refresh, self.speaker.menus, [])

    def leave(self, session: str) -> None:
        if (stop := self._stops.pop(session, None)) is not None:
            stop.set()

    def _refresh(self, event: PageEvent) -> Updates:
        updates, abilities = self.speaker.updates(event)
        if event.session in self._stops:  # the notice shows its progress
            return updates
        if not abilities:
            return updates | {self.notice: notice(event.tr("error.no_model"))}
        return updates | {self.notice: notice(event.tr("long.drifts")) if abilities["designs"] else ""}

    def _stop(self, event: PageEvent) -> Updates:
        self.leave(event.session)
        return {}

    def _document(self, event: PageEvent) -> Document:
        if path := event[self.file]:
            return read_document(read_file(path), Path(path).name)
        return read_document(event.required(self.text, "error.no_text").encode(errors="replace"), "speech.txt")

    def _read(self, event: PageEvent) -> Iterator[Updates]:
        model = ServedSynthesizer(self.server, self.speaker.uid(event))
        document = self._document(event)
        options = self.speaker.options(event) | {"speed": event[self.speed]}
        reports = [Progress("speaking", 0.0, None)]
        stop = self._stops[event.session] = threading.Event()

        def read() -> Report:
            # The work folder lasts for the session, so that after a stop or an edit only the rest is spoken.
            # The output folder is new each time, or the browser would serve its cached files.
            with self.scratch.using(event.session.encode()) as work, self.scratch.using(secrets.token_bytes()) as files:
                output = Output(files / f"speech.{event[self.format]}", subtitles=event[self.subtitles])
                return narrate(document, model, output, work / "work", options, progress=reports.append, stop=stop)

        def report() -> Updates:
            latest = reports[-1]
            message = event.tr(STAGES[latest.stage], percent=round(100 * latest.fraction))
            if latest.seconds_left:
                message += " " + event.tr("long.left", minutes=math.ceil(latest.seconds_left / 60))
            return {self.notice: progress(message, latest.fraction), self.files: gr.update(visible=False)}

        try:
            book = yield from while_working(read, report)
        except Stopped:
            yield {self.notice: notice(event.tr("long.stopped"))}
            return
        finally:
            stop.set()  # in case the visitor has disconnected
            if self._stops.get(event.session) is stop:
                self.leave(event.session)
        done = notice(event.tr("long.done", minutes=f"{book.seconds / 60:.1f}"))
        if book.flaws:
            done = notice(event.tr("long.flawed", count=len(book.flaws)), book.flaws[0].source, kind="error")
        yield {self.notice: done, self.files: gr.update(value=list(map(str, book.files)), visible=True)}
