"""The Voices page's form for a recording and its transcript."""

from __future__ import annotations

from concurrent.futures import Future
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import gradio as gr

from ...audio.clips import decode_clip, is_steady_noise
from ...errors import InvalidRequest
from ..notices import Notice, UserError
from ..page import PageEvent, Updates, read_file, url_of
from ..visitors import Job

if TYPE_CHECKING:
    from .voices import VoicesPage


class Cloning:
    def __init__(self, page: VoicesPage) -> None:
        self._page = page
        self.clip = page.add(
            gr.Audio, "voices.clip", sources=["upload", "microphone"], buttons=[], interactive=True, elem_id="clip"
        )
        self.example = page.add(gr.Dropdown, "voices.example", value=None, interactive=True, elem_id="example-clip")
        self.transcript = page.add(
            gr.Textbox, "voices.transcript", info="voices.transcript_hint", lines=2, elem_id="transcript"
        )
        self.owner = page.tie(self.transcript, self.clip)
        self.name = page.add(gr.Textbox, "voices.name", info="voices.consent", elem_id="clone-name")
        self.save = page.add(gr.Button, "voices.save", variant="primary", elem_id="save-clone")
        self.controls = [self.clip, self.example, self.transcript, self.owner]
        page.keep(clip=self.clip, transcript=self.transcript, clone_name=self.name)

    def connect(self) -> None:
        self._page.on(self.example.change, self._use_example, self.controls)
        self._page.on(self.save.click, self._save, [*self.controls, self.name, self._page.chosen])

    def updates(self, event: PageEvent) -> Updates:
        built_in = [voice["name"] for voice in self._page.watcher.snapshot.library if voice["kind"] == "built-in"]
        updates: Updates = {self.example: gr.update(choices=[(name, name) for name in built_in])}
        updates[self.transcript] = gr.update(placeholder="")
        if (path := event[self.clip]) and path == event[self.owner]:
            heard = self._heard(event, path)
            if not heard.done():
                updates[self.transcript]["placeholder"] = event.tr("voices.listening")
            elif not (event[self.transcript] or heard.exception()):
                updates[self.transcript]["value"] = heard.result()
        return updates

    def _heard(self, event: PageEvent, path: str) -> Future[str]:
        def listen(job: Job) -> str:
            job.tell(None)
            recording = read_file(path)
            if _is_noise(recording):
                job.tell(Notice("voices.noise", kind="error"))
                return ""  # Whisper would make up words
            return self._page.server.transcribe(recording)

        return event.visitor.once(path, event.page, listen)

    def _use_example(self, event: PageEvent) -> None:
        if voice := next(
            (one for one in self._page.watcher.snapshot.library if one["name"] == event[self.example]), None
        ):
            path = self._page.playable(voice["name"])
            event.visitor.once(path, event.page, lambda job: voice["transcript"])
            file = {
                "path": path,
                "url": url_of(path),
                "orig_name": Path(path).name,
                "meta": {"_type": "gradio.FileData"},
            }
            event.propose(self.clip, file)
            event.propose(self.example, None)

    def _save(self, event: PageEvent) -> None:
        path = event.required(self.clip, "error.no_clip")
        recording = read_file(path)
        is_noise = _is_noise(recording)
        name = self._page.free_name(event, self.name)
        if not ((saving := event.visitor.jobs.get(f"save {name}")) and saving.is_running):
            event.start(f"save {name}", partial(self._store, event, name, recording, is_noise))

    def _store(self, event: PageEvent, name: str, recording: bytes, is_noise: bool, job: Job) -> None:
        path = event[self.clip]
        transcript = event[self.transcript].strip() if event[self.owner] in ("", path) else ""
        if not transcript:
            heard = self._heard(event, path)
            job.tell(Notice("voices.listening", kind="work"))
            transcript = "" if heard.exception() else heard.result()
        self._page.save(event, name, recording, transcript=transcript)
        if is_noise or not transcript:
            job.tell(
                Notice("voices.saved_noise" if is_noise else "voices.saved_wordless", {"name": name}, kind="error")
            )
        else:
            job.tell(Notice("voices.saved", {"name": name}))


def _is_noise(recording: bytes) -> bool:
    try:
        return is_steady_noise(*decode_clip(recording))
    except InvalidRequest as error:
        raise UserError("error.bad_clip", error) from error
