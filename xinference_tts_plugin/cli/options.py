"""The options that several commands declare."""

from pathlib import Path
from typing import Annotated

import typer

ModelName = Annotated[str, typer.Option("--model", "-m", help="A name from `xinference-tts models`, or a folder.")]
Device = Annotated[str, typer.Option(help="auto, cpu, cuda, cuda:N or mps.")]
Backend = Annotated[str, typer.Option(help="What runs the model, such as auto, torch, cpu or cuda.")]
Dtype = Annotated[str, typer.Option(help="auto, float32 or bfloat16.")]
Quantization = Annotated[str, typer.Option(help="auto, exact, int8 or int4.")]
Hub = Annotated[str | None, typer.Option(help="huggingface or modelscope.")]
ApiKey = Annotated[str | None, typer.Option(envvar="XINFERENCE_API_KEY", help="For that server.")]
VoiceName = Annotated[str | None, typer.Option(help="A preset or a voice of the library.")]
PromptSpeech = Annotated[Path | None, typer.Option(help="A recording of the voice to clone.")]
LexiconFile = Annotated[Path | None, typer.Option(help="A file of words and what to say for them.")]
Encoding = Annotated[str | None, typer.Option(help="Of the text, where it is not recognised: gbk, cp1252...")]
Endpoint = Annotated[str | None, typer.Option(help="A Xinference server that runs the model.")]
