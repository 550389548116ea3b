"""The Train page's recordings: an upload as a table in which transcripts and speakers can be corrected."""

import secrets
import shutil
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import gradio as gr

from ..audio import decode_clip, encode
from ..errors import InvalidRequest
from ..training.dataset import MAX_SECONDS, read_recording, seconds_of
from ..training.layouts import Line, read_lines
from ..utils.labels import one_line
from .i18n import Translator
from .page import EVENT, Page, PageEvent, Updates, UserError, notice, progress, read_file

COLUMNS = ("voices.clip", "voices.transcript", "train.speaker")


@dataclass(frozen=True)
class Upload:
    lines: dict[str, Line]  # those that can be used, by the name in the table
    unusable: list[Line]
    seconds: float


class Review:
    """The table holds the transcripts. Its first column leads to the recordings, which the browser cannot choose."""

    def __init__(self, page: Page) -> None:
        self._page, self._scratch = page, page.scratch
        self.files = page.add(gr.File, "train.files", file_count="multiple", height=170, elem_id="train-files")
        self.summary = gr.HTML(elem_id="train-summary")
        self.upload = gr.State(None)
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
            self.player = page.add(gr.Audio, "voices.clip", interactive=False, buttons=[], elem_id="train-clip")
            self.listen = page.add(gr.Button, "train.transcribe", elem_id="train-transcribe")
        self.inputs = [self.upload, self.table]

    def connect(self) -> None:
        outputs = [self.upload, self.table, self.summary, self.panel]
        self._page.on(self.files.change, self._read, [self.files, *self.inputs], outputs, trigger_mode="always_last")
        self._page.on(self.listen.click, self._transcribe, self.inputs, [self.table])
        self.table.select(self._play, self.upload, self.player, **EVENT)

    def lines(self, event: PageEvent) -> list[Line]:
        """As the visitor has corrected them."""
        known = event[self.upload].lines if event[self.upload] else {}
        rows = ([one_line(str(cell or "")) for cell in row] for row in event[self.table])
        return [replace(known[name], text=text, speaker=speaker) for name, text, speaker, *_ in rows if name in known]

    def _read(self, event: PageEvent) -> Iterator[Updates]:
        """Corrections stay when files are added or taken away."""
        if not (paths := list(map(Path, event[self.files] or ()))):
            yield {self.upload: None, self.summary: "", self.panel: gr.update(visible=False), self._page.notice: ""}
            return
        yield {self._page.notice: notice(event.tr("train.checking"))}
        upload = self._checked(paths)
        corrected = {line.source: line for line in self.lines(event) if line != event[self.upload].lines[line.source]}
        lines = [corrected.get(name, line) for name, line in upload.lines.items()]
        yield {
            self.upload: upload,
            self.table: _table(lines, event.tr),
            self.summary: _summary(upload, event.tr),
            self.panel: gr.update(visible=bool(lines)),
            self._page.notice: "",
        }

    def _checked(self, paths: list[Path]) -> Upload:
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
        return Upload(usable, unusable, seconds)

    def _transcribe(self, event: PageEvent) -> Iterator[Updates]:
        """The table is locked meanwhile, so that nothing typed is overwritten."""
        lines, message = self.lines(event), event.tr("voices.listening")
        try:
            for number, line in enumerate(lines):
                if not line.text:
                    locked = gr.update(interactive=False)
                    yield {self._page.notice: progress(message, number / len(lines)), self.table: locked}
                    lines[number] = replace(line, text=self._page.server.transcribe(read_file(str(line.audio))))
        except Exception:
            yield {self.table: _table(lines, event.tr)}
            raise
        yield {self.table: _table(lines, event.tr), self._page.notice: ""}

    def _play(self, upload: Upload | None, chosen: gr.SelectData) -> Any:
        line = upload.lines.get(str(chosen.row_value[0])) if upload and chosen.row_value else None
        if line is None or line.audio is None or not line.audio.exists():
            return gr.skip()
        return self._scratch.offer("recording.wav", encode(*decode_clip(line.audio.read_bytes(), MAX_SECONDS), "wav"))


def _table(lines: list[Line], tr: Translator) -> dict[str, Any]:
    rows = [[line.source, line.text, line.speaker] for line in lines]
    return gr.update(value={"headers": [tr(key) for key in COLUMNS], "data": rows}, interactive=True)


def _summary(upload: Upload, tr: Translator) -> str:
    found = notice(tr("train.found", count=len(upload.lines), minutes=f"{upload.seconds / 60:.1f}"))
    return found + "".join(
        notice(tr("train.unusable", name=line.source), line.problem, kind="error") for line in upload.unusable
    )
