"""The Models page."""

import threading
from collections.abc import Collection, Iterable
from functools import partial
from html import escape

import gradio as gr

from ... import catalog
from ..i18n import Translator
from ..notices import Notice
from ..page import Page, PageContext, PageEvent, Slot, Updates, menu
from ..visitors import Job

STARTER = "Piper"  # it is small, and runs anywhere

_launching = threading.Lock()  # two presses may arrive at once


def _licence(entry: catalog.Entry, tr: Translator) -> str:
    terms = entry.licence if entry.commercial else tr("models.non_commercial", licence=entry.licence)
    return f"{terms} · {entry.notice}" if entry.notice else terms


def model_choices(entries: Iterable[catalog.Entry], tr: Translator) -> list[tuple[str, str]]:
    """Models that forbid commercial use come last, and say so."""
    ordered = sorted(entries, key=lambda entry: not entry.commercial)
    return [
        (entry.name if entry.commercial else f"{entry.name} · {_licence(entry, tr)}", entry.name) for entry in ordered
    ]


def _card(entry: catalog.Entry, running: Collection[str], tr: Translator) -> str:
    facts = {
        tr("models.abilities"): " · ".join(tr.term("ability", name) for name in entry.abilities),
        tr("models.languages"): " · ".join(map(tr.language, entry.languages)),
        tr("models.size"): entry.readable_size,
        tr("models.licence"): _licence(entry, tr),
    }
    badge = f"<mark>{escape(tr('models.running'))}</mark>" if entry.name in running else ""
    rows = "".join(f"<dt>{escape(name)}</dt><dd>{escape(fact)}</dd>" for name, fact in facts.items())
    return f'<div class="card"><h3>{escape(entry.name)}{badge}</h3><dl>{rows}</dl></div>'


def launch(page: Page, event: PageEvent, name: str, folder: str | None) -> None:
    """Its progress shows on every page. A second copy of a model takes as much memory again, so that asks first."""
    place = f"launch {event.stamp:.0f} {name}"

    def work(job: Job) -> None:
        def show(fraction: float) -> None:
            job.tell(Notice("models.launching", {"name": name}, kind="work", fraction=fraction, job=place))

        show(0)
        uid = page.server.launch(name, progress=show, stop=job.stop, model_path=folder)
        page.watcher.update()
        job.tell(Notice("models.launched", {"name": uid}))

    start = partial(event.visitor.start, place, place, event.stamp, work)
    with _launching:
        jobs = (item for visitor in page.context.visitors.all() for item in [*visitor.jobs.items()])
        is_launching = any(key.split(" ", 2)[::2] == ["launch", name] and job.is_running for key, job in jobs)
        if is_launching or any(model.name == name for model in page.watcher.snapshot.models.values()):
            event.ask("models.twice", "models.launch_again", start, name=name)
        else:
            start()


class ModelsPage(Page):
    name = "models"

    def __init__(self, context: PageContext) -> None:
        super().__init__(context)
        with gr.Row():
            with gr.Column(scale=3):
                self.entry = self.add(gr.Dropdown, "common.model", interactive=True, elem_id="catalog")
                self.path = self.add(gr.Textbox, "models.path", placeholder="models.path_hint", elem_id="model-path")
                go = self.add(gr.Button, "models.launch", variant="primary", elem_id="launch")
            with gr.Column(scale=2):
                self.running = self.add(gr.Dropdown, "models.running", interactive=True, elem_id="running")
                stop = self.add(gr.Button, "common.stop", elem_id="terminate")
        self.cards = Slot("cards")
        self.keep(entry=self.entry, path=self.path)
        self.tie(self.path, self.entry)
        self.on(go.click, self._launch, [self.entry, self.path])
        self.on(stop.click, self._stop, [self.running])
        self.follow([], [self.entry, self.running], [])

    def refresh(self, event: PageEvent) -> Updates:
        entries, models = catalog.entries().values(), self.watcher.snapshot.models
        running = {model.name for model in models.values()}
        return {
            self.entry: menu(model_choices(entries, event.tr), event[self.entry] or STARTER),
            self.running: menu(((uid, uid) for uid in models), event[self.running]),
            self.cards: "".join(_card(entry, running, event.tr) for entry in entries),
        }

    def _launch(self, event: PageEvent) -> None:
        launch(self, event, catalog.find(event[self.entry] or STARTER).name, event[self.path].strip() or None)

    def _stop(self, event: PageEvent) -> None:
        """It asks first, since the menu moves on to another model, which a second press would stop."""

        def work(job: Job) -> None:
            job.tell(Notice("models.stopping", {"name": uid}, kind="work"))
            self.server.terminate(uid)
            self.watcher.update()
            job.tell(Notice("common.stopped"))

        uid = event.required(self.running, "error.no_model")
        event.ask("models.stop_question", "common.stop", partial(event.start, "terminate", work), name=uid)
