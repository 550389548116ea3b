"""Groups of controls: menus that follow what a running model can do, and the players of a visitor's last takes."""

from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import gradio as gr

from .i18n import Translator
from .page import PageContext, PageEvent, Updates, UserError, menu

Abilities = Mapping[str, Any]
MAX_ATTRIBUTES = 4
TAKES = 3


def attributes_of(abilities: Abilities) -> dict[str, list[str]]:
    """Those of a model's own options that are a choice among words, such as a created voice's pitch."""
    return {
        name: variant["enum"]
        for name, schema in abilities.get("options", {}).items()
        for variant in schema.get("anyOf", [schema])
        if "enum" in variant
    }


class Attributes:
    """A row of menus. Each value carries its option's name, as "pitch=low"."""

    def __init__(self, *, optional: bool) -> None:
        self.optional = optional
        with gr.Row():
            self.menus = [gr.Dropdown(visible=False, interactive=True, min_width=145) for _ in range(MAX_ATTRIBUTES)]

    def updates(self, event: PageEvent, abilities: Abilities) -> Updates:
        updates = {dropdown: menu([], None) | {"visible": False} for dropdown in self.menus}
        for dropdown, (name, values) in zip(self.menus, attributes_of(abilities).items(), strict=False):
            choices = [(event.tr.term("choice", value), f"{name}={value}") for value in values]
            middle = choices[(len(choices) - 1) // 2][1]
            choices = [(event.tr("common.unset"), ""), *choices] if self.optional else choices
            current = event[dropdown] or (None if self.optional else middle)
            updates[dropdown] = menu(choices, current) | {"visible": True, "label": event.tr.term("option", name)}
        return updates

    def options(self, event: PageEvent) -> dict[str, str]:
        return dict(event[dropdown].split("=", 1) for dropdown in self.menus if event[dropdown])


class VoiceMenus:
    """The model, voice and language menus."""

    def __init__(self, context: PageContext, page: str) -> None:
        self.server = context.server
        self.model = context.add(gr.Dropdown, "common.model", elem_id=f"{page}-model", interactive=True)
        with gr.Row():
            self.voice = context.add(gr.Dropdown, "common.voice", elem_id=f"{page}-voice", interactive=True)
            self.language = context.add(gr.Dropdown, "common.language", interactive=True)
        self.menus = [self.model, self.voice, self.language]

    def updates(self, event: PageEvent) -> tuple[Updates, Abilities]:
        """With no model running, the menus and the abilities are empty."""
        models = menu(((uid, uid) for uid in self.server.models()), event[self.model])
        uid = models["value"]
        tr = event.tr
        abilities = self.server.abilities(uid) if uid else {}
        names = [voice["name"] for voice in self.server.voices(uid)] if uid else []
        voices = [(tr("common.default_voice") if name == "default" else name, name) for name in names]
        languages = [(tr.term("language", code), code) for code in ("auto", *abilities.get("languages", ()))]
        return {
            self.model: models,
            self.voice: menu(voices, event[self.voice]),
            self.language: menu(languages, event[self.language]),
        }, abilities

    def uid(self, event: PageEvent) -> str:
        if not event[self.model]:
            self.server.models()  # a server that is down is the likelier cause, and says so
            raise UserError("error.no_model")
        return event[self.model]

    def options(self, event: PageEvent) -> dict[str, str]:
        chosen = {"voice": event[self.voice], "language": event[self.language]}
        return {name: value for name, value in chosen.items() if value not in (None, "default", "auto")}


def speed_slider(context: PageContext) -> gr.Slider:
    return context.add(gr.Slider, "common.speed", minimum=0.25, maximum=4, step=0.05, value=1)


@dataclass(frozen=True)
class Take:
    path: str
    seed: int
    first_audio: float
    real_time_factor: float

    def label(self, tr: Translator) -> str:
        milliseconds = round(self.first_audio * 1000)
        return tr("speak.take", seed=self.seed, first_audio=milliseconds, factor=f"{self.real_time_factor:.2f}")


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
            player: gr.update(visible=True, value=take.path, label=take.label(event.tr))
            for player, take in self._shown(event)
        }

    def labels(self, event: PageEvent) -> Updates:
        return {player: gr.update(label=take.label(event.tr)) for player, take in self._shown(event)}

    def _shown(self, event: PageEvent) -> list[tuple[gr.Audio, Take]]:
        return list(zip(self.players, list(event[self.kept]), strict=False))
