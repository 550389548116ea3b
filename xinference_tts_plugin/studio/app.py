"""The pages under one language switch, and the web server that shows them."""

import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from html import escape
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Self

import gradio as gr
from loguru import logger
from starlette.middleware import Middleware

from ..client import Server
from ..text.segments import warm_up
from ..voices.library import default_home
from .gate import MAX_UPLOAD_BYTES, Gate
from .i18n import Translator, locales, negotiate
from .live import LiveStreams
from .long_text import LongTextPage
from .models import ModelsPage
from .page import EVENT, Page, PageContext, Updates
from .scratch import Scratch
from .speak import SpeakPage
from .train import TrainPage
from .trainings import Trainings
from .voices import VoicesPage

MAX_VISITORS = 500  # whose menus and takes are remembered
MAX_WAITING = 200  # long events, besides the 40 that Gradio runs at once
TIDY_SECONDS = 60

HERE = Path(__file__).parent
PAGES = {
    "tab.speak": SpeakPage,
    "tab.voices": VoicesPage,
    "tab.long": LongTextPage,
    "tab.train": TrainPage,
    "tab.models": ModelsPage,
}
# Outside studio.css, whose rules Gradio confines to the inside of the page.
PHONE = (
    "@media (width < 600px) { .app { padding: 8px !important } .tab-container button { padding: 0 9px !important } }"
)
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
        self._streams = LiveStreams()

    def __enter__(self) -> Self:
        warm_up()
        with ExitStack() as stack:
            self._scratch = Scratch(stack.enter_context(_gradio_temp_dir()))
            self._trainings = stack.enter_context(closing(Trainings(default_home() / "finetunes")))
            with gr.Blocks(title=Translator()("app.title"), analytics_enabled=False) as self._blocks:
                self._lay_out()
            self._launch()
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
        self._streams.tidy()  # those of visitors who left without an unload event
        for names in self._blocks.temp_file_sets:  # Gradio's own list of files would grow for ever
            names.clear()

    def _tidy_loop(self, stopped: threading.Event) -> None:
        while not stopped.wait(TIDY_SECONDS):
            try:
                self.tidy()
            except OSError as error:
                logger.warning("The studio could not tidy its files: {}", error)

    def _launch(self) -> None:
        _, self.url, _ = self._blocks.queue(max_size=MAX_WAITING).launch(
            server_name=self._host,
            server_port=self._port,
            auth=self._login,
            app_kwargs={"routes": [self._streams.route], "middleware": [Middleware(Gate, self._scratch)]},
            theme=THEME,
            css_paths=HERE / "studio.css",
            head=f"<style>{PHONE}</style><script>{(HERE / 'studio.js').read_text(encoding='utf-8')}</script>",
            max_file_size=MAX_UPLOAD_BYTES,
            state_session_capacity=MAX_VISITORS,
            enable_monitoring=False,
            footer_links=[],
            share=False,
            ssr_mode=False,
            quiet=True,
            prevent_thread_lock=True,
        )

    def _lay_out(self) -> None:
        with gr.Row(elem_id="masthead"):
            title = gr.HTML()
            names = [(Translator(locale)("app.language_name"), locale) for locale in locales()]
            locale = gr.Dropdown(
                names, value=None, container=False, filterable=False, scale=0, min_width=150, elem_id="locale"
            )
        context = PageContext(self._server, self._scratch, self._streams, self._trainings, locale)
        pages: dict[gr.Tab, Page] = {}
        for key, kind in PAGES.items():
            with context.add(gr.Tab, key) as tab:
                pages[tab] = kind(context)

        def follow_browser(request: gr.Request) -> str:
            return negotiate(request.headers.get("accept-language", ""))

        def translate(chosen: str) -> Updates:
            tr = Translator(chosen)
            return context.translated(tr) | {title: f"<h1>{escape(tr('app.title'))}</h1>"}

        def leave(request: gr.Request) -> None:
            for page in pages.values():
                page.leave(request.session_hash or "")

        self._blocks.load(follow_browser, None, locale, **EVENT)
        locale.change(translate, locale, [title, *context.labels], **EVENT)
        locale.change(None, locale, js="(locale) => { followLocale(locale); }", **EVENT)
        for tab, page in pages.items():
            page.refresh_on([locale.change, tab.select])
        self._blocks.unload(leave)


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
