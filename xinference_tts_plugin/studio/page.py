"""What the pages share. Each kind of state has one home:

- What the visitor types or chooses lives in the browser, which stores it (`keep`).
- A button's handler changes only the visitor's record or the server (`on`), and long work is a job.
- Notices, progress and results are a `view` of that record, which the browser polls.
- Menus and other controls are filled in by `refresh`. Its answer is dropped if the page has changed meanwhile.
"""

import json
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from html import escape
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote

import gradio as gr

from ..client import Server
from .gate import COOKIE
from .i18n import Translator
from .notices import Notice, UserError
from .scratch import Scratch
from .trainings import Trainings
from .visitors import Job, Visitor, Visitors
from .watcher import Watcher

T = TypeVar("T")
Updates = dict[Any, Any]  # by component or slot

# Nothing is queued, because Gradio reloads the page when its queue's stream breaks. Nothing is preprocessed,
# because Gradio would check a menu's value against choices that it has not seen.
EVENT: dict[str, Any] = {
    "queue": False,
    "preprocess": False,
    "show_progress": "hidden",
    "concurrency_limit": None,
    "api_visibility": "private",
}


class Slot:
    """A place in a page for HTML of ours."""

    def __init__(self, name: str) -> None:
        self.name = name
        gr.HTML(f'<div id="{name}" data-slot></div>', elem_classes="slot")


@dataclass(frozen=True)
class PageEvent:
    """One event of one visitor."""

    page: str
    visitor: Visitor
    tr: Translator
    values: Mapping[Any, Any]
    stamp: float = 0

    def __getitem__(self, component: object) -> Any:
        value = self.values[component]
        if isinstance(component, gr.File | gr.Audio):  # the gate has checked their paths
            return [file["path"] for file in value] if isinstance(value, list) else value and value["path"]
        return "" if value is None and isinstance(component, gr.Textbox) else value

    def required(self, component: object, error_key: str) -> Any:
        value = self[component]
        if not value or (isinstance(value, str) and not value.strip()):
            raise UserError(error_key)
        return value

    def tell(self, key: str, **values: object) -> None:
        self.visitor.tell(self.page, Notice(key, values))

    def ask(self, key: str, button_key: str, action: Callable[[], None], **values: object) -> None:
        self.visitor.tell(self.page, Notice(key, values, kind="question", confirm=(button_key, action)))

    def start(self, name: str, work: Callable[[Job], object]) -> None:
        self.visitor.start(name, self.page, self.stamp, work)

    def propose(self, component: object, value: object) -> None:
        """The next refresh gives it this value, unless the visitor has changed it since this event."""
        self.visitor.proposals[component] = self.values[component], value


@dataclass
class PageContext:
    server: Server
    watcher: Watcher
    visitors: Visitors
    scratch: Scratch
    trainings: Trainings
    locale: gr.Dropdown
    stamp: gr.Number  # stands for the time of a press, which the browser fills in
    labels: dict[Any, dict[str, str]] = field(default_factory=dict)  # component -> its properties' keys
    kept: dict[str, Any] = field(default_factory=dict)  # by the name under which the browser stores it
    renamed: dict[str, str] = field(default_factory=dict)  # voices

    def add(self, kind: Callable[..., T], label: str, **properties: Any) -> T:
        """Build a component whose label (a button's text), `info` and `placeholder` are given as locale keys."""
        keys: dict[str, str] = {name: properties[name] for name in ("info", "placeholder") if name in properties}
        keys["value" if kind is gr.Button else "label"] = label
        component = kind(**properties | {name: Translator()(key) for name, key in keys.items()})
        self.labels[component] = keys
        return component


def menu(choices: Iterable[tuple[str, Any]], current: object) -> dict[str, Any]:
    """New choices for a dropdown, which keeps its value if that is among them."""
    choices = list(choices)
    values = [value for _, value in choices]
    return gr.update(choices=choices, value=current if current in values else next(iter(values), None))


def read_file(path: str) -> bytes:
    """An upload or a take, which may have expired and been deleted."""
    try:
        return Path(path).read_bytes()
    except FileNotFoundError:
        raise UserError("error.expired") from None


def url_of(path: str | Path) -> str:
    return f"gradio_api/file={quote(Path(path).as_posix())}"


def link(path: str | Path, text: str = "") -> str:
    name = escape(Path(path).name)
    return f'<a href="{url_of(path)}" download="{name}">{escape(text) or name}</a>'


def player(path: str | Path, label: str, tr: Translator) -> str:
    audio = f'<audio controls preload="metadata" src="{url_of(path)}" aria-label="{escape(label)}"></audio>'
    return f'<div class="player">{audio}{link(path, tr("common.download"))}</div>'


class Page:
    """A tab. A subclass lays its components out, and ends by calling `follow`."""

    name: str

    def __init__(self, context: PageContext) -> None:
        self.context = context
        self.add = context.add
        self.server = context.server
        self.watcher = context.watcher
        self.scratch = context.scratch
        self.answer = gr.Textbox(visible="hidden")

    def view(self, visitor: Visitor, tr: Translator) -> dict[Slot, str]:
        return {}

    def refresh(self, event: PageEvent) -> Updates:
        raise NotImplementedError

    def revision(self, visitor: Visitor, tr: Translator) -> str:
        """When this changes, the browser asks for a refresh."""
        return f"{visitor.revision} {self.watcher.revision} {tr.locale}"

    def keep(self, **components: Any) -> None:
        self.context.kept |= {f"{self.name}.{name}": component for name, component in components.items()}

    def tie(self, text: gr.Textbox, to: Any) -> gr.Textbox:
        """Clears `text` when `to` changes, unless it was typed before `to` had a value. Returns what it is for."""
        owner = gr.Textbox(visible="hidden")
        self.keep(**{f"{text.elem_id}-owner": owner})
        to.change(None, [to, owner], [text, owner], js="(...all) => forms.tie(...all)", **EVENT)
        return owner

    def on(self, triggers: Any, handler: Callable[[PageEvent], None], inputs: Iterable[Any] = ()) -> None:
        """A handler's error becomes the page's notice."""
        inputs = list(inputs)

        def act(request: gr.Request, stamp: float, locale: str, *values: Any) -> None:
            event = self._event(request, locale, dict(zip(inputs, values, strict=True)), stamp)
            if (notice := event.visitor.notices.get(self.name)) and notice.kind != "work":
                event.visitor.tell(self.name, None)
            event.visitor.attempt(self.name, partial(handler, event))

        every = [self.context.stamp, self.context.locale, *inputs]
        stamped = "(stamp, ...values) => [studio.pressed, ...values]"
        acted = gr.on(triggers, act, every, None, js=stamped, trigger_mode="multiple", **EVENT)
        acted.then(None, js="() => { studio.poll(); }", **EVENT)

    def on_edit(
        self, triggers: Any, handler: Callable[[PageEvent], Updates], inputs: list[Any], outputs: list[Any]
    ) -> None:
        """For outputs that follow from the inputs alone."""

        def show(request: gr.Request, locale: str, *values: Any) -> Updates:
            return handler(self._event(request, locale, dict(zip(inputs, values, strict=True))))

        gr.on(triggers, show, [self.context.locale, *inputs], outputs, trigger_mode="always_last", **EVENT)

    def follow(self, triggers: list[Any], inputs: list[Any], outputs: list[Any]) -> None:
        """Connect `refresh`, which reads `inputs` and may update those and `outputs`."""
        targets = [*inputs, *outputs]

        def refresh(request: gr.Request, locale: str, *values: Any) -> str:
            seen = dict(zip(inputs, values, strict=True))
            event = self._event(request, locale, seen)
            revision = self.revision(event.visitor, event.tr)
            proposed = _proposed(event.visitor, seen)
            updates = {component: gr.update(value=value) for component, value in proposed.items()}
            for target, update in self.refresh(self._event(request, locale, seen | proposed)).items():
                is_update = isinstance(update, dict) and "__type__" in update
                updates[target] = updates.get(target, {}) | (update if is_update else gr.update(value=update))
            slots = {slot.name: update["value"] for slot, update in updates.items() if isinstance(slot, Slot)}
            answer = {"page": self.name, "revision": revision, "seen": values, "slots": slots}
            return json.dumps(answer | {"updates": [updates.get(target) for target in targets]})

        button = gr.Button(elem_id=f"refresh-{self.name}", elem_classes="unseen")
        every = [self.context.locale, *inputs]
        asked = gr.on([button.click, *triggers], refresh, every, self.answer, trigger_mode="always_last", **EVENT)
        asked.success(None, [self.answer, *inputs], targets, js="(...all) => studio.adopt(...all)", **EVENT)

    def _event(self, request: gr.Request, locale: str, values: Mapping[Any, Any], stamp: float = 0) -> PageEvent:
        if not (token := request.cookies.get(COOKIE)):
            raise gr.Error("The studio needs cookies.", print_exception=False)
        return PageEvent(self.name, self.context.visitors.admit(token), Translator.of(locale), values, stamp)


def _proposed(visitor: Visitor, seen: Mapping[Any, Any]) -> dict[Any, Any]:
    """A proposal stands until its component has changed, so it survives a lost answer."""
    with visitor.lock:
        for component, (before, value) in list(visitor.proposals.items()):
            if component in seen and (seen[component] != before or before == value):
                del visitor.proposals[component]
        return {component: value for component, (_, value) in visitor.proposals.items() if component in seen}
