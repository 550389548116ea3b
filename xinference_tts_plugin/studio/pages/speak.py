"""The Speak page."""

import json
import secrets
import time
from collections import deque
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from html import escape
from typing import Any

import gradio as gr
import numpy as np

from ...audio import FORMATS, encode
from ...utils.labels import shortened
from ..i18n import Translator
from ..live import LiveAudio
from ..notices import Notice
from ..page import EVENT, Page, PageContext, PageEvent, Slot, Updates, player
from ..preview import curl_snippet, preview, python_snippet
from ..visitors import Job, Visitor
from .controls import Attributes, VoiceMenus, opening_words, speed_slider

TAKES = 3
MAX_TAKE_MINUTES = 30  # a take is held in memory, here and in the browser
EXAMPLES = ("example.story", "example.numbers", "example.pauses")
SAMPLING = {  # the label's key, and the slider's range and step
    "temperature": ("speak.temperature", 0, 2, 0.05),
    "top_p": ("speak.top_p", 0.05, 1, 0.05),
    "top_k": ("speak.top_k", 0, 200, 1),
    "repetition_penalty": ("speak.penalty", 1, 2, 0.05),
}
PROBLEMS = {"runaway": "speak.ran_on", "silent": "speak.silent"}


@dataclass(frozen=True)
class Take:
    path: str
    text: str
    model: str
    options: Mapping[str, Any]
    seed: int
    first_audio: float
    real_time_factor: float
    warning: str | None  # its key
    id: str = field(default_factory=secrets.token_hex)

    def html(self, tr: Translator) -> str:
        voice = self.options.get("voice") or tr("common.default_voice")
        settings = tr("speak.settings", voice=voice, model=self.model, speed=f"{self.options.get('speed', 1):g}")
        milliseconds = round(self.first_audio * 1000)
        timing = tr("speak.take", seed=self.seed, first_audio=milliseconds, factor=f"{self.real_time_factor:.2f}")
        warning = f"<strong>{escape(tr(self.warning, minutes=MAX_TAKE_MINUTES))}</strong>" if self.warning else ""
        return (
            f'<div class="card" id="take-{self.id}"><q>{escape(self.text)}</q>{player(self.path, self.text, tr)}'
            f"<small>{escape(settings)}<br>{escape(timing)}</small>{warning}</div>"
        )


class Takes(deque[Take]):
    def __init__(self) -> None:
        super().__init__(maxlen=TAKES)


class SpeakPage(Page):
    name = "speak"

    def __init__(self, context: PageContext) -> None:
        super().__init__(context)
        with gr.Row():
            with gr.Column(scale=3):
                self._lay_out_text()
            with gr.Column(scale=2):
                self._lay_out_settings()
        with self.add(gr.Accordion, "speak.code", open=False) as code, gr.Row():
            self.python = gr.Code(
                label="Python", language="python", wrap_lines=True, interactive=False, buttons=["copy"]
            )
            self.curl = gr.Code(label="curl", language="shell", wrap_lines=True, interactive=False, buttons=["copy"])
        self.keep(text=self.text, instruct=self.instruct, seed=self.seed, format=self.format, defaults=self.defaults)
        self.keep(**self.sampling, **{f"attribute{index}": one for index, one in enumerate(self.attributes.menus)})

        controls: list[Any] = [*self.speaker.menus, *self.attributes.menus, *self.sampling.values()]
        form: list[Any] = [self.text, self.instruct, self.seed, self.speed, self.format, *controls]
        edits = [part.change for part in (*form, self.answer)]
        self.on_edit([code.expand, *edits], self._describe, form, [self.preview, self.python, self.curl])
        self.on(self.go.click, self._speak, form)
        self.on(self.reset.click, self._reset, controls)
        use_example = "(key, text) => [key ? forms.word(key) : text, null]"
        self.example.input(None, [self.example, self.text], [self.text, self.example], js=use_example, **EVENT)
        choices = [self.speaker.model.input, self.speaker.voice.input]
        self.follow(choices, [*controls, self.defaults], [self.instruct, self.example])

    def _lay_out_text(self) -> None:
        self.text = self.add(
            gr.Textbox, "common.text", placeholder="speak.placeholder", lines=5, max_lines=12, elem_id="speak-text"
        )
        with gr.Row():
            self.go = self.add(gr.Button, "speak.go", variant="primary", elem_id="speak", min_width=120)
            self.add(gr.Button, "common.stop", elem_id="speak-stop", elem_classes="stops", min_width=120)
        self.takes = Slot("takes")
        self.preview = self.add(gr.Textbox, "speak.preview", interactive=False, max_lines=8, elem_id="preview")
        self.example = self.add(
            gr.Dropdown, "speak.examples", value=None, interactive=True, filterable=False, elem_id="examples"
        )

    def _lay_out_settings(self) -> None:
        self.speaker = VoiceMenus(self)
        self.instruct = self.add(gr.Textbox, "speak.instruct", info="speak.instruct_hint", visible=False)
        self.attributes = Attributes(optional=True)
        self.speed = speed_slider(self)
        with gr.Row():
            self.seed = self.add(gr.Number, "speak.seed", info="speak.seed_hint", value=-1, precision=0, min_width=120)
            playable = [name for name, spec in FORMATS.items() if not spec.is_raw]
            self.format = self.add(
                gr.Dropdown, "common.format", info="speak.format_hint", choices=playable, value="wav", min_width=120
            )
        with self.add(gr.Accordion, "speak.sampling", open=False):
            # A slider's own reset button knows nothing of the model.
            self.sampling = {
                name: self.add(
                    gr.Slider, key, minimum=low, maximum=high, step=step, buttons=[], visible=False, elem_id=name
                )
                for name, (key, low, high, step) in SAMPLING.items()
            }
            self.reset = self.add(gr.Button, "speak.reset", size="md", elem_id="reset")
        self.defaults = gr.Textbox(visible="hidden")  # those that the sliders were last set to

    def view(self, visitor: Visitor, tr: Translator) -> dict[Slot, str]:
        takes = "".join(take.html(tr) for take in visitor.state(Takes))
        job = visitor.jobs.get("speak")
        waiting = (
            f'<div class="card" id="next-take">{escape(tr("speak.next_take"))}</div>' if job and job.is_running else ""
        )
        return {self.takes: waiting + takes}

    def refresh(self, event: PageEvent) -> Updates:
        updates, abilities = self.speaker.updates(event)
        updates[self.example] = gr.update(choices=[(event.tr(key), key) for key in EXAMPLES])
        if not abilities:
            return updates
        defaults = abilities["sampling"]
        updates[self.defaults] = json.dumps(defaults)
        for name, slider in self.sampling.items():
            updates[slider] = gr.update(visible=name in defaults)
            if name in defaults and updates[self.defaults] != event[self.defaults]:
                updates[slider]["value"] = defaults[name]
        updates[self.instruct] = gr.update(visible=bool(abilities["instructs"]))
        return updates | self.attributes.updates(event, abilities)

    def _reset(self, event: PageEvent) -> None:
        for name, value in self.speaker.abilities(event).get("sampling", {}).items():
            event.propose(self.sampling[name], value)

    def _options(self, event: PageEvent) -> dict[str, Any]:
        """The options that this model has and that differ from their defaults."""
        abilities = self.speaker.abilities(event)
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
            self.preview: preview(text, self.speaker.abilities(event), options),
            self.python: python_snippet(*request),
            self.curl: curl_snippet(*request),
        }

    def _speak(self, event: PageEvent) -> None:
        uid = self.speaker.uid(event)
        text = event.required(self.text, "error.no_text")
        event.start("speak", partial(self._make_take, uid, text, self._options(event), event[self.format]))

    def _make_take(self, uid: str, text: str, options: Mapping[str, Any], container: str, job: Job) -> None:
        job.tell(Notice("speak.waiting", kind="work"))
        stream = self.server.stream_events(uid, text, options)
        stream.close_on(job.stop)
        warning = None
        with closing(stream), closing(LiveAudio(job.stamp)) as live:
            job.visitor.live = live
            start = time.monotonic()
            with stream:
                first_audio = time.monotonic() - start  # the server's headers wait for it
                live.sample_rate = stream.sample_rate
                job.tell(Notice("speak.speaking", {"first_audio": round(first_audio * 1000)}, kind="work"))
                max_bytes = 2 * round(60 * MAX_TAKE_MINUTES * stream.sample_rate)
                for data in stream:
                    live.pcm += data[: max_bytes - len(live.pcm)]
                    if len(live.pcm) == max_bytes:
                        warning = "speak.cut"
                        break
        if live.pcm:
            samples = np.frombuffer(live.pcm, "<i2") / np.float32(32768)
            factor = (time.monotonic() - start) * stream.sample_rate / len(samples)
            name = f"{opening_words(text)} {stream.seed}.{container}".lstrip()
            path = self.scratch.offer(name, encode(samples, stream.sample_rate, container))
            warning = "speak.stopped_early" if job.stop.is_set() else warning or PROBLEMS.get(stream.problem or "")
            take = Take(path, shortened(text, 200), uid, options, stream.seed, first_audio, factor, warning)
            with job.visitor.lock:
                job.visitor.state(Takes).appendleft(take)
        job.tell(Notice(warning, {"minutes": MAX_TAKE_MINUTES}, kind="error") if warning else None)
