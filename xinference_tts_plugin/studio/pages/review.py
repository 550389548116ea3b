"""The Train page's recordings: an upload as a table in which transcripts and speakers can be corrected."""

import secrets
import shutil
from collections import Counter
from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import gradio as gr

from ...audio import decode_clip, encode
from ...errors import InvalidRequest
from ...training.dataset import MAX_SECONDS, read_recording, seconds_of
from ...training.layouts import Line, read_lines
from ...utils.labels import one_line
from ..i18n import Translator
from ..notices import Notice, UserError
from ..page import EVENT, Page, PageEvent, Slot, Updates, player, read_file
from ..visitors import Job

COLUMNS = ("voices.clip", "voices.transcript", "train.speaker")


@dataclass(frozen=True)
class Upload:
    lines: dict[str, Line]  # those that can be used, by the name in the table
    unusable: list[Line]
    seconds: float


@dataclass
class Suggestions:
    """What the studio has put into the table, by the recording's name."""

    uploaded: dict[str, set[tuple[str, str]]] = field(default_factory=dict)  # transcripts and speakers
    heard: dict[str, str] = field(default_factory=dict)


class Review:
    """The table holds the transcripts. Its first column leads to the recordings, which the browser cannot choose."""

    def __init__(self, page: Page) -> None:
        self._page, self._scratch = page, page.scratch
        self.files = page.add(gr.File, "train.files", file_count="multiple", height=170, elem_id="train-files")
        self.summary = Slot("train-summary")
        with gr.Column(visible=False) as self.panel:
            self.table = page.add(
                gr.Dataframe,
                "train.table",
                headers=[Translator()(key) for key in COLUMNS],
                type="array",
                interactive=True,
                static_columns=[0],
                column_widths=["24%", "56%", "20%"],
                wrap=True,
                max_height=360,
                buttons=[],
                elem_id="train-table",
            )
            self.player = Slot("train-clip")
            self.listen = page.add(gr.Button, "train.transcribe", elem_id="train-transcribe")
        self.selected = gr.Textbox(visible="hidden")
        self.inputs = [self.files, self.table]
        page.keep(files=self.files, table=self.table)

    def connect(self) -> None:
        def name_of(chosen: gr.SelectData) -> str:
            return str(chosen.row_value[0]) if chosen.row_value else ""

        self._page.on(self.listen.click, self._transcribe, self.inputs)
        self.table.select(name_of, None, self.selected, **EVENT)

    def lines(self, event: PageEvent) -> list[Line]:
        """As the visitor has corrected them. Corrections stay when files are added or taken away."""
        upload, suggestions = self._upload(event), event.visitor.state(Suggestions)
        rows = {row[0]: (row[1], row[2]) for row in _rows(event[self.table]) if len(row) > 2}
        lines = []
        for name, line in upload.lines.items() if upload else ():
            (uploaded := suggestions.uploaded.setdefault(name, set())).add((line.text, line.speaker))
            text, speaker = rows[name] if name in rows and rows[name] not in uploaded else (line.text, line.speaker)
            lines.append(replace(line, text=text or suggestions.heard.get(name, ""), speaker=speaker))
        return lines

    def updates(self, event: PageEvent) -> Updates:
        tr = event.tr
        if not (upload := self._upload(event)):
            return {self.summary: "", self.panel: gr.update(visible=False)}
        updates: Updates = {self.summary: _summary(upload, tr), self.panel: gr.update(visible=bool(upload.lines))}
        rows = [[line.source, line.text, line.speaker] for line in self.lines(event)]
        headers, table = [tr(key) for key in COLUMNS], event[self.table]
        if _rows(table) != rows or table["headers"] != headers:
            updates[self.table] = {"headers": headers, "data": rows}
        line = upload.lines.get(event[self.selected])
        if line and line.audio and line.audio.exists():
            wav = encode(*decode_clip(line.audio.read_bytes(), MAX_SECONDS), "wav")
            return updates | {self.player: player(self._scratch.offer(f"{line.audio.stem}.wav", wav), line.source, tr)}
        return updates | {self.player: ""}

    def _upload(self, event: PageEvent) -> Upload | None:
        """None until the files have been checked."""
        if not (paths := tuple(map(Path, event[self.files] or ()))):
            return None
        checked: Future[Upload] = event.visitor.once(paths, event.page, partial(self._checked, paths))
        return checked.result() if checked.done() and not checked.exception() else None

    def _checked(self, paths: tuple[Path, ...], job: Job) -> Upload:
        job.tell(Notice("train.checking", kind="work"))
        ((name, count),) = Counter(path.name for path in paths).most_common(1)
        if count > 1:
            raise UserError("error.same_file", name)
        with self._scratch.using(secrets.token_bytes()) as folder:
            for path in paths:
                if not path.exists():
                    raise UserError("error.expired")
                shutil.copyfile(path, folder / path.name)
            usable, unusable, seconds = {}, [], 0.0
            for line in read_lines(folder, confined=True):
                try:
                    if line.problem or line.audio is None:
                        raise InvalidRequest(line.problem)
                    if (name := one_line(line.audio.name)) in usable:
                        raise InvalidRequest(f"An earlier line names {name} too.")
                    seconds += seconds_of(read_recording(line.audio))
                    usable[name] = replace(line, source=name, text=one_line(line.text), speaker=one_line(line.speaker))
                except InvalidRequest as error:
                    unusable.append(replace(line, problem=str(error)))
        job.tell(None)
        return Upload(usable, unusable, seconds)

    def _transcribe(self, event: PageEvent) -> None:
        """What Whisper hears goes only into cells that are still empty."""

        def work(job: Job) -> None:
            heard = {}
            try:
                for number, line in enumerate(missing):
                    if job.stop.is_set():
                        break
                    job.tell(Notice("voices.listening", kind="work", fraction=number / len(missing), job="transcribe"))
                    heard[line.source] = self._page.server.transcribe(read_file(str(line.audio)))
            finally:
                event.visitor.state(Suggestions).heard |= heard
            job.tell(None)

        missing = [line for line in self.lines(event) if not line.text]
        event.start("transcribe", work)


def _rows(table: Any) -> list[list[str]]:
    return [[one_line(str(cell or "")) for cell in row] for row in table["data"]] if table else []


def _summary(upload: Upload, tr: Translator) -> str:
    notices = [Notice("train.found", {"count": len(upload.lines), "minutes": f"{upload.seconds / 60:.1f}"})]
    notices += (UserError("train.unusable", line.problem, name=line.source).notice for line in upload.unusable)
    return "".join(notice.html(tr, closable=False) for notice in notices)
