"""Groups of controls: menus that follow what a running model can do."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

import gradio as gr

from ...utils.labels import file_name
from ...voices.names import DEFAULT
from ..i18n import Translator
from ..notices import Notice, UserError
from ..page import Page, PageEvent, Slot, Updates, menu
from ..watcher import RunningModel

Abilities = Mapping[str, Any]
MAX_ATTRIBUTES = 4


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

    def __init__(self, page: Page) -> None:
        self._context, self._watcher = page.context, page.watcher
        self.model = page.add(gr.Dropdown, "common.model", elem_id=f"{page.name}-model", interactive=True)
        with gr.Row():
            self.voice = page.add(gr.Dropdown, "common.voice", elem_id=f"{page.name}-voice", interactive=True)
            self.language = page.add(gr.Dropdown, "common.language", interactive=True)
        self.hint = Slot(f"{page.name}-hint")
        self.menus = [self.model, self.voice, self.language]
        page.keep(model=self.model, voice=self.voice, language=self.language)

    def updates(self, event: PageEvent) -> tuple[Updates, Abilities]:
        """With no model running, the voice and the language are left for its return."""
        snapshot, tr = self._watcher.snapshot, event.tr
        if not snapshot.is_known:
            return {}, {}
        models = menu(((uid, uid) for uid in snapshot.models), event[self.model])
        if not (model := snapshot.models.get(models["value"])):
            return {self.model: models, self.hint: Notice("error.no_model").html(tr, closable=False)}, {}
        unusable = dict(self._unusable(model, tr))
        voices = {
            one["name"]: tr("common.default_voice") if one["name"] == DEFAULT else one["name"] for one in model.voices
        }
        voices |= {name: f"{name} ({reason})" for name, reason in unusable.items()}
        chosen = event[self.voice]
        voice = menu(
            ((label, name) for name, label in voices.items()),
            chosen if chosen in voices else self._context.renamed.get(chosen),
        )
        languages = [
            (tr("language.auto"), "auto"),
            *((tr.language(code), code) for code in model.abilities["languages"]),
        ]
        reason = unusable.get(voice["value"])
        warning = Notice("error.voice_unusable", {"name": voice["value"], "reason": reason}, kind="error")
        return {
            self.model: models,
            self.voice: voice,
            self.language: menu(languages, event[self.language]),
            self.hint: warning.html(tr, closable=False) if reason else "",
        }, model.abilities

    def abilities(self, event: PageEvent) -> Abilities:
        model = self._watcher.snapshot.models.get(event[self.model])
        return model.abilities if model else {}

    def uid(self, event: PageEvent) -> str:
        """Of the chosen model, if it can speak in the chosen voice."""
        if not (model := self._watcher.snapshot.models.get(event[self.model])):
            raise UserError("error.unreachable" if self._watcher.problem else "error.no_model")
        if reason := dict(self._unusable(model, event.tr)).get(event[self.voice]):
            raise UserError("error.voice_unusable", name=event[self.voice], reason=reason)
        return event[self.model]

    def options(self, event: PageEvent) -> dict[str, str]:
        chosen = {"voice": event[self.voice], "language": event[self.language]}
        return {name: value for name, value in chosen.items() if value not in (None, DEFAULT, "auto")}

    def _unusable(self, model: RunningModel, tr: Translator) -> Iterator[tuple[str, str]]:
        """The library's other voices, each with the reason."""
        usable = {voice["name"] for voice in model.voices}
        for voice in self._watcher.snapshot.library:
            if voice["kind"] == "alias" or voice["name"] in usable:
                continue
            if voice["problem"]:
                yield voice["name"], tr("reason.damaged")
            elif model.abilities["clones"]:
                yield voice["name"], tr("reason.too_long")
            else:
                yield voice["name"], tr("reason.no_description" if model.abilities["designs"] else "reason.no_cloning")


def opening_words(text: str) -> str:
    """For the name of a file that says this text."""
    first_line = re.sub(r"\[[^]]*]|<[^>]*>|[#*_]", " ", text[:1000]).strip().partition("\n")[0]
    return file_name(first_line, 48)


def speed_slider(page: Page) -> gr.Slider:
    slider = page.add(
        gr.Slider, "common.speed", minimum=0.25, maximum=4, step=0.05, value=1, elem_id=f"{page.name}-speed"
    )
    page.keep(speed=slider)
    return slider
