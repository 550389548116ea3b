"""The Train page."""

import base64
import math
from collections.abc import Iterator
from html import escape
from pathlib import Path
from statistics import fmean
from typing import Any

import gradio as gr

from .. import catalog
from ..checkpoints.manifest import checkpoints_of
from ..training.curve import draw_curve
from ..training.finetuning import can_be_tuned
from ..training.run_folder import RunFolder, StepRecord, step_of
from ..training.settings import Settings
from ..voices.names import fold
from .i18n import Translator
from .models import launching, model_choices
from .page import Page, PageContext, PageEvent, Updates, UserError, menu, notice, progress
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
    def __init__(self, context: PageContext) -> None:
        super().__init__(context)
        self.trainings = context.trainings
        self.where = gr.HTML(elem_id="train-where")
        self.notice = gr.HTML(elem_id="train-notice")
        with gr.Row():
            with gr.Column(scale=3):
                self.review = Review(self)
                self._lay_out_settings()
            with gr.Column(scale=2):
                self._lay_out_progress()

        self.review.connect()
        settings = [self.name, self.base, self.path, self.method, self.steps, self.rate]
        self.on(self.start.click, self._start, [*self.review.inputs, *settings], [self.chosen, self.timer])
        self.on(self.stop.click, self._stop, [self.chosen], [self.timer])
        self.on(self.resume.click, self._resume, [self.chosen], [self.timer])
        self.on(self.launch.click, self._launch, [self.chosen, self.checkpoint])

    def _lay_out_settings(self) -> None:
        self.name = self.add(gr.Textbox, "voices.name", info="voices.consent", elem_id="train-name")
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
        self.status = gr.HTML(elem_id="train-status")
        with gr.Row():
            self.stop = self.add(gr.Button, "common.stop", interactive=False, min_width=100, elem_id="train-stop")
            self.resume = self.add(gr.Button, "train.resume", interactive=False, min_width=100, elem_id="train-resume")
        self.curve = gr.HTML(elem_id="train-curve")
        self.checkpoint = self.add(gr.Dropdown, "train.checkpoint", interactive=True, elem_id="train-checkpoint")
        self.sample = self.add(
            gr.Audio, "train.sample", interactive=False, buttons=["download"], elem_id="train-sample"
        )
        self.launch = self.add(gr.Button, "models.launch", variant="primary", interactive=False, elem_id="train-launch")
        self.timer = gr.Timer(WATCH_SECONDS, active=False)
        self.heard = gr.Textbox(visible="hidden")  # the sample in the player, which is left alone until it changes

    def refresh_on(self, triggers: list[Any]) -> None:
        controls = [self.base, self.method, self.chosen, self.checkpoint]
        outputs = [self.where, self.status, self.curve, self.sample, self.heard, self.timer]
        outputs += [self.stop, self.resume, self.launch]
        triggers = [*triggers, self.timer.tick, self.chosen.input, self.checkpoint.input]
        self.on_refresh(triggers, self._refresh, controls, outputs, [self.heard])

    def _refresh(self, event: PageEvent) -> Iterator[Updates]:
        tr, chosen = event.tr, menu(((name, name) for name in self.trainings.names()), event[self.chosen])
        yield {
            self.where: notice(tr("train.where"), self.trainings.folder),
            self.base: menu(model_choices(filter(can_be_tuned, catalog.entries().values()), tr), event[self.base]),
            self.method: menu(((tr(key), method) for method, key in METHODS.items()), event[self.method]),
            self.chosen: chosen,
        }
        if chosen["value"]:
            yield self._watch(event, chosen["value"])

    def _watch(self, event: PageEvent, name: str) -> Updates:
        tr, output, state = event.tr, self.trainings.output(name), self.trainings.state(name)
        records, steps = output.records(), [step_of(path) for path in reversed(checkpoints_of(output.path))]
        choices = [(tr("train.latest"), LATEST), *((tr("train.step", step=step), step) for step in steps)]
        checkpoint = menu(choices, event[self.checkpoint])  # type: ignore[arg-type]
        if state == "running" and records and (run := output.run()):
            status = _progress(records, run["steps"], tr)
        else:
            detail = self.trainings.last_output(name) if state in ("running", "failed") else output.path
            status = notice(tr(STATES[state]), detail, kind="error" if state == "failed" else "note")
        updates: Updates = {
            self.status: status,
            self.curve: _curve(records, tr),
            self.checkpoint: checkpoint,
            self.stop: gr.update(interactive=state == "running"),
            self.resume: gr.update(interactive=state in ("stopped", "failed")),
            self.launch: gr.update(interactive=bool(steps) or state == "finished"),
            self.timer: gr.update(active=state in ("running", "stopping")),
        }
        samples = [path for path in output.samples() if checkpoint["value"] in (LATEST, step_of(path))]
        if (heard := str(samples[-1]) if samples else "") != event[self.heard]:
            playable = self.scratch.offer(samples[-1].name, samples[-1].read_bytes()) if samples else None
            updates |= {self.heard: heard, self.sample: playable}
        return updates

    def _start(self, event: PageEvent) -> Iterator[Updates]:
        if not (lines := self.review.lines(event)):
            raise UserError("error.no_recordings")
        if silent := [line.source for line in lines if not line.text]:
            raise UserError("error.no_transcript", ", ".join(silent[:10]))
        given = {
            "voice": event.required(self.name, "error.no_name"),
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
        yield {self.notice: notice(event.tr("train.preparing"))}
        self.trainings.start(name, base, lines, options)
        names = menu(((name, name) for name in self.trainings.names()), name)
        yield {self.notice: "", self.chosen: names, self.timer: gr.update(active=True)}

    def _stop(self, event: PageEvent) -> Updates:
        self.trainings.stop(event[self.chosen])
        return {self.notice: "", self.timer: gr.update(active=True)}

    def _resume(self, event: PageEvent) -> Updates:
        self.trainings.resume(event[self.chosen])
        return {self.notice: "", self.timer: gr.update(active=True)}

    def _launch(self, event: PageEvent) -> Iterator[Updates]:
        name = event[self.chosen]
        folder = _folder_of(self.trainings.output(name), event[self.checkpoint])
        uid = yield from launching(self, event, self.trainings.base(name), str(folder))
        yield {self.notice: notice(event.tr("models.launched", name=uid))}


def _folder_of(output: RunFolder, step: int) -> Path:
    if step == LATEST and output.is_finished():
        return output.path
    for checkpoint in reversed(checkpoints_of(output.path)):
        if step in (LATEST, step_of(checkpoint)):
            return checkpoint
    raise UserError("error.no_checkpoint")


def _progress(records: list[StepRecord], steps: int, tr: Translator) -> str:
    last, pace = records[-1], fmean(record.seconds for record in records[-TIMED_STEPS:])
    message = tr("train.running", step=last.step, steps=steps, loss=f"{last.loss:.3f}")
    left = tr("long.left", minutes=math.ceil((steps - last.step) * pace / 60))
    return progress(f"{message} {left}", last.step / steps)


def _curve(records: list[StepRecord], tr: Translator) -> str:
    if not records:
        return ""
    picture, caption = base64.b64encode(draw_curve(records, labelled=False)).decode(), escape(tr("train.curve"))
    return f'<figure><img alt="" src="data:image/png;base64,{picture}"><figcaption>{caption}</figcaption></figure>'
