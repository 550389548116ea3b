"""Messages to a visitor. They are translated when they are shown, so they follow a change of language."""

import re
import secrets
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from html import escape
from typing import Literal

from ..client import AccessRefused, DownloadFailed, LaunchFailed, Unreachable
from ..errors import InvalidRequest, Overloaded
from .i18n import Translator
from .trainings import AlreadyTraining, NameTaken

NOTE_SECONDS = 30  # after which a note that asks nothing goes by itself

_ERRORS = {
    Unreachable: "error.unreachable",
    AccessRefused: "error.refused",
    DownloadFailed: "error.download",
    LaunchFailed: "error.launch",
    Overloaded: "error.busy",
    AlreadyTraining: "error.training",
    NameTaken: "error.name_taken",
    InvalidRequest: "error.invalid",
}
# The server also advises those who call it from a terminal or a program.
_NOT_FOR_A_PAGE = re.compile(r"--[a-z]|`|XINFERENCE_|pip install|prompt_speech|Send the bytes|API key|give the path")


@dataclass
class Notice:
    key: str
    values: Mapping[str, object] = field(default_factory=dict)
    detail: object = ""  # untranslated
    kind: Literal["note", "work", "question", "error"] = "note"
    fraction: float | None = None
    minutes_left: int | None = None
    job: str | None = None  # which its button stops
    confirm: tuple[str, Callable[[], None]] | None = None  # a question's button: its label's key, and what it does
    id: str = field(default_factory=secrets.token_hex)
    made: float = field(default_factory=time.monotonic)

    @property
    def has_expired(self) -> bool:
        return self.kind == "note" and time.monotonic() - self.made > NOTE_SECONDS

    def html(self, tr: Translator, closable: bool = True) -> str:
        message = tr(self.key, **self.values)
        if self.minutes_left:
            message += " " + tr("long.left", minutes=self.minutes_left)
        parts = [escape(message), f"<small>{escape(str(self.detail))}</small>" if self.detail else ""]
        if self.fraction is not None:
            parts.append(f'<progress value="{self.fraction:.3f}" aria-label="{escape(message)}"></progress>')
        role = "alert" if self.kind in ("error", "question") else "status"
        buttons = self._buttons(tr) if closable else ""
        return f'<div class="notice {self.kind}"><p role="{role}">{"".join(parts)}</p>{buttons}</div>'

    def _buttons(self, tr: Translator) -> str:
        if self.confirm:
            # With an id, a button is replaced along with its question, so no press can land on the next one.
            yes, no = escape(tr(self.confirm[0])), escape(tr("common.cancel"))
            return (
                f'<button id="yes-{self.id}" class="danger" data-confirm="{self.id}">{yes}</button>'
                f'<button id="no-{self.id}" data-close="{self.id}" autofocus>{no}</button>'
            )
        if self.job:
            return f'<button data-stop="{escape(self.job)}">{escape(tr("common.stop"))}</button>'
        if self.kind == "work":
            return ""
        return f'<button class="close" data-close="{self.id}" aria-label="{escape(tr("common.close"))}"></button>'


class UserError(Exception):
    """An error that the visitor can fix: its message's locale key, and the untranslated cause."""

    def __init__(self, key: str, cause: object = "", **values: object) -> None:
        super().__init__(key)
        self.notice = Notice(key, values, _for_a_page(cause), "error")


def notice_of(error: BaseException) -> Notice:
    if isinstance(error, UserError):
        return error.notice
    key = next((key for kind, key in _ERRORS.items() if isinstance(error, kind)), "error.failed")
    return Notice(key, detail=_for_a_page(error), kind="error")


def _for_a_page(cause: object) -> str:
    first, *rest = re.split(r"(?<=\.) (?=[A-Z])", str(cause))
    return " ".join([first, *(sentence for sentence in rest if not _NOT_FOR_A_PAGE.search(sentence))])
