"""The Voices page."""

from collections.abc import Iterator
from typing import Any

import gradio as gr

from ..audio import decode_clip, encode
from ..errors import InvalidRequest
from .controls import Attributes, attributes_of
from .page import Page, PageContext, PageEvent, Updates, UserError, menu, notice, read_file

MAX_SAMPLE = 2000  # characters, several times what fits in a voice's recording


class VoicesPage(Page):
    def __init__(self, context: PageContext) -> None:
        super().__init__(context)
        self.notice = gr.HTML(elem_id="voices-notice")
        with gr.Row():
            with gr.Column(), self.add(gr.Accordion, "voices.clone"):
                self._lay_out_cloning()
            with gr.Column(), self.add(gr.Accordion, "voices.design"):
                self._lay_out_design()
            with gr.Column(), self.add(gr.Accordion, "voices.library"):
                self._lay_out_library()

        self.library = [self.chosen, self.player, self.details, self.example, self.editing]
        self.on([self.clip.upload, self.clip.stop_recording], self._transcribe, [self.clip], [self.transcript])
        self.on(self.example.change, self._use_example, [self.example], [self.clip, self.transcript, self.example])
        self.on(self.save_clone.click, self._save_clone, [self.clip, self.transcript, self.clone_name], self.library)
        design = [self.designer, self.description, self.sample, *self.attributes.menus]
        self.on(self.make.click, self._design, design, [self.take, self.designed])
        self.on(self.save_design.click, self._save_design, [self.designed, self.design_name], self.library)
        self.on(self.rename.click, self._rename, [self.chosen, self.new_name], self.library)
        self.on(self.delete.click, lambda event: {self.question: gr.update(visible=True)}, outputs=[self.question])
        dismissals = [self.keep.click, self.chosen.change]
        self.on(dismissals, lambda event: {self.question: gr.update(visible=False)}, outputs=[self.question])
        self.on(self.confirm.click, self._delete, [self.chosen], self.library)

    def _lay_out_cloning(self) -> None:
        self.clip = self.add(
            gr.Audio, "voices.clip", sources=["upload", "microphone"], type="filepath", buttons=[], elem_id="clip"
        )
        self.example = self.add(gr.Dropdown, "voices.example", value=None, interactive=True, elem_id="example-clip")
        self.transcript = self.add(
            gr.Textbox, "voices.transcript", info="voices.transcript_hint", lines=2, elem_id="transcript"
        )
        self.clone_name = self.add(gr.Textbox, "voices.name", info="voices.consent", elem_id="clone-name")
        self.save_clone = self.add(gr.Button, "voices.save", variant="primary", elem_id="save-clone")

    def _lay_out_design(self) -> None:
        self.designer = self.add(gr.Dropdown, "common.model", info="voices.designer_hint", interactive=True)
        self.description = self.add(
            gr.Textbox, "voices.description", placeholder="example.description", lines=2, elem_id="description"
        )
        self.attributes = Attributes(optional=False)
        self.sample = self.add(gr.Textbox, "voices.sample", placeholder="example.story", lines=2, elem_id="sample")
        self.make = self.add(gr.Button, "voices.make", elem_id="make-take")
        self.take = self.add(gr.Audio, "voices.take", interactive=False, visible=False, buttons=[], elem_id="designed")
        self.designed = gr.State(None)
        self.design_name = self.add(gr.Textbox, "voices.name", elem_id="design-name")
        self.save_design = self.add(gr.Button, "voices.save", variant="primary", elem_id="save-design")

    def _lay_out_library(self) -> None:
        self.chosen = self.add(gr.Dropdown, "common.voice", interactive=True, elem_id="library")
        self.player = self.add(gr.Audio, "voices.clip", interactive=False, buttons=["download"])
        self.details = self.add(gr.Textbox, "voices.transcript", interactive=False, lines=2, elem_id="details")
        with gr.Column(visible=False) as self.editing:
            self.new_name = self.add(gr.Textbox, "voices.new_name", elem_id="new-name")
            with gr.Row():
                self.rename = self.add(gr.Button, "voices.rename", min_width=100, elem_id="rename")
                self.delete = self.add(gr.Button, "voices.delete", min_width=100, elem_id="delete")
        with gr.Row(visible=False) as self.question:
            self.confirm = self.add(gr.Button, "voices.confirm", variant="stop", min_width=100, elem_id="confirm")
            self.keep = self.add(gr.Button, "voices.keep", min_width=100)

    def refresh_on(self, triggers: list[Any]) -> None:
        controls = [self.designer, *self.attributes.menus, self.chosen]
        outputs = [self.description, *(part for part in self.library if part is not self.chosen)]
        self.on_refresh([*triggers, self.designer.input, self.chosen.input], self._refresh, controls, outputs)

    def _refresh(self, event: PageEvent) -> Updates:
        running = {uid: self.server.abilities(uid) for uid in self.server.models()}
        capable = [uid for uid, abilities in running.items() if abilities["designs"] or attributes_of(abilities)]
        designers = menu(((uid, uid) for uid in capable), event[self.designer])
        abilities = running.get(designers["value"], {})
        return {
            self.designer: designers,
            self.description: gr.update(visible=abilities.get("designs", True)),
            **self.attributes.updates(event, abilities),
            **self._show_library(event, event[self.chosen]),
        }

    def _show_library(self, event: PageEvent, name: str | None, done: str | None = None) -> Updates:
        """Show the library with this voice chosen, and say what was `done`."""
        voices = {voice["name"]: voice for voice in self.server.voices() if voice["kind"] in ("saved", "built-in")}
        built_in = [name for name, voice in voices.items() if voice["kind"] == "built-in"]
        labels = {name: event.tr("voices.built_in", name=name) for name in built_in}
        chosen = menu(((labels.get(name, name), name) for name in voices), name)
        voice = voices[chosen["value"]]
        return {
            self.notice: notice(done) if done else "",
            self.chosen: chosen,
            self.player: self._playable(voice["name"]),
            self.details: voice["transcript"] or "",
            self.example: gr.update(choices=built_in),
            self.editing: gr.update(visible=voice["kind"] == "saved"),
        }

    def _playable(self, name: str) -> str:
        """A voice's recording as WAV, since a browser cannot play all that the library takes."""
        return self.scratch.offer("voice.wav", encode(*decode_clip(self.server.recording(name)), "wav"))

    def _recording(self, event: PageEvent) -> bytes:
        recording = read_file(event.required(self.clip, "error.no_clip"))
        try:
            decode_clip(recording)
        except InvalidRequest as error:
            raise UserError("error.bad_clip", error) from error
        return recording

    def _transcribe(self, event: PageEvent) -> Iterator[Updates]:
        recording = self._recording(event)
        yield {self.notice: notice(event.tr("voices.listening"))}
        yield {self.transcript: self.server.transcribe(recording), self.notice: ""}

    def _use_example(self, event: PageEvent) -> Updates:
        if not (name := event[self.example]):
            return {}
        transcript = self.server.voice(name)["transcript"]
        return {self.clip: self._playable(name), self.transcript: transcript, self.example: None}

    def _save_clone(self, event: PageEvent) -> Updates:
        details = {"recording": self._recording(event), "transcript": event[self.transcript]}
        return self._save(event, event.required(self.clone_name, "error.no_name"), details)

    def _design(self, event: PageEvent) -> Iterator[Updates]:
        uid = event.required(self.designer, "error.no_designer")
        attributes = self.attributes.options(event)
        description = None if attributes else event.required(self.description, "error.no_description")
        text = event[self.sample].strip() or event.tr("example.story")
        if len(text) > MAX_SAMPLE:
            raise InvalidRequest(f"The take's text has {len(text):,} characters, of at most {MAX_SAMPLE:,}.")
        yield {self.notice: notice(event.tr("speak.waiting"))}
        reply = self.server.speak(uid, text, attributes or {"instruct": description})
        details = {"transcript": text, "description": description, "attributes": attributes, "seed": reply.seed}
        path = self.scratch.offer("take.wav", reply.wav)
        yield {
            self.take: gr.update(value=path, visible=True),
            self.designed: (path, {"model": self.server.models().get(uid), **details}),
            self.notice: notice(event.tr("voices.flawed"), kind="error") if reply.problem else "",
        }

    def _save_design(self, event: PageEvent) -> Updates:
        path, details = event.required(self.designed, "error.no_take")
        details = {"recording": read_file(path), **details}
        return self._save(event, event.required(self.design_name, "error.no_name"), details)

    def _save(self, event: PageEvent, name: str, details: dict[str, Any]) -> Updates:
        self.server.add_voice(name.strip(), **details)
        return self._show_library(event, name.strip(), event.tr("voices.saved", name=name.strip()))

    def _rename(self, event: PageEvent) -> Updates:
        name = event.required(self.new_name, "error.no_name").strip()
        self.server.rename_voice(event[self.chosen], name)
        return self._show_library(event, name, event.tr("voices.saved", name=name))

    def _delete(self, event: PageEvent) -> Updates:
        self.server.delete_voice(event[self.chosen])
        return self._show_library(event, None, event.tr("voices.deleted", name=event[self.chosen]))
