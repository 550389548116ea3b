"""`xinference-tts finetune` and `xinference-tts merge`"""

from pathlib import Path
from typing import Annotated

import typer

from ..errors import InvalidRequest
from ..utils.labels import one_line
from .options import INTERRUPTED, Adapter, AdapterScale, Encoding, Hub, ModelName

Output = Annotated[Path, typer.Option("--output", "-o", help="A new folder for the result.")]


def finetune(
    data: Annotated[Path, typer.Argument(help="A folder of recordings, or a metadata.csv, .jsonl or .list file.")],
    model: ModelName,
    output: Output,
    voice: Annotated[str | None, typer.Option(help="The new voice's name; with several speakers, the default.")] = None,
    method: Annotated[str | None, typer.Option(help="lora, or full for all weights.  [default: lora]")] = None,
    steps: Annotated[int | None, typer.Option(help="By default three epochs, and at least 100.")] = None,
    learning_rate: Annotated[float | None, typer.Option(help="The peak; by default the family's own.")] = None,
    validation: Annotated[float | None, typer.Option(help="The share held out; 0 for none.  [default: 0.05]")] = None,
    batch_size: Annotated[int | None, typer.Option(help="Recordings in a step, on all devices.  [default: 8]")] = None,
    rank: Annotated[int | None, typer.Option(help="Of LoRA; by default the family's own.")] = None,
    seed: Annotated[int | None, typer.Option(help="Of the split, the order and the adapter's start.")] = None,
    checkpoint_every: Annotated[int | None, typer.Option(help="Steps; by default a tenth of them.")] = None,
    sample_text: Annotated[str | None, typer.Option(help="What each checkpoint says.")] = None,
    transcribe: Annotated[bool, typer.Option("--transcribe", help="Let Whisper write missing transcripts.")] = False,
    language: Annotated[str | None, typer.Option(help="Of the recordings, for Whisper and for numbers.")] = None,
    normalize: Annotated[bool, typer.Option(help="Clean transcripts up as texts to speak are.")] = True,
    single_speaker: Annotated[bool, typer.Option("--single-speaker", help="Train all speakers as one voice.")] = False,
    encoding: Encoding = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only report on the data.")] = False,
    resume: Annotated[bool, typer.Option("--resume", help="Go on with other --steps or --learning-rate.")] = False,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace an earlier training's folder.")] = False,
    device: Annotated[str, typer.Option(help="auto, cpu, cuda, cuda:N or mps.")] = "auto",
    dtype: Annotated[str, typer.Option(help="auto, float32 or bfloat16.")] = "auto",
    hub: Hub = None,
) -> None:
    """Train a voice from recordings. Run the same command again to resume."""
    options = {name: value for name, value in locals().items() if name not in ("data", "model", "output", "dry_run")}
    from ..training import finetuning

    if dry_run:
        finetuning.review(data, **options)
        return
    try:
        finetuning.finetune(data, model, output, **options)
    except KeyboardInterrupt:
        typer.echo("Stopped. Run the same command to resume.", err=True)
        raise typer.Exit(INTERRUPTED) from None


def merge(
    output: Output,
    finetuned: Annotated[Path | None, typer.Argument(metavar="[ADAPTER]", help="The same as --adapter.")] = None,
    model: Annotated[str | None, typer.Option("--model", "-m", help="By default the base that it names.")] = None,
    adapter: Adapter = None,
    adapter_scale: AdapterScale = None,
    hub: Hub = None,
) -> None:
    """Write an adapter and its base as one model in the hub's layout."""
    from ..training import merging

    given = [path for path in (finetuned, adapter) if path is not None]
    if len(given) != 1:
        raise InvalidRequest(
            f"Give one adapter, and its base as --model if it names none. Found {len(given)} adapters."
        )
    source, added = (given[0], None) if model is None else (model, given[0])
    folder = merging.merge(source, output, adapter=added, adapter_scale=adapter_scale, hub=hub)
    typer.echo(one_line(f"Wrote {folder}."))
