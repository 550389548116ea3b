"""A visitor's last takes, side by side."""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass

import gradio as gr

from .page import PageEvent, Updates

TAKES = 3


@dataclass(frozen=True)
class Take:
    path: str
    seed: int
    first_audio: float
    real_time_factor: float


class Takes:
    """The visitor's list is changed in place, so an event that began earlier still sees the newest take."""

    def __init__(self) -> None:
        self.kept = gr.State(deque(maxlen=TAKES))
        with gr.Row(elem_id="takes"):
            self.players = [
                gr.Audio(visible=False, interactive=False, buttons=["download"], min_width=280) for _ in range(TAKES)
            ]

    def add(self, event: PageEvent, take: Take) -> Updates:
        event[self.kept].appendleft(take)
        return {
            player: gr.update(visible=True, value=take.path, label=_label(event, take))
            for player, take in self._shown(event)
        }

    def labels(self, event: PageEvent) -> Updates:
        return {player: gr.update(label=_label(event, take)) for player, take in self._shown(event)}

    def _shown(self, event: PageEvent) -> list[tuple[gr.Audio, Take]]:
        return list(zip(self.players, list(event[self.kept]), strict=False))


def _label(event: PageEvent, take: Take) -> str:
    figures = {"first_audio": round(take.first_audio * 1000), "factor": f"{take.real_time_factor:.2f}"}
    return event.tr("speak.take", seed=take.seed, **figures)
