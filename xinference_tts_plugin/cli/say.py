"""`xinference-tts say`"""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from ..errors import InvalidRequest, SynthesisFailed, unknown
from ..utils.files import check_writable
from ..utils.labels import describe_flaw, one_line
from .arguments import file_options, split_arguments
from .options import Encoding, LexiconFile, ModelName, PromptSpeech, with_load_options


@with_load_options
def say(
    model: ModelName,
    arguments: Annotated[
        list[str] | None,
        typer.Argument(metavar="[TEXT] [--OPTION VALUE]...", help="What to say, or - for standard input."),
    ] = None,
    file: Annotated[Path | None, typer.Option(help="A text file to read, in place of TEXT.")] = None,
    output: Annotated[Path, typer.Option("--output", "-o", help="Its extension is the format.")] = Path("speech.wav"),
    subtitles: Annotated[Path | None, typer.Option(help="An .srt or .vtt file to write as well.")] = None,
    prompt_speech: PromptSpeech = None,
    lexicon: LexiconFile = None,
    encoding: Encoding = None,
    **settings: Any,
) -> None:
    """Speak a text into a file.

    Any other --option value goes to the model: --voice, --language, --instruct, --prompt-text, --seed,
    --temperature, --top-k, --top-p, --repetition-penalty, --max-new-tokens, --normalize, --speed,
    --sample-rate, --loudness, --sentence-pause, --paragraph-pause, --word-timestamps and the model's own.
    """
    from .. import load
    from ..audio.encoding import format_of
    from ..audio.subtitles import SUBTITLES

    # Check the input first, since loading the model is slow.
    texts, options = split_arguments(arguments or [])
    format_of(output)
    if subtitles and (extension := subtitles.suffix.removeprefix(".").lower()) not in SUBTITLES:
        raise unknown("subtitle extension", extension, SUBTITLES)
    for path in filter(None, (output, subtitles)):
        check_writable(path)
    options |= file_options(prompt_speech, lexicon, encoding)
    text = _text(texts, file, encoding)

    with load(model, **settings) as loaded:
        speech = loaded.synthesize(text, **options)
    speech.save(output)
    if subtitles:
        speech.save(subtitles)
    typer.echo(
        f"{one_line(str(output))}: {len(speech.audio) / speech.sample_rate:.1f} s of speech, first audio after "
        f"{speech.timings.first_audio or 0:.2f} s, real-time factor {speech.timings.real_time_factor:.2f}"
    )
    if flaws := [describe_flaw(part.problem, part.source, part.start) for part in speech.segments if part.problem]:
        typer.echo("\n".join(flaws), err=True)
        raise SynthesisFailed(f"{len(flaws)} of the segments in {output} went wrong. Try another --seed or wording.")


def _text(texts: list[str], file: Path | None, encoding: str | None) -> str:
    from ..text.files import MAX_TEXT_BYTES, decode_text, read_text

    if (count := len(texts) + (file is not None)) != 1:
        raise InvalidRequest(f"Give one text: in quotes, as --file, or - for standard input. Found {count}.")
    if file:
        return read_text(file, encoding)
    return (
        decode_text(sys.stdin.buffer.read(MAX_TEXT_BYTES + 1), "Standard input", encoding)
        if texts == ["-"]
        else texts[0]
    )
