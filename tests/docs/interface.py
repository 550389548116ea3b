"""What the product offers, read from its code."""

from functools import cache

import typer
from hydra.utils import get_class

from tests.docs.manual import ROOT
from xinference_tts_plugin import catalog
from xinference_tts_plugin.cli import app

SOURCES = [path for folder in ("xinference_tts_plugin", "thirdparty") for path in sorted((ROOT / folder).rglob("*.py"))]
COMMAND = typer.main.get_command(app)


def leaves(command=COMMAND, path=()):
    """Each command that has no subcommands, with the words that lead to it."""
    for name, below in getattr(command, "commands", {}).items():
        yield from leaves(below, (*path, name))
    if not hasattr(command, "commands"):
        yield path, command


def spellings(command):
    """For each of its options, the flags that set it."""
    options = [param for param in command.params if param.param_type_name == "option"]
    return [[*param.opts, *param.secondary_opts] for param in options]


@cache
def request_options():
    """The shared ones, and each family's own."""
    from xinference_tts_plugin.modeling.family import Options
    from xinference_tts_plugin.pipeline.request import SharedOptions

    for entry in catalog.entries().values():
        get_class(entry.model["_target_"])
    kinds = [kind for kind in Options.__subclasses__() if ".thirdparty." in kind.__module__]
    return {name for kind in (SharedOptions, *kinds) for name in kind.model_fields}
