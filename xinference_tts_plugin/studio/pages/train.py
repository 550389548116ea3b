"""The Train page."""

import base64
import math
import time
from functools import lru_cache
from html import escape
from pathlib import Path
from statistics import fmean

import gradio as gr

from ... import catalog
from ...checkpoints.manifest import checkpoints_of
from ...training.curve import draw_curve
from ...training.finetuning import can_be_tuned
from ...training.run_folder import RunFolder, StepRecord, step_of
from ...training.settings import Settings
from ...voices.names import fold
from ..i18n import Translator
from ..notices import Notice, UserError
from ..page import Page, PageContext, PageEvent, Slot, Updates, menu, player
from ..visitors import Visitor
from .models import launch, model_choices
from .review import Review

WATCH_SECONDS = 2
TIMED_STEPS = 20  # the latest, from which the time left is estimated
LATEST = 0  # in the menu of checkpoints
METHODS = {"lora": "train.lora", "full": "train.full"}
STATES = {
    "running": "train.preparing",
    "stopping": "train.stopping",
    "finished": "train.finished",
    "stopped": "train.stopped",
    "failed": "train.failed",
}


class TrainPage(Page):
    name = "train"

    def __init__(self, context: PageContext) -> None:
        super().__init__(context)
        self.trainings = context.trainings
        self.where = Slot("train-where")
        with gr.Row():
            with gr.Column(scale=3):
                self.review = Review(self)
                self._lay_out_settings()
            with gr.Column(scale=2):
                self._lay_out_progress()
        self.keep(name=self.voice, base=self.base, path=self.path, method=self.method, steps=self.steps, rate=self.rate)
        self.keep(chosen=self.chosen)

        self.review.connect()
        self.tie(self.path, self.base)
        settings = [self.voice, self.base, self.path, self.method, self.steps, self.rate]
        self.on(self.start.click, self._start, [*self.review.inputs, *settings, self.chosen])
        self.on(self.stop.click, lambda event: self.trainings.stop(event[self.chosen]), [self.chosen])
        self.on(self.resume.click, lambda event: self.trainings.resume(event[self.chosen]), [self.chosen])
        self.on(self.launch.click, self._launch, [self.chosen, self.checkpoint])
        triggers = [self.chosen.input, self.checkpoint.input, self.review.files.change, self.review.selected.change]
        inputs = [*self.review.inputs, self.review.selected, self.base, self.method, self.chosen, self.checkpoint]
        self.follow(triggers, inputs, [self.review.panel, self.stop, self.resume, self.launch])

    def _lay_out_settings(self) -> None:
        self.voice = self.add(gr.Textbox, "voices.name", info="voices.consent", elem_id="train-name")
        with gr.Row():
            self.base = self.add(gr.Dropdown, "train.base", interactive=True, elem_id="train-base")
            self.path = self.add(gr.Textbox, "train.path", placeholder="models.path_hint", elem_id="train-path")
        with gr.Row():
            self.method = self.add(gr.Dropdown, "train.method", interactive=True, min_width=120)
            self.steps, self.rate = (
                self.add(gr.Textbox, key, placeholder="language.auto", min_width=120, elem_id=key.replace(".", "-"))
                for key in ("train.steps", "train.rate")
            )
        self.start = self.add(gr.Button, "train.start", variant="primary", elem_id="train-start")

    def _lay_out_progress(self) -> None:
        self.chosen = self.add(gr.Dropdown, "train.trainings", interactive=True, elem_id="trainings")
        self.status = Slot("train-status")
        with gr.Row():
            self.stop = self.add(gr.Button, "common.stop", interactive=False, min_width=100, elem_id="train-stop")
            self.resume = self.add(gr.Button, "train.resume", interactive=False, min_width=100, elem_id="train-resume")
        self.curve = Slot("train-curve")
        self.checkpoint = self.add(gr.Dropdown, "train.checkpoint", interactive=True, elem_id="train-checkpoint")
        self.sample = Slot("train-sample")
        self.launch = self.add(gr.Button, "models.launch", variant="primary", interactive=False, elem_id="train-launch")

    def revision(self, visitor: Visitor, tr: Translator) -> str:
        states = {name: self.trainings.state(name) for name in self.trainings.names()}
        tick = time.monotonic() // WATCH_SECONDS if "running" in states.values() else ""
        return f"{super().revision(visitor, tr)} {states} {tick}"

    def refresh(self, event: PageEvent) -> Updates:
        tr, chosen = event.tr, menu(((name, name) for name in self.trainings.names()), event[self.chosen])
        return {
            self.where: Notice("train.where", detail=self.trainings.folder).html(tr, closable=False),
            self.base: menu(model_choices(filter(can_be_tuned, catalog.entries().values()), tr), event[self.base]),
            self.method: menu(((tr(key), method) for method, key in METHODS.items()), event[self.method]),
            self.chosen: chosen,
            **self.review.updates(event),
            **(self._watch(event, chosen["value"]) if chosen["value"] else {}),
        }

    def _watch(self, event: PageEvent, name: str) -> Updates:
        tr, output, state = event.tr, self.trainings.output(name), self.trainings.state(name)
        records, steps = output.records(), [step_of(path) for path in reversed(checkpoints_of(output.path))]
        choices = [(tr("train.latest"), LATEST), *((tr("train.step", step=step), step) for step in steps)]
        checkpoint = menu(choices, event[self.checkpoint])
        if state == "running" and records and (run := output.run()):
            status = _progress(records, run["steps"])
        else:
            detail = self.trainings.last_output(name) if state in ("running", "failed") else output.path
            status = Notice(STATES[state], detail=detail, kind="error" if state == "failed" else "note")
        samples = [path for path in output.samples() if checkpoint["value"] in (LATEST, step_of(path))]
        sample = self.scratch.offer(f"{name} {samples[-1].name}", samples[-1].read_bytes()) if samples else None
        return {
            self.status: status.html(tr, closable=False),
            self.curve: _curve(tuple(records), tr),
            self.checkpoint: checkpoint,
            self.sample: player(sample, tr("train.sample"), tr) if sample else "",
            self.stop: gr.update(interactive=state == "running"),
            self.resume: gr.update(interactive=state in ("stopped", "failed")),
            self.launch: gr.update(interactive=bool(steps) or state == "finished"),
        }

    def _start(self, event: PageEvent) -> None:
        if not (lines := self.review.lines(event)):
            raise UserError("error.no_recordings")
        if silent := [line.source for line in lines if not line.text]:
            raise UserError("error.no_transcript", ", ".join(silent[:10]))
        given = {
            "voice": event.required(self.voice, "error.no_name"),
            "method": event[self.method],
            "steps": event[self.steps].strip() or None,
            "learning_rate": event[self.rate].strip() or None,
        }
        settings, base = Settings.parse(given), catalog.find(event[self.base]).name
        name, speakers = settings.voice or "", {fold(line.speaker) for line in lines}
        options = {
            "model": event[self.path].strip() or base,
            "voice": name if len(speakers) == 1 or speakers & {"", fold(name)} else None,
            "method": settings.method,
            "steps": settings.steps,
            "learning-rate": settings.learning_rate,
        }
        self.trainings.start(name, base, lines, options)
        event.propose(self.chosen, name)
        event.tell("train.started", name=name)

    def _launch(self, event: PageEvent) -> None:
        name = event[self.chosen]
        folder = _folder_of(self.trainings.output(name), event[self.checkpoint])
        launch(self, event, self.trainings.base(name), str(folder))


def _folder_of(output: RunFolder, step: int) -> Path:
    if step == LATEST and output.is_finished():
        return output.path
    for checkpoint in reversed(checkpoints_of(output.path)):
        if step in (LATEST, step_of(checkpoint)):
            return checkpoint
    raise UserError("error.no_checkpoint")


def _progress(records: list[StepRecord], steps: int) -> Notice:
    last, pace = records[-1], fmean(record.seconds for record in records[-TIMED_STEPS:])
    values = {"step": last.step, "steps": steps, "loss": f"{last.loss:.3f}"}
    return Notice(
        "train.running", values, fraction=last.step / steps, minutes_left=math.ceil((steps - last.step) * pace / 60)
    )


@lru_cache(maxsize=4)
def _curve(records: tuple[StepRecord, ...], tr: Translator) -> str:
    if not records:
        return ""
    picture, caption = base64.b64encode(draw_curve(records, labelled=False)).decode(), escape(tr("train.curve"))
    return f'<figure><img alt="" src="data:image/png;base64,{picture}"><figcaption>{caption}</figcaption></figure>'
