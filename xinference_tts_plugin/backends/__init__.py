"""What makes a step fast. A backend swaps the shared layers from outside, so no family mentions it."""

from .placement import Placement, encoded, place
from .runner import Batch, Runner

__all__ = ["Batch", "Placement", "Runner", "encoded", "place"]
