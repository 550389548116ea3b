"""The Long text page."""

import math
import secrets
from concurrent.futures import wait
from dataclasses import dataclass, field
from functools import partial
from html import escape
from pathlib import Path

import gradio as gr

from ...audio.mastering import STANDARDS
from ...audio.subtitles import SUBTITLES
from ...books import Document, Output, Progress, Report, narrate, read_document
from ...books.script import write_script
from ...errors import InvalidRequest
from ...synthesizers import ServedSynthesizer
from ...text.segments import TextSettings
from ...utils.labels import clock, file_name
from ...utils.ranges import parse_ranges
from ..i18n import Translator
from ..notices import Notice, UserError
from ..page import Page, PageContext, PageEvent, Slot, Updates, link, menu, read_file
from ..visitors import Job, Visitor
from .controls import VoiceMenus, opening_words, speed_slider

CONTAINERS = ("mp3", "m4b", "opus", "flac", "wav")
ENCODINGS = ("utf-8", "utf-16", "gb18030", "big5", "shift_jis", "euc-jp", "euc-kr", "cp1250", "cp1251", "cp1252")
STAGES = {"speaking": "long.speaking", "assembling": "long.assembling"}


@dataclass
class Results:
    report: Report | None = None
    chapters: list[tuple[int, str, float]] = field(default_factory=list)  # number, title and seconds
    chapters_of: object = None  # the source that they were found in


class LongTextPage(Page):
    name = "long"

    def __init__(self, context: PageContext) -> None:
        super().__init__(context)
        with gr.Row():
            with gr.Column(scale=3):
                self._lay_out_source()
            with gr.Column(scale=2):
                self._lay_out_settings()
        self.keep(text=self.text, file=self.file, encoding=self.encoding, chapters=self.chapters)
        self.keep(format=self.format, subtitles=self.subtitles, master=self.master)
        source = [self.text, self.file, self.encoding]
        settings = [*self.speaker.menus, self.speed, self.format, self.subtitles, self.master, self.chapters]
        self.on(self.go.click, self._read, [*source, *settings])
        self.on(self.list.click, self._list, source)
        choices = [self.speaker.model.input, self.speaker.voice.input, self.master.input, self.encoding.input]
        inputs = [*self.speaker.menus, self.file, self.encoding, self.master]
        self.follow([*choices, self.file.change], inputs, [self.text, self.format, self.go])

    def _lay_out_source(self) -> None:
        self.text = self.add(
            gr.Textbox, "common.text", placeholder="long.placeholder", lines=8, max_lines=12, elem_id="long-text"
        )
        self.file = self.add(gr.File, "long.file", height=150, elem_id="document")
        with gr.Row(equal_height=True):
            self.encoding = self.add(gr.Dropdown, "long.encoding", interactive=True, min_width=120, elem_id="encoding")
            self.chapters = self.add(
                gr.Textbox, "long.chapters", placeholder="long.chapters_hint", min_width=120, elem_id="chapters"
            )
        self.list = self.add(gr.Button, "long.list", size="md", elem_id="list-chapters")
        self.contents = Slot("contents")

    def _lay_out_settings(self) -> None:
        self.speaker = VoiceMenus(self)
        self.speed = speed_slider(self)
        with gr.Row():
            self.format = self.add(gr.Dropdown, "common.format", choices=CONTAINERS, value="mp3", min_width=120)
            self.subtitles = self.add(
                gr.Dropdown, "long.subtitles", choices=list(SUBTITLES), value="srt", min_width=120
            )
            self.master = self.add(gr.Dropdown, "long.master", interactive=True, min_width=120, elem_id="master")
        with gr.Row():
            self.go = gr.Button(Translator()("long.go"), variant="primary", min_width=120, elem_id="read-aloud")
            self.add(gr.Button, "common.stop", elem_id="long-stop", elem_classes="stops", min_width=120)
        self.files = Slot("book-files")

    def view(self, visitor: Visitor, tr: Translator) -> dict[Slot, str]:
        report = visitor.state(Results).report
        measured = {one.file: one for one in report.measurements} if report else {}
        rows = []
        for path in report.files if report else ():
            verdict = ""
            if one := measured.get(path):
                key = "long.fails" if one.faults else "long.passes"
                verdict = (
                    f"<small>{escape(tr(key, rms=f'{one.levels.rms:.1f}', peak=f'{one.levels.peak:.1f}'))}</small>"
                )
            rows.append(f"<li>{link(path)}{verdict}</li>")
        card = f'<div class="card" data-reveal><h3>{escape(tr("long.files"))}</h3><ul>{"".join(rows)}</ul></div>'
        return {self.files: card if rows else ""}

    def refresh(self, event: PageEvent) -> Updates:
        tr, path, results = event.tr, event[self.file], event.visitor.state(Results)
        updates, abilities = self.speaker.updates(event)
        if abilities.get("designs") and not updates[self.speaker.hint]:
            updates[self.speaker.hint] = Notice("long.drifts").html(tr, closable=False)
        listed = results.chapters if results.chapters_of == (path, event[self.encoding]) else []
        rows = "".join(
            f"<tr><td>{n}</td><td>{escape(title)}</td><td>{clock(seconds)}</td></tr>" for n, title, seconds in listed
        )
        masters = [(tr("common.none"), ""), *((tr("long.per_chapter", name=name.upper()), name) for name in STANDARDS)]
        return updates | {
            self.encoding: menu(
                [(tr("language.auto"), ""), *zip(ENCODINGS, ENCODINGS, strict=True)], event[self.encoding]
            ),
            self.master: menu(masters, event[self.master]),
            self.format: gr.update(interactive=not event[self.master]),
            self.text: gr.update(interactive=not path, info=tr("long.file_wins") if path else ""),
            self.go: tr("long.go_file", name=Path(path).name) if path else tr("long.go"),
            self.contents: f"<table>{rows}</table>" if rows else "",
        }

    def _document(self, event: PageEvent) -> Document:
        if not (path := event[self.file]):
            text = event.required(self.text, "error.no_text")
            return read_document(text.encode(errors="replace"), f"{opening_words(text) or 'speech'}.txt", "utf-8")
        try:
            return read_document(read_file(path), Path(path).name, event[self.encoding] or None)
        except InvalidRequest as error:
            if "name its encoding" in str(error):
                raise UserError("error.encoding", error) from None
            raise

    def _list(self, event: PageEvent) -> None:
        def work(job: Job) -> None:
            job.tell(Notice("long.opening", kind="work"))
            document = self._document(event)
            script = write_script(document, TextSettings())
            results.chapters = [(one.number, one.title, one.estimated_seconds()) for one in script]
            results.chapters_of = event[self.file], event[self.encoding]
            job.tell(Notice("long.found", {"count": len(script)}))

        results = event.visitor.state(Results)
        results.chapters = []
        event.start("chapters", work)

    def _read(self, event: PageEvent) -> None:
        event.visitor.state(Results).report = None
        uid = self.speaker.uid(event)
        try:
            chapters = parse_ranges(event[self.chapters], "") if event[self.chapters].strip() else None
        except InvalidRequest:
            raise UserError("error.chapters") from None
        event.start("long", partial(self._narrate, event, uid, chapters))

    def _narrate(self, event: PageEvent, uid: str, chapters: set[int] | None, job: Job) -> None:
        def show(now: Progress) -> None:
            minutes = math.ceil(now.seconds_left / 60) if now.seconds_left else None
            percent = {"percent": round(100 * now.fraction)}
            job.tell(
                Notice(STAGES[now.stage], percent, kind="work", fraction=now.fraction, minutes_left=minutes, job="long")
            )

        job.tell(Notice("long.opening", kind="work", job="long"))
        document = self._document(event)
        model = ServedSynthesizer(self.server, uid)
        wait(filter(None, [job.previous]))  # for the work folder
        options = self.speaker.options(event) | {"speed": event[self.speed]}
        master = event[self.master] or None
        name = f"{file_name(document.title) or 'speech'}.{STANDARDS[master].format if master else event[self.format]}"
        # The work folder is the visitor's, so that after a stop or an edit only the rest is spoken.
        # The output folder is new each time, or the browser would serve its cached files.
        with self.scratch.using(job.visitor.token.encode()) as work, self.scratch.using(secrets.token_bytes()) as files:
            output = Output(files / name, subtitles=event[self.subtitles], master=master)
            book = narrate(
                document, model, output, work / "work", options, progress=show, stop=job.stop, chapters=chapters
            )
        if not job.stop.is_set():
            job.visitor.state(Results).report = book
        if book.flaws:
            job.tell(Notice("long.flawed", {"count": len(book.flaws)}, book.flaws[0].source, "error"))
        else:
            job.tell(Notice("long.done", {"minutes": f"{book.seconds / 60:.1f}"}))
