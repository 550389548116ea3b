"""Names that stand for other names, on every model or on one."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

from ..errors import InvalidRequest
from .names import DEFAULT, NameIndex, check_name, fold

MAX_ALIASES = 1000
MAX_CHAIN = 8
MAX_MODEL_NAME = 200


@dataclass(frozen=True)
class Alias:
    name: str
    target: str  # a saved or built-in voice, a model's preset or another alias
    model: str | None = None  # None is every model

    def __post_init__(self) -> None:
        object.__setattr__(self, "name", check_name(self.name))
        object.__setattr__(self, "target", check_name(self.target))
        if self.model is not None and not (self.model.isprintable() and 0 < len(self.model) <= MAX_MODEL_NAME):
            raise InvalidRequest(f"Invalid model {self.model[:80]!r}. Give its name, or leave it out for every model.")


class Aliases:
    """An immutable set of aliases, with one for each name and model. A later one replaces an earlier one."""

    def __init__(self, aliases: Iterable[Alias]) -> None:
        self._aliases = {_key(alias.name, alias.model): alias for alias in aliases}
        self._targets: dict[str, dict[str, str]] = {"": {}}  # by folded model, then by folded name
        for (name, model), alias in self._aliases.items():
            self._targets.setdefault(model, {})[name] = alias.target

    def __iter__(self) -> Iterator[Alias]:
        return iter(self._aliases.values())

    def check_unchanged_by(self, others: Iterable[Alias]) -> None:
        for alias in others:
            if (own := self.find(alias.name, alias.model)) and fold(own.target) != fold(alias.target):
                raise InvalidRequest(f"{alias.name!r} is already an alias of {own.target!r}. Ask to replace it.")

    def __len__(self) -> int:
        return len(self._aliases)

    def find(self, name: str, model: str | None = None) -> Alias | None:
        return self._aliases.get(_key(name, model))

    def targets(self, model: str) -> dict[str, str]:
        """Where each folded name points on this model, whose own aliases win."""
        return self._targets[""] | self._targets.get(fold(model), {})

    @cached_property
    def names(self) -> NameIndex:
        return NameIndex(alias.name for alias in self)

    def plus(self, new: Iterable[Alias]) -> Aliases:
        result = Aliases([*self, *new])
        if len(result) > max(len(self), MAX_ALIASES):
            raise InvalidRequest(f"A library holds at most {MAX_ALIASES} aliases. Remove some first.")
        return result._checked()

    def minus(self, gone: Iterable[Alias]) -> Aliases:
        gone = set(gone)
        return Aliases(alias for alias in self if alias not in gone)._checked()

    def leading_to(self, name: str) -> list[Alias]:
        """The aliases that would dangle if the voice of this name were removed."""
        by_target = defaultdict(list)
        by_name = defaultdict(set)
        for alias in self:
            by_target[fold(alias.target)].append(alias)
            by_name[fold(alias.name)].add(alias)
        orphans = []
        lost = [fold(name)]
        while lost:
            for alias in by_target.pop(lost.pop(), ()):
                orphans.append(alias)
                by_name[key := fold(alias.name)].remove(alias)
                if not by_name[key] and key != DEFAULT:
                    lost.append(key)
        return orphans

    def _checked(self) -> Aliases:
        """Refuses cycles and long chains. For each model, only the chains through its own aliases are checked again."""
        shared = self._targets[""]
        through = defaultdict(list)
        for name in shared:
            for step in _chain(name, shared):
                through[fold(step)].append(name)
        for model, own in self._targets.items():
            if model:
                targets = shared | own
                for name in {*own, *(start for key in own for start in through[key])}:
                    follow(name, targets)
        return self


def follow(name: str, targets: Mapping[str, str]) -> str:
    return _chain(name, targets)[-1]


def _chain(name: str, targets: Mapping[str, str]) -> list[str]:
    chain = [name]
    while (target := targets.get(fold(chain[-1]))) is not None:
        if len(chain) > MAX_CHAIN:
            raise InvalidRequest(
                f"The alias {name[:80]!r} leads in a circle, or through more than {MAX_CHAIN} aliases. "
                "Point it at a voice."
            )
        chain.append(target)
    return chain


def _key(name: str, model: str | None) -> tuple[str, str]:
    return fold(name), fold(model or "")
