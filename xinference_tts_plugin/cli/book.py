"""`xinference-tts book`"""

from __future__ import annotations

import re
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer

from ..errors import InvalidRequest
from ..utils.progress import progress_bars
from .arguments import file_options, open_synthesizer, split_arguments
from .book_reports import describe_skipped, print_dry_run, print_json, print_report
from .options import INTERRUPTED, ApiKey, Concurrency, Encoding, Endpoint, LexiconFile, PromptSpeech, with_load_options


def _assumed_info(model: str | None) -> dict[str, object]:
    """A dry run loads no model. With this, it shows pronunciations as they were given."""
    from ..catalog import entries

    tags = next((entry.tags for entry in entries().values() if entry.name.lower() == (model or "").lower()), ())
    return {"tags": tags, "phonemes": "ipa"}


@with_load_options
def book(
    arguments: Annotated[
        list[str], typer.Argument(metavar="FILE [--OPTION VALUE]...", help="A .txt, .md, .epub, .pdf or .docx.")
    ],
    model: Annotated[
        str | None,
        typer.Option("--model", "-m", help="A name from `xinference-tts models`, a folder, or a uid on the server."),
    ] = None,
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
    concurrency: Concurrency = 16,
    prompt_speech: PromptSpeech = None,
    lexicon: LexiconFile = None,
    encoding: Encoding = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="List the chapters and what is skipped. Needs no model.")
    ] = False,
    as_json: Annotated[bool, typer.Option("--json", help="With --dry-run, print every spoken segment.")] = False,
    chapters: Annotated[str | None, typer.Option(help="Only these, as the dry run numbers them: 1,3-5.")] = None,
    heading_pattern: Annotated[str | None, typer.Option(help="A regular expression that headings start with.")] = None,
    footnotes: Annotated[str, typer.Option(help="skip, or end to read them at their chapter's end.")] = "skip",
    keep_imprint: Annotated[
        bool, typer.Option("--keep-imprint", help="Read imprints, colophons and licences.")
    ] = False,
    title: Annotated[str | None, typer.Option(help="In place of the file's own.")] = None,
    author: Annotated[str | None, typer.Option(help="In place of the file's own.")] = None,
    narrator: Annotated[str | None, typer.Option(help="A name for the tags.")] = None,
    cover: Annotated[Path | None, typer.Option(help="A JPEG or PNG.")] = None,
    dialogue_voice: Annotated[str | None, typer.Option(help="Reads quoted speech.")] = None,
    retake: Annotated[list[str] | None, typer.Option(help="Segments to speak again: 12,40-42.")] = None,
    use_take: Annotated[list[str] | None, typer.Option(help="12=1 goes back to take 1 of segment 12.")] = None,
    proof: Annotated[bool, typer.Option("--proof", help="Whisper listens, and bad segments are retaken.")] = False,
    master: Annotated[str | None, typer.Option(help="acx: a file for each chapter, to that shop's rules.")] = None,
    bitrate: Annotated[str | None, typer.Option(help="In kbit/s, such as 128.")] = None,
    peak_limit: Annotated[float | None, typer.Option(help="In dB, such as -3.")] = None,
    **settings: Any,
) -> None:
    """Read a document into an audiobook with chapters and subtitles.

    Run the same command again to resume, or after an edit: only what is missing is spoken.
    Any other --option value is as for `say`, such as --voice, --language, --seed, --speed and --loudness.
    """
    from .. import books
    from ..books import segment_list
    from ..books.narrator import select
    from ..books.plan import DESIGN_ADVICE, BookOptions
    from ..books.reading.documents import read_cover
    from ..books.script import write_script
    from ..utils.ranges import parse_ranges

    # Check the input first, since loading the model is slow.
    names, options = split_arguments(arguments)
    if len(names) != 1:
        raise InvalidRequest(f"Give one file to read. Found {len(names)}.")
    if as_json and not dry_run:
        raise InvalidRequest("--json prints a dry run. Add --dry-run.")
    source = Path(names[0])
    options |= file_options(prompt_speech, lexicon, encoding)
    parsed = BookOptions.parse(options)
    chosen = None if chapters is None else parse_ranges(chapters, "--chapters")
    retakes = {number for ranges in retake or () for number in parse_ranges(ranges, "--retake")}
    takes = dict(map(_take, use_take or ()))
    path = output or Path(f"{source.stem}.{'mp3' if master else 'm4b'}")
    if master and not path.suffix:
        path = path.resolve().with_suffix(".mp3")
    target = books.Output(
        path, per_chapter, None if subtitles == "none" else subtitles, _kilobits(bitrate), peak_limit, master
    )
    target.audio_options(parsed.audio)
    if not target.is_split and source.resolve() in map(Path.resolve, target.files_of(path)):
        raise InvalidRequest(f"The book would overwrite {source}. Name another --output.")
    document = books.open_document(
        source, encoding, footnotes=footnotes, keep_imprint=keep_imprint, heading_pattern=heading_pattern
    )
    document = replace(
        document,
        title=title or document.title,
        author=author or document.author,
        narrator=narrator or document.narrator,
        cover=read_cover(cover) if cover else document.cover,
    )
    if as_json or not dry_run:
        for line in describe_skipped(document):
            typer.echo(line, err=True)
    if dry_run:
        script = select(
            write_script(document, parsed.text_settings(document.language, _assumed_info(model)), dialogue_voice),
            chosen,
        )
        if as_json:
            print_json(document, script)
        else:
            print_dry_run(document, script, parsed.audio.speed)
        return
    if model is None:
        raise InvalidRequest("Name a --model, or ask for a --dry-run.")
    work_folder = work_folder or path.with_suffix(".work")

    try:
        with open_synthesizer(model, endpoint, api_key, **settings) as synthesizer, progress_bars() as show:
            if synthesizer.info["designs"]:
                typer.echo(f"Warning: this model makes up a new speaker for each sentence. {DESIGN_ADVICE}", err=True)
            report = books.narrate(
                document,
                synthesizer,
                target,
                work_folder,
                options,
                concurrency=concurrency,
                progress=show,
                chapters=chosen,
                dialogue_voice=dialogue_voice,
                retake=retakes,
                use_takes=takes,
                proof=proof,
            )
    except KeyboardInterrupt:
        again = "the same command without --retake" if retakes else "the same command"
        typer.echo(f"Stopped. Finished segments are in {work_folder}: run {again} to resume.", err=True)
        raise typer.Exit(INTERRUPTED) from None
    print_report(report, target.folder if target.is_split else path, work_folder / segment_list.NAME, proof)


def _take(written: str) -> tuple[int, int]:
    if not (found := re.fullmatch(r" *([0-9]{1,7}) *= *([0-9]{1,7}) *", written)):
        raise InvalidRequest(f"Invalid --use-take {written[:40]!r}. Write a segment's number and a take's: 12=1.")
    return int(found[1]), int(found[2])


def _kilobits(written: str | None) -> int | None:
    if written is None:
        return None
    if not (found := re.fullmatch(r"(?i)([0-9]{1,3}) ?(?:k(?:bps|bit/s)?|000)?", written)):
        raise InvalidRequest(f"Invalid --bitrate {written[:40]!r}. Give kbit/s, such as 128.")
    return int(found[1])
