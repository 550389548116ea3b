"""The Models page."""

from collections.abc import Collection, Generator, Iterable, Iterator
from html import escape
from typing import Any

import gradio as gr

from .. import catalog
from .i18n import Translator
from .page import Page, PageContext, PageEvent, Updates, menu, notice, progress, while_working


def _licence(entry: catalog.Entry, tr: Translator) -> str:
    return entry.licence if entry.commercial else tr("models.non_commercial", licence=entry.licence)


def model_choices(entries: Iterable[catalog.Entry], tr: Translator) -> list[tuple[str, str]]:
    """Models that forbid commercial use come last, and say so."""
    ordered = sorted(entries, key=lambda entry: not entry.commercial)
    return [
        (entry.name if entry.commercial else f"{entry.name} · {_licence(entry, tr)}", entry.name) for entry in ordered
    ]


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


def launching(page: Page, event: PageEvent, name: str, folder: str | None) -> Generator[Updates, None, str]:
    """Show a launch's progress in the page's notice, and return the model's uid."""
    fractions = [0.0]
    return (
        yield from while_working(
            lambda: page.server.launch(name, progress=fractions.append, model_path=folder),
            lambda: {page.notice: progress(event.tr("models.launching", name=name), fractions[-1])},
        )
    )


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
        yield {
            self.name: menu(model_choices(catalog.entries().values(), event.tr), event[self.name]),
            self.cards: self._cards(event, ()),
        }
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
        uid = yield from launching(self, event, event[self.name], event[self.path].strip() or None)
        yield self._listing(event, uid, event.tr("models.launched", name=uid))

    def _stop(self, event: PageEvent) -> Iterator[Updates]:
        uid = event.required(self.running, "error.no_model")
        yield {self.notice: notice(event.tr("models.stopping", name=uid))}
        self.server.terminate(uid)
        yield self._listing(event, None, event.tr("common.stopped"))
