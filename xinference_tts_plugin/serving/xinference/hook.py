"""Attaches the plugin to Xinference as Xinference is imported.

Xinference has no entry point for audio models, so our `.pth` file calls `install` when Python starts. That
happens in every process of the environment: import nothing here that Python has not loaded already.
"""

from __future__ import annotations

import os
import sys
from importlib import import_module

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType

OFF_SWITCH = "XINFERENCE_TTS_DISABLE"

# A module of Xinference -> the module of ours whose `attach` receives it once it has executed.
ATTACHMENTS = {
    "xinference.model.audio": ".registration",
    "xinference.core.supervisor": ".workers",
    "xinference.api.routers": "..api.routes",
}


def install() -> None:
    switched_off = os.environ.get(OFF_SWITCH, "").lower() not in ("", "0", "false", "no")
    if not switched_off and not any(isinstance(finder, _Finder) for finder in sys.meta_path):
        sys.meta_path.insert(0, _Finder())


def attach(module: ModuleType) -> None:
    if import_module(".internals", __package__).compatible():
        import_module(ATTACHMENTS[module.__name__], __package__).attach(module)


def run_or_log(step: Callable[..., object], *arguments: object) -> None:
    """Run a step inside Xinference's own start-up, where an exception would take every other model down."""
    try:
        step(*arguments)
    except Exception:
        import logging

        logging.getLogger(__name__).exception(
            "xinference-tts-plugin could not attach to Xinference. Set %s=1 to switch it off.", OFF_SWITCH
        )


class _Finder:
    """Lets the other finders find a module, and runs `attach` after it has loaded."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name not in ATTACHMENTS:
            return None
        others = [finder for finder in sys.meta_path if finder is not self and hasattr(finder, "find_spec")]
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        if spec is None or spec.loader is None:
            return spec
        execute = spec.loader.exec_module

        def execute_and_attach(module: ModuleType) -> None:
            execute(module)
            if module.__name__ == name:  # a loader may serve many modules
                run_or_log(attach, module)

        spec.loader.exec_module = execute_and_attach  # type: ignore[method-assign]
        return spec
