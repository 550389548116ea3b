"""What makes a step fast. A backend swaps the shared layers from outside, so no family mentions it."""

from .memory import return_freed_memory
from .placement import Placement, encoded, place
from .runner import Batch, Runner

__all__ = ["Batch", "Placement", "Runner", "encoded", "place", "return_freed_memory"]
