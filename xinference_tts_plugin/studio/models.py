"""The Models page."""

from collections.abc import Collection, Iterator
from html import escape
from typing import Any

import gradio as gr

from .. import catalog
from .i18n import Translator
from .page import Page, PageContext, PageEvent, Updates, menu, notice, progress, while_working


def _licence(entry: catalog.Entry, tr: Translator) -> str:
    return entry.licence if entry.commercial else tr("models.non_commercial", licence=entry.licence)


def _card(entry: catalog.Entry, running: Collection[str], tr: Translator) -> str:
    facts = {
        tr("models.abilities"): " · ".join(tr.term("ability", name) for name in entry.abilities),
        tr("models.languages"): " · ".join(tr.term("language", code) for code in entry.languages),
        tr("models.size"): entry.readable_size,
        tr("models.licence"): _licence(entry, tr),
    }
    badge = f"<mark>{escape(tr('models.running'))}</mark>" if entry.name in running else ""
    rows = "".join(f"<dt>{escape(name)}</dt><dd>{escape(fact)}</dd>" for name, fact in facts.items())
    return f'<div class="card"><h3>{escape(entry.name)}{badge}</h3><dl>{rows}</dl></div>'


class ModelsPage(Page):
    def __init__(self, context: PageContext) -> None:
        super().__init__(context)
        with gr.Row():
            with gr.Column(scale=3):
                self.name = self.add(gr.Dropdown, "common.model", interactive=True, elem_id="catalog")
                self.path = self.add(gr.Textbox, "models.path", placeholder="models.path_hint", elem_id="model-path")
                launch = self.add(gr.Button, "models.launch", variant="primary", elem_id="launch")
            with gr.Column(scale=2):
                self.running = self.add(gr.Dropdown, "models.running", interactive=True, elem_id="running")
                stop = self.add(gr.Button, "common.stop", elem_id="terminate")
        self.notice = gr.HTML(elem_id="models-notice")
        self.cards = gr.HTML()
        self.on(launch.click, self._launch, [self.name, self.path], [self.running, self.cards])
        self.on(stop.click, self._stop, [self.running], [self.running, self.cards])

    def refresh_on(self, triggers: list[Any]) -> None:
        self.on_refresh(triggers, self._refresh, [self.name, self.running], [self.cards])

    def _refresh(self, event: PageEvent) -> Iterator[Updates]:
        names = [
            (name if entry.commercial else f"{name} · {_licence(entry, event.tr)}", name)
            for name, entry in sorted(catalog.entries().items(), key=lambda item: not item[1].commercial)
        ]
        yield {self.name: menu(names, event[self.name]), self.cards: self._cards(event, ())}
        yield self._listing(event, event[self.running])

    def _cards(self, event: PageEvent, running: Collection[str]) -> str:
        cards = "".join(_card(entry, running, event.tr) for entry in catalog.entries().values())
        return f'<div class="cards">{cards}</div>'

    def _listing(self, event: PageEvent, chosen: str | None, done: str | None = None) -> Updates:
        running = self.server.models()
        return {
            self.running: menu(((uid, uid) for uid in running), chosen),
            self.cards: self._cards(event, running.values()),
            self.notice: notice(done) if done else "",
        }

    def _launch(self, event: PageEvent) -> Iterator[Updates]:
        name = event[self.name]
        fractions = [0.0]
        uid = yield from while_working(
            lambda: self.server.launch(name, progress=fractions.append, model_path=event[self.path].strip() or None),
            lambda: {self.notice: progress(event.tr("models.launching", name=name), fractions[-1])},
        )
        yield self._listing(event, uid, event.tr("models.launched", name=uid))

    def _stop(self, event: PageEvent) -> Iterator[Updates]:
        uid = event.required(self.running, "error.no_model")
        yield {self.notice: notice(event.tr("models.stopping", name=uid))}
        self.server.terminate(uid)
        yield self._listing(event, None, event.tr("common.stopped"))
