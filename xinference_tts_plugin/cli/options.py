"""The options that several commands declare."""

from collections.abc import Callable
from inspect import Signature, signature
from pathlib import Path
from typing import Annotated

import typer

INTERRUPTED = 130  # the exit status with which a shell reports Ctrl-C

ModelName = Annotated[str, typer.Option("--model", "-m", help="A name from `xinference-tts models`, or a folder.")]
Backend = Annotated[str, typer.Option(help="What runs the model: auto, torch, cpu, cuda, openvino or tensorrt.")]
Device = Annotated[str, typer.Option(help="auto, cpu, cuda, cuda:N or mps. For OpenVINO: cpu, gpu, gpu.N or npu.")]
Quantization = Annotated[str, typer.Option(help="auto, exact, int8 or int4; or a GGUF download, such as Q8_0.")]
ApiKey = Annotated[str | None, typer.Option(envvar="XINFERENCE_API_KEY", help="For that server.")]
VoiceName = Annotated[str | None, typer.Option(help="A preset or a voice of the library.")]
PromptSpeech = Annotated[Path | None, typer.Option(help="A recording of the voice to clone.")]
LexiconFile = Annotated[Path | None, typer.Option(help="A file of words and what to say for them.")]
Encoding = Annotated[str | None, typer.Option(help="Of the text, where it is not recognised: gbk, cp1252...")]
Endpoint = Annotated[str | None, typer.Option(help="A Xinference server that runs the model.")]
Concurrency = Annotated[int, typer.Option(min=1, max=64, help="Requests spoken at once.")]
Hub = Annotated[str | None, typer.Option(help="huggingface or modelscope.")]
Adapter = Annotated[Path | None, typer.Option(help="A fine-tune to merge in: a PEFT folder or a checkpoint's file.")]
AdapterScale = Annotated[float | None, typer.Option(help="How strongly the adapter applies.  [default: 1]")]


def _load_options(
    *,
    device: Device = "auto",
    backend: Backend = "auto",
    dtype: Annotated[str, typer.Option(help="auto, float32 or bfloat16. For OpenVINO: float32 or float16.")] = "auto",
    quantization: Quantization = "auto",
    hub: Hub = None,
    adapter: Adapter = None,
    adapter_scale: AdapterScale = None,
) -> None: ...


def with_load_options(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer the options of `load` in place of a command's last parameter, `**settings`, which receives them."""
    *own, _ = signature(command, eval_str=True).parameters.values()
    shared = signature(_load_options).parameters.values()
    command.__signature__ = Signature([*own, *shared])  # type: ignore[attr-defined]
    return command
