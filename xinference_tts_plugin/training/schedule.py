"""A run's numbers, once the family's recipe and the size of the data have filled in the defaults."""

import math
from dataclasses import dataclass
from typing import Self

from ..modeling.tunable import Recipe
from .settings import Settings

FEWEST_STEPS = 100  # by default, however little data there is
CHECKPOINTS = 10  # by default, but no closer than as many steps
WARM_UP_STEPS = 10
DECAY_SHARE = 0.2  # of the steps, at the end


@dataclass(frozen=True)
class Schedule:
    steps: int
    batch_size: int
    peak_rate: float
    checkpoint_every: int

    @classmethod
    def of(cls, settings: Settings, recipe: Recipe, recordings: int) -> Self:
        batch_size = min(settings.batch_size, recordings)
        steps = settings.steps or max(FEWEST_STEPS, math.ceil(recipe.epochs * recordings / batch_size))
        usual_rate = recipe.lora_learning_rate if settings.method == "lora" else recipe.full_learning_rate
        every = settings.checkpoint_every or max(CHECKPOINTS, math.ceil(steps / CHECKPOINTS))
        return cls(steps, batch_size, settings.learning_rate or usual_rate, every)

    def learning_rate(self, step: int) -> float:
        """It rises, stays, and falls towards 0. Steps count from 1."""
        rising = step / min(WARM_UP_STEPS, math.ceil(self.steps / 10))
        falling = (self.steps - step + 1) / math.ceil(DECAY_SHARE * self.steps)
        return self.peak_rate * min(rising, 1, falling)

    def saves_after(self, step: int) -> bool:
        return step % self.checkpoint_every == 0 or step == self.steps
