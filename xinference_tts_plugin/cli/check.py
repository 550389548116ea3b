"""`xinference-tts check`"""

from typing import Annotated, Any

import typer

from ..diagnostics.findings import SENTENCES, Finding, Reading
from ..errors import InvalidRequest, SynthesisFailed
from ..utils.labels import one_line, shortened
from .options import VoiceName, with_load_options


@with_load_options
def check(
    model: Annotated[str, typer.Argument(help="A name from `xinference-tts models`, or a folder.")],
    listen: Annotated[bool, typer.Option(help="Speak the sentences, and have Whisper listen.")] = True,
    frames: Annotated[int, typer.Option(min=1, help="The most steps to compare in each sentence.")] = 32,
    text: Annotated[list[str] | None, typer.Option(help="A sentence in place of ours. Repeat it for more.")] = None,
    language: Annotated[str, typer.Option(help="Of those sentences.")] = "en",
    voice: VoiceName = None,
    **settings: Any,
) -> None:
    """Compare the fast path with float32 on the CPU, and check that Whisper understands the speech."""
    from .. import load
    from ..diagnostics import listening
    from ..diagnostics.comparing import compare
    from ..text.comparing import words
    from ..text.language import language_code

    if not text and language_code(language) != "en":
        raise InvalidRequest(
            f"The built-in sentences are English. With --language {language}, give your own as --text."
        )
    if not all(map(words, text or ())):
        raise InvalidRequest("Each --text needs at least one word.")
    reading = Reading(tuple(text or SENTENCES), language, voice or Reading.voice)

    comparison = compare(model, reading, frames, **settings)
    typer.echo(one_line(comparison.summary))
    findings = comparison.findings
    _print_findings(findings)
    if listen:
        with load(model, **settings) as loaded:
            speeches = listening.speak(loaded, reading)
        heard, found = listening.listen(speeches, reading)
        for said, understood in zip(reading.texts, heard, strict=True):
            typer.echo(f"Said:  {one_line(said)}\nHeard: {shortened(understood, 200)}")
        _print_findings(found)
        findings += found
    if not findings:
        raise InvalidRequest("Nothing was checked. Leave --no-listen out.")
    if off := [str(finding) for finding in findings if not finding.passed]:
        raise SynthesisFailed(f"The check failed. {'; '.join(off)}.")
    typer.echo("The check passed." if listen else "The comparison passed. Nothing was listened to.")


def _print_findings(findings: list[Finding]) -> None:
    for finding in findings:
        typer.echo(f"  {'ok ' if finding.passed else 'OFF'} {finding}")
