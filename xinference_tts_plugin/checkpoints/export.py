"""A model that another program has converted, presented as the files of its folder on the hub. It needs no PyTorch."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import mode
from tempfile import TemporaryDirectory
from typing import NamedTuple, Self

import numpy as np

from ..errors import CheckpointError
from .files import reading


class ExportedTensor(NamedTuple):
    shape: tuple[int, ...]
    data: np.ndarray
    dequantize: Callable[[np.ndarray], np.ndarray] | None = None  # any rows of `data` to float32
    quantization: str | None = None  # as its format names it


class ExportedFile(NamedTuple):
    path: Path
    tensors: Mapping[str, ExportedTensor]  # by their names on the hub

    @property
    def quantization(self) -> str | None:
        """That of most of its tensors that have one."""
        return mode([tensor.quantization for tensor in self.tensors.values() if tensor.quantization] or [None])


@dataclass(frozen=True)
class Export:
    path: Path
    texts: Mapping[str, bytes]  # configs and tokenizer files, by their paths in the hub's folder
    weights: Mapping[str, ExportedFile]  # likewise
    whole: bool = True  # otherwise it is only the language model
    rest: Path | None = None  # a folder of the hub's layout, with the other files

    def lacking(self, contents: Iterable[str]) -> tuple[str, ...]:
        return tuple(name for name in contents if name not in self.texts and name not in self.weights)

    def completed(self, rest: Path, contents: Iterable[str]) -> Self:
        texts = dict(self.texts)
        for name in self.lacking(contents):
            if name.endswith((".json", ".yaml")):
                with reading(rest / name) as path:
                    texts[name] = path.read_bytes()
        return replace(self, texts=texts, rest=rest)

    @contextmanager
    def configs(self) -> Iterator[Path]:
        """A temporary folder with the texts. An error about one of them names the file that it came from."""
        with TemporaryDirectory() as scratch:
            for name, content in self.texts.items():
                Path(scratch, name).parent.mkdir(exist_ok=True)
                Path(scratch, name).write_bytes(content)
            try:
                yield Path(scratch)
            except CheckpointError as error:
                message = str(error)
                for name in self.texts:
                    message = message.replace(str(Path(scratch, name)), self._source(name))
                raise CheckpointError(message) from error

    def _source(self, name: str) -> str:
        is_own = any(Path(name).parent == Path(file).parent for file in self.weights)
        return f"{self.path} (as {name})" if is_own or self.rest is None else str(self.rest / name)
