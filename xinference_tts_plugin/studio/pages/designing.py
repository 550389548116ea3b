"""The Voices page's form for a voice that a model makes up."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import gradio as gr

from ...errors import InvalidRequest
from ...text.segments import without_tags
from ..notices import Notice, UserError
from ..page import PageEvent, Slot, Updates, menu, player, read_file
from ..visitors import Job
from .controls import Attributes, attributes_of, opening_words

if TYPE_CHECKING:
    from .voices import VoicesPage

MAX_SAMPLE = 2000  # characters, several times what fits in a voice's recording


@dataclass
class DesignedTake:
    path: str | None = None
    details: dict[str, Any] = field(default_factory=dict)


class Designing:
    def __init__(self, page: VoicesPage) -> None:
        self._page = page
        self.model = page.add(gr.Dropdown, "common.model", info="voices.designer_hint", interactive=True)
        self.description = page.add(
            gr.Textbox, "voices.description", placeholder="example.description", lines=2, elem_id="description"
        )
        self.attributes = Attributes(optional=False)
        self.sample = page.add(gr.Textbox, "voices.sample", placeholder="example.story", lines=2, elem_id="sample")
        self.make = page.add(gr.Button, "voices.make", elem_id="make-take")
        self.take = Slot("designed")
        self.name = page.add(gr.Textbox, "voices.name", elem_id="design-name")
        self.save = page.add(gr.Button, "voices.save", variant="primary", elem_id="save-design")
        self.controls = [self.model, *self.attributes.menus]
        page.keep(designer=self.model, description=self.description, sample=self.sample, design_name=self.name)
        page.keep(**{f"attribute{index}": one for index, one in enumerate(self.attributes.menus)})

    def connect(self) -> None:
        self._page.on(self.make.click, self._design, [*self.controls, self.description, self.sample])
        self._page.on(self.save.click, self._save, [self.name, self._page.chosen])

    def updates(self, event: PageEvent) -> Updates:
        running = {uid: model.abilities for uid, model in self._page.watcher.snapshot.models.items()}
        capable = [uid for uid, abilities in running.items() if abilities["designs"] or attributes_of(abilities)]
        models = menu(((uid, uid) for uid in capable), event[self.model])
        abilities = running.get(models["value"], {})
        take = event.visitor.state(DesignedTake)
        return {
            self.model: models,
            self.description: gr.update(visible=abilities.get("designs", True)),
            self.take: player(take.path, event.tr("voices.take"), event.tr) if take.path else "",
            **self.attributes.updates(event, abilities),
        }

    def _design(self, event: PageEvent) -> None:
        def work(job: Job) -> None:
            job.tell(Notice("speak.waiting", kind="work", job="design"))
            reply = self._page.server.speak(uid, text, attributes or {"instruct": description}, job.stop)
            if not job.stop.is_set():
                take.details = {"description": description, "attributes": attributes, "seed": reply.seed}
                take.details |= {"model": model.name, "transcript": without_tags(text, model.abilities["tags"])}
                take.path = self._page.scratch.offer(f"{opening_words(text)} {reply.seed}.wav".lstrip(), reply.wav)
            job.tell(Notice("voices.flawed", kind="error") if reply.problem else None)

        take = event.visitor.state(DesignedTake)
        take.path = None
        if (found := self._page.watcher.snapshot.models.get(uid := event[self.model])) is None:
            raise UserError("error.no_designer")
        model = found
        attributes = self.attributes.options(event)
        description = None if attributes else event.required(self.description, "error.no_description")
        text = event[self.sample].strip() or event.tr("example.story")
        if len(text) > MAX_SAMPLE:
            raise InvalidRequest(f"The take's text has {len(text):,} characters, of at most {MAX_SAMPLE:,}.")
        event.start("design", work)

    def _save(self, event: PageEvent) -> None:
        take = event.visitor.state(DesignedTake)
        if not take.path:
            raise UserError("error.no_take")
        name = self._page.free_name(event, self.name)
        self._page.save(event, name, read_file(take.path), **take.details)
        event.tell("voices.saved", name=name)
