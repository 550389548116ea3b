"""The public interface as data. `python -m tests.compatibility.surface` prints it as JSON."""

import dataclasses
import inspect
import json
from importlib import import_module

from tests.docs.interface import leaves, request_options, spellings
from tests.docs.test_reference import INTERNAL_MEMBERS, PUBLIC_MODULES, ROUTES, wire

# Only the package itself constructs these, so their constructors are not public.
RETURNED = {"Model", "Speech", "SpeechStream", "Connection"}
PROTOCOLS = {f"__{name}__" for name in ("enter", "exit", "aenter", "aexit", "iter", "aiter")}


def parameters(function):
    """Each with its default, and with its position if it can be passed by position."""
    for position, parameter in enumerate(inspect.signature(function).parameters.values()):
        written = str(parameter.replace(annotation=parameter.empty))
        yield f"{position}: {written}" if parameter.kind <= parameter.POSITIONAL_OR_KEYWORD else written


def members(kind):
    ours = [base for base in kind.__mro__ if base.__module__.startswith("xinference_tts_plugin")]
    fields = [field.name for field in dataclasses.fields(kind)] if dataclasses.is_dataclass(kind) else []
    names = {*fields, *(name for base in ours for name in vars(base))} - INTERNAL_MEMBERS
    return sorted(name for name in names if name in PROTOCOLS or not name.startswith("_"))


def python_names():
    for suffix in PUBLIC_MODULES:
        module = import_module(f"xinference_tts_plugin{suffix}")
        for name in module.__all__:
            value, label = getattr(module, name), f"{module.__name__}.{name}"
            if inspect.isfunction(value):
                yield label, list(parameters(value))
            elif not inspect.isclass(value):
                yield label, []
            elif issubclass(value, Exception):
                yield label, [base.__name__ for base in value.__mro__[1:-2]]
            else:
                yield label, [] if name in RETURNED else list(parameters(value))
                for member in members(value):
                    method = getattr(value, member, None)
                    is_method = inspect.isfunction(method) and member not in PROTOCOLS
                    yield f"{label}.{member}", list(parameters(method)) if is_method else []


def surface():
    """For each public thing, what it takes."""
    found = dict(python_names())
    for path, command in leaves():
        arguments = [param.name for param in command.params if param.param_type_name == "argument"]
        flags = [flag for spelled in spellings(command) for flag in spelled]
        found[" ".join(["xinference-tts", *path])] = [f"{at}: {name}" for at, name in enumerate(arguments)] + flags
    found["request options"] = sorted(request_options())
    found["routes"] = [f"{method} {path}" for method, path, *_ in ROUTES] + [f"POST {wire.SPEECH}", wire.SOCKET]
    found["headers"] = sorted(value for name, value in vars(wire).items() if name.endswith("_HEADER"))
    return found


if __name__ == "__main__":
    entries = (f"  {json.dumps(name)}: {json.dumps(takes)}" for name, takes in surface().items())
    print("{\n" + ",\n".join(entries) + "\n}")
