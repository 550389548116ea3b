"""A checkpoint's sample, spoken from its files as a server would speak it."""

from pathlib import Path

from loguru import logger

from .. import catalog
from ..backends import resolve_placement
from ..engine.guard import frame_budget
from ..errors import InvalidRequest, SynthesisFailed
from ..modeling.family import FrameFamily
from ..pipeline.model import Model
from .settings import Settings


def speak_sample(checkpoint: Path, text: str, path: Path, device: str, settings: Settings) -> None:
    """A failure is only logged, since the training may still recover. Its weights stay out of the weight cache."""
    # On a GPU, capturing graphs would take longer than the sample.
    placement = resolve_placement(device, "auto", "auto", "auto" if device == "cpu" else "torch")
    name, family = catalog.open_family(checkpoint, settings.hub)
    assert isinstance(family, FrameFamily)
    # With a cap, speech that runs on is kept for the user to hear, and not tried again.
    frames = frame_budget(text, family.frame_samples / family.capabilities.sample_rate)
    options = {"seed": 0, "max_new_tokens": min(frames, family.capabilities.max_new_tokens)}
    try:
        with Model(name, family, placement, max_batch=1, max_requests=2) as model:
            voice = model.info.voices[0]
            speech = model.synthesize(text, voice=voice, normalize=settings.normalize, **options)
    except (SynthesisFailed, InvalidRequest) as error:
        logger.warning("{} has no sample: {}", checkpoint.name, error)
        return
    path.parent.mkdir(exist_ok=True)
    speech.save(path)
