"""Tables that map our modules' tensor names to a checkpoint's, and back."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache


@dataclass(frozen=True)
class WeightFile:
    """One of a checkpoint's files of tensors.

    `names` maps the start of each of our names to the start of the stored one, and the longest match wins.
    In both, `{i}`, `{j}` and `{k}` stand for numbers, and `{param}` for a layer's weight or bias.
    """

    path: str
    names: Mapping[str, str]
    unused: tuple[str, ...] = ()  # patterns of stored names that no module of ours has
    wrapper: str | None = None  # the prefix under which a training checkpoint holds these tensors
    dropped: tuple[str, ...] = ()  # the starts of stored names that are not saved again

    def stored_name(self, own: str) -> str | None:
        return _translate(own, self.names.items())

    def is_unused(self, stored: str) -> bool:
        return any(re.fullmatch(pattern, stored) for pattern in self.unused)

    def own_name(self, stored: str) -> str | None:
        return _translate(stored, ((theirs, ours) for ours, theirs in self.names.items()))


def under(own: str, stored: str, names: Mapping[str, str]) -> dict[str, str]:
    """The rows for one module. Its parts keep their names unless `names` lists them."""
    return {own: stored} | {f"{own}.{ours}": f"{stored}.{theirs}" for ours, theirs in names.items()}


@cache
def _pattern(template: str) -> re.Pattern[str]:
    fields = {index: rf"(?P<{index}>\d+)" for index in "ijk"} | {"param": "(?P<param>weight|bias|parametrizations)"}
    return re.compile(template.replace(".", r"\.").format(**fields) + r"(?=\.|$)")


def _translate(name: str, rows: Iterable[tuple[str, str]]) -> str | None:
    matches = [(match, target) for source, target in rows if (match := _pattern(source).match(name))]
    if not matches:
        return None
    match, target = max(matches, key=lambda row: row[0].end())
    return target.format(**match.groupdict()) + name[match.end() :]
