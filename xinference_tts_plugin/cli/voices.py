"""`xinference-tts voices`"""

from __future__ import annotations

import sys
import tempfile
import threading
from dataclasses import replace as with_fields
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from rich.cells import cell_len, set_cell_size

from ..errors import InvalidRequest
from ..utils.files import write_file
from ..utils.labels import one_line, shortened
from .arguments import PassThroughCommand, open_synthesizer, split_arguments
from .options import ApiKey, ModelName, with_load_options

if TYPE_CHECKING:
    from ..client.library import ServedLibrary
    from ..synthesizers import Synthesizer
    from ..voices import Alias, Library, Voice

SAMPLE_TEXT = "Good morning. I have read your letter twice, and I would be glad to join you on the journey."
SAMPLE_TEXT_ZH = "早上好。你的来信我读了两遍，很高兴能和你一起踏上这段旅程。"

app = typer.Typer(help="Save voices and use them by name.", no_args_is_help=True, rich_markup_mode=None)

Name = Annotated[str, typer.Argument(help="In any script; case does not matter.")]
Replace = Annotated[bool, typer.Option("--replace", help="Overwrite what has the same name.")]
LibraryEndpoint = Annotated[str | None, typer.Option(help="A Xinference server, whose library is then used.")]
AliasModel = Annotated[str | None, typer.Option("--model", "-m", help="The one model that the alias is for.")]


@app.command()
def add(
    name: Name,
    recording: Annotated[Path, typer.Argument(help="5 to 15 seconds of one speaker work best.")],
    transcript: Annotated[str | None, typer.Option("--transcript", "--prompt-text", help="What is said.")] = None,
    transcript_file: Annotated[Path | None, typer.Option(help="A text file with what is said.")] = None,
    transcribe: Annotated[bool, typer.Option("--transcribe", help="Let Whisper write down what is said.")] = False,
    language: Annotated[str | None, typer.Option(help="The recording's language, for --transcribe.")] = None,
    description: Annotated[str | None, typer.Option(help="What it sounds like, for models that design.")] = None,
    replace: Replace = False,
    endpoint: LibraryEndpoint = None,
    api_key: ApiKey = None,
) -> None:
    """Save a recording as a voice."""
    from ..audio.clips import decode_clip, is_steady_noise
    from ..client import Server
    from ..text.files import read_text
    from ..text.language import language_code
    from ..voices import Voice
    from ..voices import transcribe as whisper
    from ..voices.voice import MAX_RECORDING_BYTES

    if (transcript is not None) + (transcript_file is not None) + transcribe > 1:
        raise InvalidRequest("Give only one of --transcript, --transcript-file and --transcribe.")
    if language is not None and not transcribe:
        raise InvalidRequest("--language tells Whisper what to listen for. Add --transcribe, or leave it out.")
    library = _library(endpoint, api_key)
    library.check_room([name], replace)
    with recording.open("rb") as file:
        voice = Voice(name, file.read(MAX_RECORDING_BYTES + 1), description=description).checked()
    if is_steady_noise(*decode_clip(voice.recording)):
        typer.echo("Warning: this recording sounds like steady noise, with no speech. Listen to it.", err=True)
    if transcript_file is not None:
        transcript = read_text(transcript_file)
    elif transcribe:
        hear = Server(endpoint, api_key).transcribe if endpoint else whisper.transcribe
        transcript = hear(voice.recording, language and language_code(language))
        typer.echo(f"Whisper heard: {one_line(transcript)}")
    _save(library, with_fields(voice, transcript=transcript), replace)


@app.command(cls=PassThroughCommand)
@with_load_options
def design(
    arguments: Annotated[list[str], typer.Argument(metavar="NAME [--OPTION VALUE]...", help="The new voice's name.")],
    model: ModelName,
    description: Annotated[str | None, typer.Option("--description", "--instruct", help="What it sounds like.")] = None,
    text: Annotated[str | None, typer.Option(help="What each take says.")] = None,
    takes: Annotated[int | None, typer.Option(min=1, max=50, help="By default 3 on a terminal, or else 1.")] = None,
    seed: Annotated[int | None, typer.Option("--take", "--seed", min=0, help="Save this take; N has seed N.")] = None,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="A folder for the takes.")] = None,
    replace: Replace = False,
    endpoint: LibraryEndpoint = None,
    api_key: ApiKey = None,
    **settings: Any,
) -> None:
    """Make up a voice, and save the take that you like.

    Any other --option value goes to the model, such as Spark's --gender, --pitch and --pace, or --language.
    """
    from ..text.language import language_code

    names, options = split_arguments(arguments)
    if len(names) != 1:
        raise InvalidRequest(f"Give one name, and what the voice is like as --description. Found {len(names)} names.")
    name = names[0]
    if seed is not None and takes is not None and seed > takes:
        raise InvalidRequest(f"There is no take {seed} among {takes}. Leave --takes out.")
    library = _library(endpoint, api_key)
    library.check_room([name], replace)
    if description is not None:
        options["instruct"] = description
    if text is None:
        text = SAMPLE_TEXT_ZH if language_code(options.get("language", "en")) == "zh" else SAMPLE_TEXT
    interactive = sys.stdin.isatty()
    if takes is None:
        takes = 3 if interactive else 1
    seeds = range(1, takes + 1) if seed is None else [seed]

    with open_synthesizer(model, endpoint, api_key, **settings) as loaded:
        made = {number: _make_take(loaded, name, text, number, options) for number in seeds}
    if len(made) > 1 or output is not None:
        _write_takes(made, output or Path(tempfile.mkdtemp(prefix="voice-takes-")))
    if len(made) == 1:
        _save(library, made[seeds[0]], replace)
    elif interactive and (kept := _ask_which_take(len(made))):
        _save(library, made[kept], replace)
    else:
        typer.echo("Nothing was saved. To save a take, run this again with --take N.")


@app.command("list")
def list_(endpoint: LibraryEndpoint = None, api_key: ApiKey = None) -> None:
    """List the voices and the aliases."""
    library = _library(endpoint, api_key)
    listings = library.list()
    names = [one_line(listing.name) for listing in listings]
    width = max(map(cell_len, names))
    for name, listing in zip(names, listings, strict=True):
        kind = "designed" if listing.model else "recorded"
        if listing.built_in:
            kind = "built in"
        about = shortened(listing.description or listing.transcript or "(no transcript)", 80)
        summary = one_line(listing.problem) if listing.problem else f"{kind}  {listing.seconds:4.1f} s  {about}"
        typer.echo(f"{set_cell_size(name, width)}  {summary}")
    for entry in library.aliases():
        typer.echo(_describe_alias(entry))


@app.command()
def show(
    name: Name,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="Copy its original recording here.")] = None,
    endpoint: LibraryEndpoint = None,
    api_key: ApiKey = None,
) -> None:
    """Show all that is stored of a voice."""
    from ..voices.names import fold

    library = _library(endpoint, api_key)
    voice = library.get(name)
    aliases = [_describe_alias(entry) for entry in library.aliases() if fold(entry.target) == fold(name)]
    facts = {
        "name": voice.name,
        "recording": f"{voice.seconds:.1f} s, {len(voice.recording):,} bytes",
        "transcript": voice.transcript,
        "description": voice.description,
        "attributes": ", ".join(f"{key} {value}" for key, value in voice.attributes.items()) or None,
        "model": voice.model,
        "seed": voice.seed,
        "aliases": ", ".join(aliases) or None,
    }
    for label, value in facts.items():
        if value is not None:
            typer.echo(f"{label + ':':13}{one_line(str(value))}")
    if output is not None:
        write_file(output, voice.recording)


@app.command()
def remove(name: Name, model: AliasModel = None, endpoint: LibraryEndpoint = None, api_key: ApiKey = None) -> None:
    """Remove an alias, or a voice with its aliases."""
    from ..voices.aliases import Aliases

    library = _library(endpoint, api_key)
    if model is not None or Aliases(library.aliases()).find(name):
        library.unalias(name, model)
        typer.echo(f"Removed the alias {name}.")
        return
    for entry in library.remove(name):
        typer.echo(f"Removed the alias {_describe_alias(entry)}.")
    typer.echo(f"Removed {name}.")


@app.command()
def rename(name: Name, new_name: Name, endpoint: LibraryEndpoint = None, api_key: ApiKey = None) -> None:
    """Give a voice another name. Its aliases follow."""
    _library(endpoint, api_key).rename(name, new_name)
    typer.echo(f"Renamed {name} to {new_name}.")


@app.command()
def alias(
    name: Annotated[str, typer.Argument(help="Such as default, alloy or 中文女.")],
    target: Annotated[str, typer.Argument(help="A voice, a model's preset or another alias.")],
    model: AliasModel = None,
    endpoint: LibraryEndpoint = None,
    api_key: ApiKey = None,
) -> None:
    """Make one name stand for another."""
    from ..voices import Alias
    from ..voices.names import CLIENT_NAMES, DEFAULT, fold

    library = _library(endpoint, api_key)
    library.alias(name, target, model)
    typer.echo(_describe_alias(Alias(name, target, model)))
    known = {fold(listing.name) for listing in library.list()} | {fold(entry.name) for entry in library.aliases()}
    if fold(target) not in {DEFAULT, *CLIENT_NAMES, *known}:
        typer.echo(f"{target!r} is not in the library, so this works only on a model with that preset.", err=True)


@app.command()
def export(
    archive: Annotated[Path, typer.Argument(help="The ZIP file to write.")],
    names: Annotated[list[str] | None, typer.Argument(help="By default the whole library.")] = None,
    endpoint: LibraryEndpoint = None,
    api_key: ApiKey = None,
) -> None:
    """Write voices and their aliases to an archive."""
    typer.echo(
        f"Exported to {archive}: {', '.join(_library(endpoint, api_key).export(archive, names or ())) or 'no voices'}"
    )


@app.command("import")
def import_(
    archive: Annotated[Path, typer.Argument(help="From `voices export`.")],
    replace: Replace = False,
    endpoint: LibraryEndpoint = None,
    api_key: ApiKey = None,
) -> None:
    """Save the voices and aliases of an archive."""
    typer.echo(f"Imported: {', '.join(_library(endpoint, api_key).import_(archive, replace)) or 'no voices'}")


def _library(endpoint: str | None, api_key: str | None) -> Library | ServedLibrary:
    if endpoint:
        from ..client import Server
        from ..client.library import ServedLibrary

        return ServedLibrary(Server(endpoint, api_key))
    from ..voices import Library

    return Library()


def _save(library: Library | ServedLibrary, voice: Voice, replace: bool) -> None:
    saved = library.add(voice, replace)
    advice = "" if saved.transcript else " It has no transcript, which most models need for a close likeness."
    typer.echo(f"Saved {saved.name} ({saved.seconds:.1f} s).{advice}")


def _make_take(model: Synthesizer, name: str, text: str, seed: int, options: dict[str, Any]) -> Voice:
    from ..text.segments import without_tags
    from ..voices import Voice

    attributes = {key: value for key, value in options.items() if key in model.info["options"]}
    if not attributes and "instruct" not in options:
        own = "".join(f", or --{key.replace('_', '-')}" for key in model.info["options"])
        raise InvalidRequest(f"Say what the voice is like. Give --description, on a model that designs voices{own}.")
    reply = model.speak(text, options | {"seed": seed}, threading.Event())
    return Voice(
        name,
        reply.wav,
        transcript=without_tags(text, model.info["tags"]),
        description=options.get("instruct"),
        attributes=attributes,
        model=model.info["name"],
        seed=seed,
    )


def _write_takes(takes: dict[int, Voice], folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for seed, take in takes.items():
        path = folder / f"take-{seed}.wav"
        write_file(path, take.recording)
        typer.echo(f"Take {seed} (seed {seed}): {path}")


def _ask_which_take(takes: int) -> int:
    while True:
        if 0 <= (kept := typer.prompt(f"Which take to save (1 to {takes}, or 0 for none)", type=int)) <= takes:
            return kept


def _describe_alias(alias: Alias) -> str:
    return f"{alias.name} -> {alias.target}" + (f" (on {alias.model})" if alias.model else "")
