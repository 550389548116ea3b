"""The loss curve as a picture."""

import io
from collections.abc import Sequence

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from .run_folder import StepRecord


def draw_curve(records: Sequence[StepRecord], *, labelled: bool = True) -> bytes:
    """A PNG file, with the training loss in blue and the validation loss in orange. Labels are in English."""
    figure = Figure(figsize=(7, 3.6), layout="constrained")
    axes = figure.subplots()
    marker = "." if len(records) < 30 else None
    axes.plot([r.step for r in records], [r.loss for r in records], marker=marker, linewidth=1, label="training")
    if validated := [(r.step, r.validation_loss) for r in records if r.validation_loss is not None]:
        axes.plot(*zip(*validated, strict=True), marker="o", label="validation")
    if labelled:
        axes.set(xlabel="step", ylabel="loss")
        axes.legend(frameon=False)
    axes.set_ylim(bottom=0)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(picture := io.BytesIO(), format="png", dpi=100)
    return picture.getvalue()
