"""Models in GGUF files. It needs the `gguf` extra, and no PyTorch."""

from pathlib import Path

from ...errors import CheckpointError
from ..export import Export
from . import llama_cpp, qwentts_cpp
from .file import GgufFile

LAYOUTS = (qwentts_cpp, llama_cpp)


def read_gguf(path: Path) -> tuple[str, Export]:
    """The name of the model's family, and its files."""
    file = GgufFile(path)
    if file.architecture == qwentts_cpp.CODEC:
        raise CheckpointError(f"{path} is only a codec. Give the talker's file, and keep this one beside it.")
    for layout in LAYOUTS:
        if layout.recognises(file):
            return layout.FAMILY, layout.read(file)
    raise CheckpointError(
        f"{path} has a GGUF layout that we do not read (architecture {file.architecture[:60]!r}). "
        f"Use {' or '.join(layout.DESCRIPTION for layout in LAYOUTS)}."
    )


def model_files(folder: Path) -> list[Path]:
    """The folder's GGUF files, but for the codecs."""
    return [path for path in sorted(folder.glob("*.gguf")) if not qwentts_cpp.is_codec(path)]
