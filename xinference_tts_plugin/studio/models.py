"""The Models page."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from html import escape
from typing import Any

import gradio as gr

from .. import catalog
from .i18n import Words
from .page import Frame, Page, Updates, Visit, menu, notice, progress, while_working


def _licence(entry: catalog.Entry, words: Words) -> str:
    return entry.licence if entry.commercial else words("models.non_commercial", licence=entry.licence)


def _card(entry: catalog.Entry, running: Collection[str], words: Words) -> str:
    facts = {
        words("models.abilities"): " · ".join(words.term("ability", name) for name in entry.abilities),
        words("models.languages"): " · ".join(words.term("language", code) for code in entry.languages),
        words("models.size"): entry.readable_size,
        words("models.licence"): _licence(entry, words),
    }
    badge = f"<mark>{escape(words('models.running'))}</mark>" if entry.name in running else ""
    rows = "".join(f"<dt>{escape(name)}</dt><dd>{escape(fact)}</dd>" for name, fact in facts.items())
    return f'<div class="card"><h3>{escape(entry.name)}{badge}</h3><dl>{rows}</dl></div>'


class ModelsPage(Page):
    def __init__(self, frame: Frame) -> None:
        super().__init__(frame)
        with gr.Row():
            with gr.Column(scale=3):
                self.name = self.add(gr.Dropdown, label="common.model", interactive=True, elem_id="catalog")
                self.path = self.add(
                    gr.Textbox, label="models.path", placeholder="models.path_hint", elem_id="model-path"
                )
                launch = self.add(gr.Button, value="models.launch", variant="primary", elem_id="launch")
            with gr.Column(scale=2):
                self.running = self.add(gr.Dropdown, label="models.running", interactive=True, elem_id="running")
                stop = self.add(gr.Button, value="common.stop", elem_id="terminate")
        self.notice = gr.HTML(elem_id="models-notice")
        self.cards = gr.HTML()
        self.on(launch.click, self._launch, [self.name, self.path], [self.running, self.cards])
        self.on(stop.click, self._stop, [self.running], [self.running, self.cards])

    def refresh_on(self, triggers: list[Any]) -> None:
        self.on_refresh(triggers, self._refresh, [self.name, self.running], [self.cards])

    def _refresh(self, visit: Visit) -> Iterator[Updates]:
        names = [
            (name if entry.commercial else f"{name} · {_licence(entry, visit.words)}", name)
            for name, entry in sorted(catalog.entries().items(), key=lambda item: not item[1].commercial)
        ]
        yield {self.name: menu(names, visit[self.name]), self.cards: self._cards(visit, ())}
        yield self._listing(visit, visit[self.running])

    def _cards(self, visit: Visit, running: Collection[str]) -> str:
        cards = "".join(_card(entry, running, visit.words) for entry in catalog.entries().values())
        return f'<div class="cards">{cards}</div>'

    def _listing(self, visit: Visit, chosen: str | None, done: str | None = None) -> Updates:
        running = self.server.models()
        return {
            self.running: menu(((uid, uid) for uid in running), chosen),
            self.cards: self._cards(visit, running.values()),
            self.notice: notice(done) if done else "",
        }

    def _launch(self, visit: Visit) -> Iterator[Updates]:
        name, fractions = visit[self.name], [0.0]
        uid = yield from while_working(
            lambda: self.server.launch(name, progress=fractions.append, model_path=visit[self.path].strip() or None),
            lambda: {self.notice: progress(visit.words("models.launching", name=name), fractions[-1])},
        )
        yield self._listing(visit, uid, visit.words("models.launched", name=uid))

    def _stop(self, visit: Visit) -> Iterator[Updates]:
        uid = visit.required(self.running, "error.no_model")
        yield {self.notice: notice(visit.words("models.stopping", name=uid))}
        self.server.terminate(uid)
        yield self._listing(visit, None, visit.words("common.stopped"))
