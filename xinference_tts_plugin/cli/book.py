"""`xinference-tts book`"""

from __future__ import annotations

from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ..errors import InvalidRequest, SynthesisFailed
from ..utils.labels import describe_flaw
from ..utils.progress import progress_bars
from .arguments import file_options, open_synthesizer, split_arguments
from .options import INTERRUPTED, ApiKey, Encoding, Endpoint, LexiconFile, PromptSpeech, with_load_options

if TYPE_CHECKING:
    from ..books import Report


@with_load_options
def book(
    arguments: Annotated[list[str], typer.Argument(metavar="FILE [--OPTION VALUE]...", help="A .txt, .md or .epub.")],
    model: Annotated[
        str,
        typer.Option("--model", "-m", help="A name from `xinference-tts models`, a folder, or a uid on the server."),
    ],
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Its extension is the format.  [default: FILE's name, .m4b]")
    ] = None,
    per_chapter: Annotated[
        bool, typer.Option("--per-chapter", help="For -o book.mp3, write book/01 Title.mp3 and so on.")
    ] = False,
    subtitles: Annotated[str, typer.Option(help="srt, vtt or none.")] = "srt",
    work_folder: Annotated[
        Path | None, typer.Option(help="Keeps the finished segments.  [default: the output's name, .work]")
    ] = None,
    endpoint: Endpoint = None,
    api_key: ApiKey = None,
    concurrency: Annotated[int, typer.Option(min=1, max=64, help="Segments spoken at once.")] = 16,
    prompt_speech: PromptSpeech = None,
    lexicon: LexiconFile = None,
    encoding: Encoding = None,
    **settings: Any,
) -> None:
    """Read a document into an audiobook with chapters and subtitles.

    Run the same command again to resume, or after an edit: only what is missing is spoken.
    Any other --option value is as for `say`, such as --voice, --language, --seed, --speed and --loudness.
    """
    from .. import books
    from ..books.plan import DESIGN_ADVICE, BookOptions

    # Check the input first, since loading the model is slow.
    names, options = split_arguments(arguments)
    if len(names) != 1:
        raise InvalidRequest(f"Give one file to read. Found {len(names)}.")
    source = Path(names[0])
    document = books.open_document(source, encoding)
    options |= file_options(prompt_speech, lexicon, encoding)
    BookOptions.parse(options)
    path = output or Path(f"{source.stem}.m4b")
    target = books.Output(path, per_chapter, None if subtitles == "none" else subtitles)
    if not per_chapter and source.resolve() in (path.resolve(), path.with_suffix(f".{subtitles}").resolve()):
        raise InvalidRequest(f"The book would overwrite {source}. Name another --output.")
    work_folder = work_folder or path.with_suffix(".work")

    try:
        with open_synthesizer(model, endpoint, api_key, **settings) as synthesizer, progress_bars() as show:
            if synthesizer.info["designs"]:
                typer.echo(f"Warning: this model makes up a new speaker for each sentence. {DESIGN_ADVICE}", err=True)
            report = books.narrate(
                document, synthesizer, target, work_folder, options, concurrency=concurrency, progress=show
            )
    except KeyboardInterrupt:
        typer.echo(f"Stopped. Finished segments are in {work_folder}: run the same command to resume.", err=True)
        raise typer.Exit(INTERRUPTED) from None
    _summarise(report, target.folder if per_chapter else path)


def _summarise(report: Report, written: Path) -> None:
    length = timedelta(seconds=round(report.seconds))
    typer.echo(f"{written}: {length} of speech. Segments: {report.spoken} spoken, {report.reused} reused.")
    for flaw in report.flaws:
        typer.echo(f"{flaw.file} {describe_flaw(flaw.problem, flaw.source, flaw.start)}", err=True)
    if report.flaws:
        raise SynthesisFailed(f"{len(report.flaws)} of the segments went wrong. Run again to retry only those.")
