"""The `xinference-tts` command. Commands import what is heavy when they run, so that `--help` is quick."""

import sys
from typing import Annotated

import typer

from ..errors import SpeechError
from ..utils.labels import one_line
from . import voices
from .arguments import PassThroughCommand
from .batch import batch
from .bench import bench
from .book import book
from .check import check
from .download import download
from .finetune import finetune, merge
from .models import models
from .say import say
from .servers import serve, studio

app = typer.Typer(
    help="Streaming, batched text-to-speech for Xinference.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command(cls=PassThroughCommand)(say)
app.command(cls=PassThroughCommand)(book)
app.command(cls=PassThroughCommand)(batch)
app.add_typer(voices.app, name="voices")
app.command()(finetune)
app.command()(merge)
app.command()(serve)
app.command()(studio)
app.command()(models)
app.command()(download)
app.command()(bench)
app.command()(check)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        typer.echo(f"xinference-tts-plugin {version('xinference-tts-plugin')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None: ...


def main() -> None:
    try:
        app(prog_name="xinference-tts")
    except (SpeechError, OSError) as error:
        sys.exit(f"Error: {one_line(str(error))}")
