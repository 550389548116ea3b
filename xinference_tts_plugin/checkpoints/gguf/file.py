"""One GGUF file's metadata and tensors. Whatever is wrong with it is an error that says what."""

import struct
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from gguf import GGML_QUANT_SIZES, GGMLQuantizationType, GGUFEndian, GGUFReader, GGUFValueType, dequantize

from ...errors import CheckpointError
from ..export import ExportedTensor
from ..files import reading
from ..names import WeightFile

MAGIC = b"GGUF"
FLOATS = (GGMLQuantizationType.F32, GGMLQuantizationType.F16)
ARRAY, LENGTH = struct.Struct("<IQ"), struct.Struct("<Q")


class _Reader(GGUFReader):
    def __init__(self, path: Path) -> None:
        self.path = path
        super().__init__(path, "c")

    def _get(self, offset: int, dtype: Any, count: int = 1, override_order: Any = None) -> Any:
        if int(offset) + np.dtype(dtype).itemsize * int(count) > len(self.data):
            raise EOFError
        return super()._get(offset, dtype, count, override_order)

    def _get_field_parts(self, orig_offs: int, raw_type: int) -> Any:
        """The package makes two NumPy maps for each item of an array, which takes 9 s and 0.5 GB for a tokenizer."""
        if self.endianess != GGUFEndian.LITTLE:
            raise CheckpointError(
                f"{self.path} is big-endian, which we do not read. Use the usual, little-endian file."
            )
        if raw_type != GGUFValueType.ARRAY:
            return super()._get_field_parts(orig_offs, raw_type)
        view, end = self.data.data, orig_offs + ARRAY.size
        kind, count = ARRAY.unpack_from(view, orig_offs)
        parts: list[Any] = []
        if kind == GGUFValueType.STRING:
            for _ in range(count):
                start, end = end + LENGTH.size, end + LENGTH.size + LENGTH.unpack_from(view, end)[0]
                parts.append(view[start:end])
        else:
            parts.append(self._get(end, self.gguf_scalar_to_np[GGUFValueType(kind)], count))
            end += parts[0].nbytes
        return end - orig_offs, parts, list(range(len(parts))), [GGUFValueType.ARRAY, GGUFValueType(kind)]

    def _build_tensors(self, start_offs: int, fields: list[Any]) -> None:
        kinds = {int(field.parts[4][0]): field.name for field in fields}
        for kind, name in kinds.items():
            if not _is_readable(kind):
                known = f" ({GGMLQuantizationType(kind).name})" if kind in GGML_QUANT_SIZES else ""
                raise CheckpointError(
                    f"{self.path}: the tensor {name} has the type {kind}{known}, which the gguf package cannot read. "
                    "Upgrade that package, or use a file in F32, BF16, Q8_0 or Q4_K_M."
                )
        super()._build_tensors(start_offs, fields)


def _is_readable(kind: int) -> bool:
    try:
        known = GGMLQuantizationType(kind)
        dequantize(np.zeros((1, GGML_QUANT_SIZES[known][1]), np.uint8), known)
    except (ValueError, NotImplementedError):
        return False
    return True


class GgufFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        with reading(path):
            with path.open("rb") as file:
                if not MAGIC.startswith(file.read(len(MAGIC))):
                    raise ValueError("it is not a GGUF file")
            try:
                if not path.stat().st_size:
                    raise EOFError
                self._reader = _Reader(path)
            except (EOFError, struct.error):
                raise ValueError(f"it is truncated, after {path.stat().st_size:,} bytes") from None
            self.architecture = str(self.get("general.architecture", ""))

    def __contains__(self, key: str) -> bool:
        return key in self._reader.fields

    def __getitem__(self, key: str) -> Any:
        field = self._reader.fields[key]
        # As 0.9, where float32 has stored 0.89999998.
        return float(str(field.parts[-1][0])) if field.types == [GGUFValueType.FLOAT32] else field.contents()

    def get(self, key: str, default: Any) -> Any:
        return self[key] if key in self._reader.fields else default

    def section(self, prefix: str) -> dict[str, Any]:
        """The values whose keys start with `prefix`, by the rest of their keys."""
        return {key.removeprefix(prefix): self[key] for key in self._reader.fields if key.startswith(prefix)}

    def tensors(self, names: Mapping[str, str]) -> dict[str, ExportedTensor]:
        """By the hub's names. `names` is a table from those to the file's, and a name that it lacks stays."""
        table, tensors = WeightFile(self.path.name, names), {}
        for tensor in self._reader.tensors:
            kind, shape = tensor.tensor_type, tuple(reversed(tensor.shape.tolist()))
            quantized = () if kind in FLOATS else (partial(dequantize, qtype=kind), kind.name)
            name = table.own_name(tensor.name) or tensor.name
            tensors[name] = ExportedTensor(shape, np.asarray(tensor.data), *quantized)
        return tensors
