"""`xinference-tts batch`"""

from pathlib import Path
from typing import Annotated, Any

import typer

from ..errors import InvalidRequest, SynthesisFailed
from ..utils.labels import one_line
from ..utils.progress import progress_bars
from .arguments import file_options, open_synthesizer, split_arguments
from .options import (
    INTERRUPTED,
    ApiKey,
    Concurrency,
    Encoding,
    Endpoint,
    LexiconFile,
    PromptSpeech,
    with_load_options,
)


@with_load_options
def batch(
    arguments: Annotated[
        list[str], typer.Argument(metavar="FILE [--OPTION VALUE]...", help="A CSV with the columns name and text.")
    ],
    model: Annotated[
        str,
        typer.Option("--model", "-m", help="A name from `xinference-tts models`, a folder, or a uid on the server."),
    ],
    output: Annotated[Path, typer.Option("--output", "-o", help="The folder for the files.")],
    format: Annotated[str, typer.Option(help="For names without an extension.")] = "wav",
    endpoint: Endpoint = None,
    api_key: ApiKey = None,
    concurrency: Concurrency = 16,
    prompt_speech: PromptSpeech = None,
    lexicon: LexiconFile = None,
    encoding: Encoding = None,
    **settings: Any,
) -> None:
    """Speak each row of a spreadsheet into a file of its own.

    Further columns, such as voice and speed, are options of `say` for their row. Any other --option value is for
    all rows. Run the same command again to resume, or after an edit: only what changed is spoken.
    """
    from ..books.batch import speak_prompts
    from ..books.prompts import read_prompts

    # Check the input first, since loading the model is slow.
    names, options = split_arguments(arguments)
    if len(names) != 1:
        raise InvalidRequest(f"Give one CSV file. Found {len(names)}.")
    prompts = read_prompts(Path(names[0]), format, encoding)
    options |= file_options(prompt_speech, lexicon, encoding)
    if output.exists() and not output.is_dir():
        raise InvalidRequest(f"{output} is a file. Name a folder as --output.")
    try:
        with open_synthesizer(model, endpoint, api_key, **settings) as synthesizer, progress_bars() as show:
            report = speak_prompts(prompts, synthesizer, output, options, concurrency=concurrency, progress=show)
    except KeyboardInterrupt:
        typer.echo(f"Stopped. Finished files are in {output}: run the same command to resume.", err=True)
        raise typer.Exit(INTERRUPTED) from None
    typer.echo(one_line(f"{output}: {report.spoken} files spoken, {report.reused} reused."))
    for prompt, problem in report.flaws:
        typer.echo(one_line(f"{output / prompt.name} ({prompt.place}): {problem}"), err=True)
    if report.flaws:
        raise SynthesisFailed(f"{len(report.flaws)} of the files went wrong. Run again to retry only those.")
