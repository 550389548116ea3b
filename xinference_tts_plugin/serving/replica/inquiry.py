"""A question to a replica that makes no speech: what can its model do, and as whom can it speak?"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any

from ...voices import Directory
from ...voices.names import DEFAULT

if TYPE_CHECKING:
    from ...pipeline.model import Model


@dataclass(frozen=True)
class Role:
    """Where a name ends, after its aliases."""

    name: str
    preset: bool


@dataclass(frozen=True)
class Answer:
    info: Mapping[str, Any]  # the fields of `ModelInfo`, whose module would load PyTorch in the API process
    roles: Mapping[str, Role]  # by name, for those that the model can speak


def answer(model: Model, names: tuple[str, ...], directory: Directory) -> Answer:
    """For the default, the model's presets and `names`, in that order. The directory needs no recordings."""
    roles = {
        name: Role(role, preset=True) if isinstance(role, str) else Role(role.name, preset=False)
        for name in (DEFAULT, *model.info.voices, *names)
        if (role := model.role(name, directory)) is not None
    }
    return Answer(asdict(model.info), roles)
