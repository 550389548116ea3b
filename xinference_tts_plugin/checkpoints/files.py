"""A checkpoint's text files, read as data. Whatever is wrong with one is an error that names it."""

import json
import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from ..errors import CheckpointError, SpeechError

MOST_YAML_VALUES = 100_000  # with its aliases written out


@contextmanager
def reading(path: Path) -> Iterator[Path]:
    """Blame `path` for whatever goes wrong while it is parsed or while its values are used."""
    if not path.is_file():
        raise CheckpointError(f"{path} is missing. Download the model again, or point to its complete folder.")
    try:
        yield path
    except (SpeechError, MemoryError):
        raise
    except PermissionError as error:
        raise CheckpointError(f"{path} cannot be read ({error.strerror}). Let this user read it.") from error
    except Exception as error:
        # A hub's cache holds links, and would link the same damaged file again.
        stored = path.resolve() if path.is_symlink() else "it"
        raise CheckpointError(
            f"{path} is damaged or incomplete ({_cause(error)}). Delete {stored} and download the model again."
        ) from error


def _cause(error: Exception) -> str:
    if isinstance(error, ValidationError):
        first = error.errors()[0]
        return f"{'.'.join(map(str, first['loc']))}: {first['msg']}".removeprefix(": ")
    return f"it lacks {error}" if isinstance(error, KeyError) else str(error).strip().split("\n")[0]


def check_fit(fits: bool, path: Path, config: Path) -> None:
    if not fits:
        raise CheckpointError(f"{path} does not belong with {config}: sizes differ.")


def other_base(adapter: Path, cause: str) -> CheckpointError:
    return CheckpointError(f"{adapter} is for another base: {cause}. Load it on the model that it was trained from.")


def read_json(path: Path) -> Any:
    with reading(path):
        return json.loads(path.read_text(encoding="utf-8-sig"))


def edit_json(path: Path, **changes: Any) -> None:
    path.write_text(json.dumps(read_json(path) | changes, indent=2, ensure_ascii=False), encoding="utf-8")


def read_yaml(path: Path) -> Any:
    """A HyperPyYAML tag gives the plain value under it: nothing that it names is imported. `${...}` is just text."""
    with reading(path):
        return yaml.load(path.read_text(encoding="utf-8"), _DataLoader)


class _DataLoader(yaml.SafeLoader):
    def construct_document(self, node: yaml.Node) -> Any:
        # Aliases of aliases make billions of values from a few lines.
        pending, count = [node], 1
        while pending:
            inner = _inside(pending.pop())
            pending += inner
            if (count := count + len(inner)) > MOST_YAML_VALUES:
                raise ValueError(f"it expands to more than {MOST_YAML_VALUES:,} values")
        self.scalars = {
            key.value: value
            for key, value in (node.value if isinstance(node, yaml.MappingNode) else ())
            if isinstance(value, yaml.ScalarNode) and value.tag != "!ref"
        }
        return super().construct_document(node)

    def untagged(self, tag: str, node: yaml.Node) -> Any:
        if isinstance(node, yaml.MappingNode):
            return self.construct_mapping(node, deep=True)
        if isinstance(node, yaml.SequenceNode):
            return self.construct_sequence(node, deep=True)
        return self.referred(node.value) if tag == "ref" else node.value

    def referred(self, text: str) -> Any:
        """A top-level scalar or a product of them, as in `<a> * <b>`. Any other reference stays text."""
        keys = [re.fullmatch(r"<(\w+)>", factor.strip()) for factor in text.split("*")]
        named = [self.construct_object(self.scalars[key[1]]) for key in keys if key and key[1] in self.scalars]
        if len(named) < len(keys):
            return text
        return named[0] if len(named) == 1 else math.prod(map(float, named))


_DataLoader.add_multi_constructor("!", _DataLoader.untagged)


def _inside(node: yaml.Node) -> list[yaml.Node]:
    if isinstance(node, yaml.MappingNode):
        return [part for pair in node.value for part in pair]
    return node.value if isinstance(node, yaml.SequenceNode) else []
