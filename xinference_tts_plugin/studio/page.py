"""What the pages share: components that follow the visitor's language, and handlers whose errors become notices."""

import html
import inspect
import json
import threading
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from concurrent.futures import Future, wait
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import gradio as gr

from ..client import AccessRefused, LaunchFailed, Server, Unreachable
from ..errors import InvalidRequest, Overloaded, SpeechError
from .i18n import ENGLISH, Translator
from .live import LiveStreams
from .scratch import Scratch
from .trainings import AlreadyTraining, NameTaken, Trainings

T = TypeVar("T")
Updates = dict[Any, Any]  # by component

POLL_SECONDS = 0.4
# Only long work that reports progress is queued. Gradio's queue shares one stream among a tab's events, and with
# events in quick succession the page and the server disagree on whether it is open, which loses answers.
EVENT: dict[str, Any] = {
    "queue": False,
    "show_progress": "hidden",
    "concurrency_limit": None,
    "api_visibility": "private",
}
# For events that only display. They rerun if triggered while running, and accept a value that a dropdown lacks.
VIEW: dict[str, Any] = {"trigger_mode": "always_last", "preprocess": False}
_ERRORS = {
    Unreachable: "error.unreachable",
    AccessRefused: "error.refused",
    LaunchFailed: "error.launch",
    Overloaded: "error.busy",
    AlreadyTraining: "error.training",
    NameTaken: "error.name_taken",
    InvalidRequest: "error.invalid",
}


class UserError(Exception):
    """An error that the visitor can fix: its message's locale key, and the server's untranslated cause."""

    def __init__(self, key: str, cause: object = "") -> None:
        self.key = key
        self.cause = cause


@dataclass(frozen=True)
class PageEvent:
    """One event of one visitor."""

    tr: Translator
    values: Mapping[Any, Any]
    session: str

    def __getitem__(self, component: object) -> Any:
        value = self.values[component]
        return "" if value is None and isinstance(component, gr.Textbox | gr.HTML) else value

    def required(self, component: object, error_key: str) -> Any:
        value = self.values[component]
        if not value or (isinstance(value, str) and not value.strip()):
            raise UserError(error_key)
        return value


Handler = Callable[[PageEvent], Updates | Iterator[Updates]]


@dataclass
class PageContext:
    """What all pages share: the server, the temporary files, the live audio, the trainings and the language."""

    server: Server
    scratch: Scratch
    streams: LiveStreams
    trainings: Trainings
    locale: gr.Dropdown
    labels: dict[Any, dict[str, str]] = field(default_factory=dict)  # component -> its properties' keys

    def add(self, kind: Callable[..., T], label: str, **properties: Any) -> T:
        """Build a component whose label (a button's text), `info` and `placeholder` are given as locale keys."""
        keys: dict[str, str] = {name: properties[name] for name in ("info", "placeholder") if name in properties}
        keys["value" if kind is gr.Button else "label"] = label
        component = kind(**properties | {name: Translator()(key) for name, key in keys.items()})
        self.labels[component] = keys
        return component

    def translated(self, tr: Translator) -> Updates:
        return {part: gr.update() | {name: tr(key) for name, key in keys.items()} for part, keys in self.labels.items()}


def notice(message: str, detail: object = "", *, kind: str = "note") -> str:
    """A message as HTML, with its text escaped."""
    small = f"<small>{html.escape(str(detail))}</small>" if detail else ""
    role = "alert" if kind == "error" else "status"
    return f'<div class="notice {kind}" role="{role}">{html.escape(message)}{small}</div>'


def progress(message: str, fraction: float) -> str:
    return notice(message) + f'<progress value="{fraction:.3f}"></progress>'


def menu(choices: Iterable[tuple[str, str]], current: object) -> dict[str, Any]:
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


def while_working(work: Callable[[], T], report: Callable[[], Updates]) -> Generator[Updates, None, T]:
    """Yield reports while `work` runs in another thread, and return its result.

    Closing this does not wait for the work: Gradio closes it on the event loop that serves every visitor.
    """
    result: Future[T] = Future()

    def run() -> None:
        try:
            result.set_result(work())
        except Exception as error:
            result.set_exception(error)

    threading.Thread(target=run, name="tts-studio", daemon=True).start()
    while not result.done():
        yield report()
        wait([result], POLL_SECONDS)
    return result.result()


class Page:
    """A tab. A subclass lays its components out, with one `notice` among them, and says how to refresh them."""

    notice: gr.HTML

    def __init__(self, context: PageContext) -> None:
        self.context = context
        self.add = context.add
        self.server = context.server
        self.scratch = context.scratch
        self.proposals = gr.Textbox(visible="hidden")

    def refresh_on(self, triggers: list[Any]) -> None:
        """Fill the page from the server when it comes into view or its language changes."""
        raise NotImplementedError

    def leave(self, session: str) -> None:
        """End the work of a visitor who has gone."""

    def on(
        self, triggers: Any, handler: Handler, inputs: Iterable[Any] = (), outputs: Iterable[Any] = (), **options: Any
    ) -> None:
        """A handler returns its updates or, if its work is long, yields several."""

        def steps(values: dict[Any, Any], request: gr.Request) -> Iterator[Updates]:
            yield from self._steps(handler, self._event(values, request))

        def answer(values: dict[Any, Any], request: gr.Request) -> Updates:
            return next(steps(values, request))

        queue = inspect.isgeneratorfunction(handler)
        inputs = {self.context.locale, *inputs}
        outputs = [self.notice, *outputs]
        gr.on(triggers, steps if queue else answer, inputs, outputs, **EVENT | options | {"queue": queue})

    def on_refresh(
        self, triggers: list[Any], handler: Handler, controls: list[Any], outputs: list[Any], kept: Iterable[Any] = ()
    ) -> None:
        """Apply all of a handler's updates at once, up to an error. `kept` are states that it reads.

        The visitor may change the `controls` while it works, so their values are only proposed, and studio.js decides.
        """
        controls = [self.notice, *controls]

        def refresh(values: dict[Any, Any], request: gr.Request) -> Updates:
            event = self._event(values, request)
            updates = Updates()
            for step in self._steps(handler, event):
                updates |= step
            proposals = [_proposal(event, control, updates) for control in controls]
            return updates | {self.proposals: json.dumps(proposals)}

        inputs = {self.context.locale, *controls, *kept}
        refreshed = gr.on(triggers, refresh, inputs, [self.proposals, *controls, *outputs], **EVENT | VIEW)
        refreshed.success(None, [self.proposals, *controls], controls, js="(...all) => adopt(...all)", **EVENT)

    def _event(self, values: dict[Any, Any], request: gr.Request) -> PageEvent:
        return PageEvent(Translator(values[self.context.locale] or ENGLISH), values, request.session_hash or "")

    def _steps(self, handler: Handler, event: PageEvent) -> Iterator[Updates]:
        try:
            result = handler(event)
            for updates in [result] if isinstance(result, dict) else result:
                yield updates or {self.notice: gr.skip()}
        except UserError as problem:
            yield {self.notice: notice(event.tr(problem.key), problem.cause, kind="error")}
        except (SpeechError, OSError) as error:
            key = next((key for kind, key in _ERRORS.items() if isinstance(error, kind)), "error.failed")
            yield {self.notice: notice(event.tr(key), error, kind="error")}


def _proposal(event: PageEvent, control: Any, updates: Updates) -> dict[str, Any] | None:
    """Take a control's new value out of `updates`."""
    update = updates.get(control, gr.skip())
    update = updates[control] = update if isinstance(update, dict) else gr.update(value=update)
    if "value" not in update:
        return None
    choices = [value for _, value in update["choices"]] if "choices" in update else None
    return {"id": control._id, "seen": event[control], "value": update.pop("value"), "choices": choices}
