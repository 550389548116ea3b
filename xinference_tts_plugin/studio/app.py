"""The pages under one language switch, and the web server that shows them."""

import json
import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

import gradio as gr
from loguru import logger
from starlette.middleware import Middleware

from ..client import Server
from ..text.segments import warm_up
from ..voices.library import default_home
from .gate import MAX_UPLOAD_BYTES, Gate
from .i18n import Translator, locales, negotiate
from .page import EVENT, Page, PageContext
from .pages.long_text import LongTextPage
from .pages.models import ModelsPage
from .pages.speak import SpeakPage
from .pages.train import TrainPage
from .pages.voices import VoicesPage
from .routes import routes
from .scratch import Scratch
from .trainings import Trainings
from .visitors import MAX_VISITORS, Visitors
from .watcher import Watcher

TIDY_SECONDS = 60

STATIC = Path(__file__).with_name("static")
SCRIPTS = ("player.js", "sync.js", "forms.js", "gradio.js")
PAGES = {
    "tab.speak": SpeakPage,
    "tab.voices": VoicesPage,
    "tab.long": LongTextPage,
    "tab.train": TrainPage,
    "tab.models": ModelsPage,
}
# The visitor's own fonts, so that the page needs no network.
THEME = gr.themes.Default(
    primary_hue="indigo", font=["system-ui", "sans-serif"], font_mono=["ui-monospace", "monospace"]
)


class Studio:
    """Serves the studio for as long as a `with` block lasts. `login` is a user name and a password."""

    def __init__(self, server: Server, host: str, port: int | None, login: tuple[str, str] | None = None) -> None:
        self._server = server
        self._host = host
        self._port = port
        self._login = login

    def __enter__(self) -> Self:
        warm_up()
        with ExitStack() as stack:
            self._scratch = Scratch(stack.enter_context(_gradio_temp_dir()))
            self._trainings = stack.enter_context(closing(Trainings(default_home() / "finetunes")))
            self._watcher = stack.enter_context(closing(Watcher(self._server)))
            self._visitors = stack.enter_context(closing(Visitors()))
            with gr.Blocks(title=Translator()("app.title"), analytics_enabled=False) as self._blocks:
                context, pages = self._lay_out()
            self._launch(context, pages)
            stack.callback(self._blocks.close, verbose=False)
            stopped = threading.Event()
            threading.Thread(target=self._tidy_loop, args=[stopped], name="tts-studio-tidy", daemon=True).start()
            stack.callback(stopped.set)
            self._running = stack.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        self._running.close()

    def tidy(self) -> None:
        self._scratch.tidy()
        self._visitors.tidy()
        for names in self._blocks.temp_file_sets:  # Gradio's own list of files would grow for ever
            names.clear()

    def _tidy_loop(self, stopped: threading.Event) -> None:
        while not stopped.wait(TIDY_SECONDS):
            try:
                self.tidy()
            except OSError as error:
                logger.warning("The studio could not tidy its files: {}", error)

    def _launch(self, context: PageContext, pages: dict[str, Page]) -> None:
        style, *scripts = ((STATIC / name).read_text(encoding="utf-8") for name in ("studio.css", *SCRIPTS))
        _, self.url, _ = self._blocks.launch(
            server_name=self._host,
            server_port=self._port,
            auth=self._login,
            app_kwargs={"routes": routes(context, pages), "middleware": [Middleware(Gate, self._scratch)]},
            theme=THEME,
            head=f"<style>{style}</style><script>window.locales = {json.dumps(locales())};{''.join(scripts)}</script>",
            max_file_size=MAX_UPLOAD_BYTES,
            state_session_capacity=MAX_VISITORS,
            enable_monitoring=False,
            footer_links=[],
            share=False,
            ssr_mode=False,
            quiet=True,
            prevent_thread_lock=True,
        )

    def _lay_out(self) -> tuple[PageContext, dict[str, Page]]:
        with gr.Row(elem_id="masthead"):
            title = gr.HTML("<h1></h1>")
            names = [(Translator(locale)("app.language_name"), locale) for locale in locales()]
            locale = gr.Dropdown(
                names,
                value=None,
                show_label=False,
                container=False,
                filterable=False,
                scale=0,
                min_width=150,
                elem_id="locale",
            )
        stamp = gr.Number(visible="hidden")
        context = PageContext(
            self._server, self._watcher, self._visitors, self._scratch, self._trainings, locale, stamp
        )
        context.labels |= {title: {"value": "app.title"}, locale: {"label": "app.language"}}
        pages: dict[str, Page] = {}
        with gr.Tabs() as tabs:
            for key, kind in PAGES.items():
                with context.add(gr.Tab, key, id=kind.name) as tab:
                    pages[kind.name] = kind(context)
                tab.select(None, js=f"() => {{ studio.open('{kind.name}'); }}", **EVENT)

        def follow_browser(stored: str | None, request: gr.Request) -> str:
            return stored if stored in locales() else negotiate(request.headers.get("accept-language", ""))

        kept: dict[str, Any] = {"locale": locale, **context.kept}
        for name, component in kept.items():
            component.change(None, component, js=f"(value) => {{ forms.store('{name}', value); }}", **EVENT)
        restore = f"() => forms.restore({json.dumps([*kept])}, {json.dumps([*pages])})"
        restored = self._blocks.load(None, None, [tabs, *kept.values()], js=restore, **EVENT)
        restored.then(follow_browser, locale, locale, js="() => [forms.stored('locale')]", **EVENT)
        translate = f"(locale) => forms.translate(locale, {json.dumps([*context.labels.values()])})"
        locale.change(None, locale, [*context.labels], js=translate, **EVENT)
        return context, pages


@contextmanager
def _gradio_temp_dir() -> Iterator[Path]:
    """A new folder for Gradio's files, since the default is shared by all apps. Only the environment sets it."""
    parent = os.environ.get("GRADIO_TEMP_DIR")
    if parent:
        Path(parent).mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix="tts-studio-", dir=parent or None, ignore_cleanup_errors=True) as name:
        folder = Path(name).resolve()
        os.environ["GRADIO_TEMP_DIR"] = str(folder)
        try:
            yield folder
        finally:
            del os.environ["GRADIO_TEMP_DIR"]
            if parent:
                os.environ["GRADIO_TEMP_DIR"] = parent
