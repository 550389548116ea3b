"""What makes a step fast. A backend swaps the shared layers from outside, so no family mentions it."""

from .placement import encode_clip, place, resolve_placement
from .runner import Batch, Placement, Runner, StepOutput

__all__ = ["Batch", "Placement", "Runner", "StepOutput", "encode_clip", "place", "resolve_placement"]
