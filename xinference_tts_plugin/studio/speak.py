"""The Speak page."""

import json
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import gradio as gr
import numpy as np

from ..audio import FORMATS, encode
from ..client import HungUp
from .controls import Attributes, Take, Takes, VoiceMenus, speed_slider
from .page import EVENT, VIEW, Page, PageContext, PageEvent, Updates, notice
from .preview import curl_snippet, preview, python_snippet

MAX_TAKE_MINUTES = 30  # a take is held in memory, here and in the browser
EXAMPLES = ("example.story", "example.numbers", "example.pauses")
SAMPLING = {  # the label's key, and the slider's range and step
    "temperature": ("speak.temperature", 0, 2, 0.05),
    "top_p": ("speak.top_p", 0.05, 1, 0.05),
    "top_k": ("speak.top_k", 0, 200, 1),
    "repetition_penalty": ("speak.penalty", 1, 2, 0.05),
}


class SpeakPage(Page):
    def __init__(self, context: PageContext) -> None:
        super().__init__(context)
        self.streams = context.streams
        self.abilities = gr.State({})
        self.stream_info = gr.Textbox(visible="hidden")  # tells the browser's player which stream to fetch
        with gr.Row():
            with gr.Column(scale=3):
                self._lay_out_text()
            with gr.Column(scale=2):
                self._lay_out_settings()
        self.takes = Takes()
        with self.add(gr.Accordion, "speak.code", open=False) as code, gr.Row():
            self.python = gr.Code(label="Python", language="python", wrap_lines=True, interactive=False)
            self.curl = gr.Code(label="curl", language="shell", wrap_lines=True, interactive=False)

        # Gradio runs the listeners of an event one after another, so the browser's own come first.
        self.go.click(None, js="() => livePlayer.unlock()", **EVENT)
        self.stop.click(None, js="() => livePlayer.stop()", **EVENT)
        settings = [self.instruct, self.seed, self.speed, self.format, *self.sampling.values()]
        form: list[Any] = [self.text, *self.speaker.menus, *self.attributes.menus, *settings]
        inputs = [*form, self.abilities]
        edits = [part.change for part in (*form, self.proposals)]
        self.on([code.expand, *edits], self._describe, inputs, [self.preview, self.python, self.curl], **VIEW)
        self.on(self.example.change, self._use_example, [self.example], [self.text, self.example])
        outputs = [self.stream_info, *self.takes.players]
        self.on(self.go.click, self._speak, [*inputs, self.takes.kept], outputs, trigger_mode="multiple")
        self.on(self.stop.click, self._stop)
        self.stream_info.change(None, self.stream_info, js="(info) => { livePlayer.play(info); }", **EVENT)

    def _lay_out_text(self) -> None:
        self.text = self.add(gr.Textbox, "common.text", placeholder="speak.placeholder", lines=6, elem_id="speak-text")
        with gr.Row():
            self.go = self.add(gr.Button, "speak.go", variant="primary", elem_id="speak", min_width=120)
            self.stop = self.add(gr.Button, "common.stop", elem_id="speak-stop", min_width=120)
        self.notice = gr.HTML(elem_id="speak-notice")
        self.preview = self.add(gr.Textbox, "speak.preview", interactive=False, max_lines=8, elem_id="preview")
        self.example = self.add(gr.Dropdown, "speak.examples", value=None, interactive=True, filterable=False)

    def _lay_out_settings(self) -> None:
        self.speaker = VoiceMenus(self.context, "speak")
        self.instruct = self.add(gr.Textbox, "speak.instruct", info="speak.instruct_hint", visible=False)
        self.attributes = Attributes(optional=True)
        self.speed = speed_slider(self.context)
        with gr.Row():
            self.seed = self.add(gr.Number, "speak.seed", info="speak.seed_hint", value=-1, precision=0, min_width=120)
            playable = [name for name, spec in FORMATS.items() if name != "pcm" and not spec.rate]
            self.format = self.add(
                gr.Dropdown, "common.format", info="speak.format_hint", choices=playable, value="wav", min_width=120
            )
        with self.add(gr.Accordion, "speak.sampling", open=False):
            self.sampling = {
                name: self.add(gr.Slider, key, minimum=low, maximum=high, step=step, visible=False)
                for name, (key, low, high, step) in SAMPLING.items()
            }

    def refresh_on(self, triggers: list[Any]) -> None:
        controls = [*self.speaker.menus, *self.attributes.menus, *self.sampling.values()]
        outputs = [self.instruct, self.abilities, self.example, *self.takes.players]
        kept = [self.abilities, self.takes.kept]
        self.on_refresh([*triggers, self.speaker.model.input], self._refresh, controls, outputs, kept)

    def leave(self, session: str) -> None:
        self.streams.stop(session)

    def _refresh(self, event: PageEvent) -> Iterator[Updates]:
        yield {self.example: gr.update(choices=[(event.tr(key), key) for key in EXAMPLES])}
        updates, abilities = self.speaker.updates(event)
        defaults = abilities.get("sampling", {})
        for name, slider in self.sampling.items():
            updates[slider] = gr.update(visible=name in defaults)
            if name in defaults and defaults != event[self.abilities].get("sampling"):
                updates[slider]["value"] = defaults[name]
        yield {
            **updates,
            **self.takes.labels(event),
            **self.attributes.updates(event, abilities),
            self.instruct: gr.update(visible=bool(abilities.get("instructs"))),
            self.abilities: abilities,
            self.notice: "" if abilities else notice(event.tr("error.no_model")),
        }

    def _options(self, event: PageEvent) -> dict[str, Any]:
        """The options that this model has and that differ from their defaults."""
        abilities = event[self.abilities]
        options: dict[str, Any] = self.speaker.options(event) | self.attributes.options(event)
        if abilities.get("instructs") and event[self.instruct]:
            options["instruct"] = event[self.instruct]
        defaults = {"speed": 1, "seed": -1, **abilities.get("sampling", {})}
        chosen = {name: event[part] for name, part in {"speed": self.speed, "seed": self.seed, **self.sampling}.items()}
        return options | {name: chosen[name] for name in defaults if chosen[name] not in (None, defaults[name])}

    def _describe(self, event: PageEvent) -> Updates:
        text = event[self.text]
        options = self._options(event)
        request = (self.server.endpoint, event[self.speaker.model] or "", text, event[self.format], options)
        return {
            self.preview: preview(text, event[self.abilities], options),
            self.python: python_snippet(*request),
            self.curl: curl_snippet(*request),
        }

    def _use_example(self, event: PageEvent) -> Updates:
        return {self.text: event.tr(key), self.example: None} if (key := event[self.example]) else {}

    def _speak(self, event: PageEvent) -> Iterator[Updates]:
        uid = self.speaker.uid(event)
        text = event.required(self.text, "error.no_text")
        stream = self.server.stream(uid, text, self._options(event))
        remark = ""
        with suppress(HungUp), self.streams.start(event.session, stream.close) as live:
            yield {self.notice: notice(event.tr("speak.waiting"))}
            start = reported = time.monotonic()
            with stream:
                first_audio = time.monotonic() - start  # the server's headers wait for it
                yield {
                    self.stream_info: json.dumps({"token": live.token, "rate": stream.sample_rate}),
                    self.notice: notice(event.tr("speak.speaking", first_audio=round(first_audio * 1000))),
                }
                max_bytes = 2 * round(60 * MAX_TAKE_MINUTES * stream.sample_rate)
                for data in stream:
                    live.write(data[: max_bytes - len(live.pcm)])
                    if len(live.pcm) == max_bytes:
                        remark = notice(event.tr("speak.cut", minutes=MAX_TAKE_MINUTES), kind="error")
                        break
                    if time.monotonic() - reported > 1:
                        yield {}  # only here can Gradio end the work of a caller who has hung up
                        reported = time.monotonic()
        if live.stopped:
            yield {}  # Gradio sends the last output again at the end, and "speaking" would replace "stopped"
            return
        samples = np.frombuffer(live.pcm, "<i2") / np.float32(32768)
        container = event[self.format]
        factor = (time.monotonic() - start) * stream.sample_rate / len(samples)
        path = self.scratch.offer(f"speech-{stream.seed}.{container}", encode(samples, stream.sample_rate, container))
        yield {self.notice: remark} | self.takes.add(event, Take(path, stream.seed, first_audio, factor))

    def _stop(self, event: PageEvent) -> Updates:
        self.streams.stop(event.session)
        return {self.notice: notice(event.tr("common.stopped"))}
