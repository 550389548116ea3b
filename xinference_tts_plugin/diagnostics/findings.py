"""The sentences that `check` speaks, and its results."""

from dataclasses import dataclass
from typing import Any

SENTENCES = (
    "The children walked home along the river before it got dark.",
    "Please leave the window open, because the kitchen is very warm.",
    "She could not remember where she had put the letter from her brother.",
)


@dataclass(frozen=True)
class Reading:
    texts: tuple[str, ...] = SENTENCES
    language: str = "en"
    voice: str = "default"

    @property
    def options(self) -> dict[str, Any]:
        return {"language": self.language, "voice": self.voice}


@dataclass(frozen=True)
class Finding:
    stage: str
    measure: str
    value: float
    limit: float
    is_ceiling: bool = False

    @property
    def passed(self) -> bool:
        """False for NaN."""
        return self.value <= self.limit if self.is_ceiling else self.value >= self.limit

    def __str__(self) -> str:
        bound = "at most" if self.is_ceiling else "at least"
        return f"{self.stage}: {self.measure} {self.value:.5g} ({bound} {self.limit:g})"
