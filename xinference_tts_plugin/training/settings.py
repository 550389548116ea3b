"""The options of a training. None leaves the choice to the family's recipe."""

from collections.abc import Mapping
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, field_validator

from ..errors import validated
from ..text.language import language_code
from ..voices.voice import check_voice_name

# A run goes on from its checkpoint only if these are unchanged. The second group may change on request.
DEFINING = ("method", "rank", "batch_size", "validation", "seed", "language", "normalize")
SCHEDULE = ("steps", "learning_rate")


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    voice: str | None = None
    single_speaker: bool = False
    transcribe: bool = False
    language: str | None = None
    encoding: str | None = None
    normalize: bool = True

    method: Literal["lora", "full"] = "lora"
    steps: int | None = Field(default=None, ge=1, le=999_999)
    learning_rate: float | None = Field(default=None, gt=0)
    rank: int | None = Field(default=None, ge=1, le=1024)
    batch_size: int = Field(default=8, ge=1, le=4096)
    validation: float | None = Field(default=None, ge=0, le=0.9)
    seed: int = Field(default=0, ge=0, lt=2**32)

    checkpoint_every: int | None = Field(default=None, ge=1)
    sample_text: str | None = Field(default=None, max_length=2000)
    resume: bool = False
    overwrite: bool = False

    device: str = "auto"
    dtype: str = "auto"
    hub: str | None = None

    @field_validator("voice")
    @classmethod
    def _name(cls, name: str | None) -> str | None:
        return None if name is None else check_voice_name(name)

    @field_validator("language")
    @classmethod
    def _code(cls, name: str | None) -> str | None:
        return None if name is None or name.lower() == "auto" else language_code(name)

    @classmethod
    def parse(cls, options: Mapping[str, Any]) -> Self:
        return validated(cls, {name: value for name, value in options.items() if value is not None})

    def of_run(self) -> dict[str, Any]:
        return self.model_dump(include={*DEFINING, *SCHEDULE})
