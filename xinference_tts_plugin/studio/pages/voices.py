"""The Voices page."""

import json
from collections.abc import Mapping
from typing import Any

import gradio as gr

from ...audio import decode_clip, encode
from ...errors import InvalidRequest, SpeechError
from ...utils.labels import file_name
from ...voices.names import fold
from ...voices.voice import check_voice_name
from ..notices import Notice, UserError, notice_of
from ..page import Page, PageContext, PageEvent, Slot, Updates, menu, player
from .cloning import Cloning
from .designing import Designing


class VoicesPage(Page):
    name = "voices"

    def __init__(self, context: PageContext) -> None:
        super().__init__(context)
        with gr.Row():
            with gr.Column(), self.add(gr.Accordion, "voices.clone"):
                self.cloning = Cloning(self)
            with gr.Column(), self.add(gr.Accordion, "voices.design"):
                self.designing = Designing(self)
            with gr.Column(), self.add(gr.Accordion, "voices.library"):
                self._lay_out_library()
        self.keep(chosen=self.chosen)
        self.cloning.connect()
        self.designing.connect()
        self.on(self.correct.click, self._correct, [self.shown, self.details])
        self.on(self.rename.click, self._rename, [self.chosen, self.new_name])
        self.on(self.delete.click, self._delete, [self.chosen])
        triggers = [self.chosen.input, self.designing.model.input, self.cloning.owner.change]
        inputs = [*self.cloning.controls, *self.designing.controls, self.chosen, self.shown, self.new_name]
        self.follow(triggers, inputs, [self.details, self.editing, self.designing.description])

    def _lay_out_library(self) -> None:
        self.chosen = self.add(gr.Dropdown, "common.voice", interactive=True, elem_id="library")
        self.recording = Slot("library-recording")
        self.details = self.add(gr.Textbox, "voices.transcript", interactive=False, lines=2, elem_id="details")
        self.shown = gr.Textbox(visible="hidden")  # the voice whose transcript that is, and what is stored for it
        with gr.Column(visible=False) as self.editing:
            self.correct = self.add(gr.Button, "voices.correct", elem_id="correct")
            self.new_name = self.add(gr.Textbox, "voices.new_name", elem_id="new-name")
            with gr.Row():
                self.rename = self.add(gr.Button, "voices.rename", min_width=100, elem_id="rename")
                self.delete = self.add(gr.Button, "voices.delete", min_width=100, elem_id="delete")

    def refresh(self, event: PageEvent) -> Updates:
        updates = self.cloning.updates(event) | self.designing.updates(event)
        voices = {voice["name"]: voice for voice in self.watcher.snapshot.library if voice["kind"] != "alias"}
        if not voices:
            return updates
        chosen = menu(((self._label(event, voice), name) for name, voice in voices.items()), event[self.chosen])
        voice = voices[chosen["value"]]
        is_saved = voice["kind"] == "saved"
        updates |= {self.chosen: chosen, self.editing: gr.update(visible=is_saved)}
        updates[self.details] = gr.update(interactive=is_saved)
        if (shown := json.dumps([voice["name"], voice["transcript"]])) != event[self.shown]:
            updates[self.shown] = shown
            updates[self.details]["value"] = voice["transcript"] or ""
        if self.watcher.problem:
            return updates | {self.recording: ""}
        try:
            return updates | {self.recording: player(self.playable(voice["name"]), voice["name"], event.tr)}
        except SpeechError as error:
            damaged = Notice("voices.damaged", kind="error")
            problem = damaged if voice["problem"] or "damaged" in str(error) else notice_of(error)
            return updates | {self.recording: problem.html(event.tr, closable=False)}

    def playable(self, name: str) -> str:
        """A voice's recording as WAV, since a browser cannot play all that the library takes."""
        return self.scratch.offer(
            f"{file_name(name)}.wav", encode(*decode_clip(self.watcher.server.recording(name)), "wav")
        )

    def free_name(self, event: PageEvent, box: gr.Textbox, own: str = "") -> str:
        try:
            name = check_voice_name(event.required(box, "error.no_name"))
        except InvalidRequest:
            raise UserError("error.bad_name", event[box][:80]) from None
        taken = {fold(voice["name"]) for voice in self.watcher.snapshot.library if voice["kind"] != "built-in"}
        if fold(name) in taken - {fold(own)}:
            raise UserError("error.voice_taken", name=name)
        return name

    def save(self, event: PageEvent, name: str, recording: bytes, **details: Any) -> None:
        self.server.impatient(60).add_voice(name, recording, **details)
        self.watcher.update()
        event.propose(self.chosen, name)

    def _label(self, event: PageEvent, voice: Mapping[str, Any]) -> str:
        if voice["problem"]:
            return f"{voice['name']} ({event.tr('reason.damaged')})"
        return event.tr("voices.built_in", name=voice["name"]) if voice["kind"] == "built-in" else voice["name"]

    def _correct(self, event: PageEvent) -> None:
        name, _ = json.loads(event[self.shown])
        self.watcher.server.set_transcript(name, event[self.details])
        self.watcher.update()
        event.tell("voices.corrected", name=name)

    def _rename(self, event: PageEvent) -> None:
        old = event[self.chosen]
        name = self.free_name(event, self.new_name, old)
        self.watcher.server.rename_voice(old, name)
        renamed = self.context.renamed
        renamed |= {earlier: name for earlier, later in [*renamed.items(), (old, old)] if later == old}
        event.propose(self.chosen, name)
        event.propose(self.new_name, "")
        self.watcher.update()
        event.tell("voices.saved", name=name)

    def _delete(self, event: PageEvent) -> None:
        def delete() -> None:
            self.watcher.server.delete_voice(name)
            self.watcher.update()
            event.tell("voices.deleted", name=name)

        name = event[self.chosen]
        event.ask("voices.delete_question", "voices.confirm", delete, name=name)
