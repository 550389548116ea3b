"""The check of Xinference's private names, on copies of the installed Xinference that each lack one."""

import ast
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from xinference_tts_plugin.serving.xinference import hook, internals

PACKAGE = Path(internals.__file__).parents[2]
NAMES = [(place, name) for place, names in internals.REQUIRED.items() for name in names.split()]
XINFERENCE = internals.source_file("xinference").parent


def without(name, source):
    return re.sub(rf"\b{name}\b", f"{name}_renamed", source)


@pytest.fixture
def attached(monkeypatch):
    """Offers the hook each module that it waits for, and returns those that it went on to patch."""
    patched, import_module = [], hook.import_module

    def noting(name, package):
        return SimpleNamespace(attach=patched.append) if name != ".internals" else import_module(name, package)

    def attach_all():
        for name in hook.ATTACHMENTS:
            hook.attach(SimpleNamespace(__name__=name))
        return patched

    monkeypatch.setattr(hook, "import_module", noting)
    monkeypatch.setattr(sys, "dont_write_bytecode", False)  # or each look at a copy would compile it again
    internals.compatible.cache_clear()
    yield attach_all
    internals.compatible.cache_clear()


def test_the_installed_xinference_has_every_name(attached, caplog):
    assert len(attached()) == len(hook.ATTACHMENTS)
    assert "switched off" not in caplog.text


@pytest.mark.parametrize(("place", "name"), NAMES)
def test_without_any_one_name_nothing_is_patched_and_the_log_says_why(
    attached, caplog, monkeypatch, tmp_path, place, name
):
    module, source_file = place.partition(":")[0], internals.source_file
    copy = tmp_path / "copy.py"
    copy.write_text(without(name, source_file(module).read_text(encoding="utf-8")), encoding="utf-8")
    monkeypatch.setattr(internals, "source_file", lambda asked: copy if asked == module else source_file(asked))
    assert attached() == []
    (record,) = caplog.records
    assert record.levelname == "ERROR"
    assert "is switched off" in record.message
    assert re.search(rf"{re.escape(place)}\.{name}\b", record.message)


@pytest.mark.parametrize(
    ("source", "counts"),
    [
        ("def scope(name): pass", True),
        ("def scope(*, name): pass", True),
        ("def scope(self): self.name = 1", True),
        ("class scope:\n  def name(self): pass", True),
        ("def scope(**options): name = options['name']", False),
        ("def scope(launch): return launch.name", False),
        ("class scope:\n  other = name", False),
    ],
)
def test_a_name_counts_only_as_a_definition_a_parameter_or_an_attribute(monkeypatch, tmp_path, source, counts):
    (tmp_path / "module.py").write_text(source)
    monkeypatch.setattr(internals, "source_file", lambda module: tmp_path / "module.py")
    assert ("name" in internals._names_in("module:scope")) is counts


def test_the_patches_pass_on_arguments_and_results_that_a_later_xinference_may_add(monkeypatch):
    def echo(*arguments, **options):
        return arguments[-1], options

    manager = type("CacheManager", (), {"cache": echo, "_model_family": None})
    monkeypatch.setattr("xinference.model.cache_manager.CacheManager", manager)
    engines = SimpleNamespace(check_engine_by_model_name_and_engine=echo)
    audio = SimpleNamespace(_install=echo, core=SimpleNamespace(match_audio=echo), engine_family=engines)
    routers = SimpleNamespace(register_all_routes=echo)
    internals.patch_audio(audio, lambda: None, None, None, object)
    internals.patch_routers(routers, lambda api: None)
    for patched in audio._install, audio.core.match_audio, manager().cache, routers.register_all_routes:
        assert patched(Mock(), "new", flag=True) == ("new", {"flag": True})


UNPATCHED = """
from xinference.api import routers
from xinference.core.supervisor import SupervisorActor
from xinference.model import audio
from xinference.model.cache_manager import CacheManager

functions = [
    audio._install, audio.core.match_audio, audio.engine_family.check_engine_by_model_name_and_engine,
    CacheManager.cache, SupervisorActor._launch_builtin_model, SupervisorActor._add_model_replica,
    routers.register_all_routes,
]
assert not [function for function in functions if function.__code__.co_filename.endswith("internals.py")]
assert "Piper" not in audio.BUILTIN_AUDIO_MODELS and "FishSpeech-1.5" in audio.BUILTIN_AUDIO_MODELS
"""


def test_a_name_that_only_the_api_needs_keeps_the_plugin_out_of_a_real_xinference_s_tables_too(tmp_path):
    def link(source, target):  # Xinference refuses a catalog file that is a link
        (shutil.copy if source.endswith(".json") else os.symlink)(source, target)

    copy = shutil.copytree(XINFERENCE, tmp_path / "xinference", copy_function=link)
    changed = copy / "api/restful_api.py"
    source = without("_check_model_access", changed.read_text(encoding="utf-8"))
    changed.unlink()
    changed.write_text(source, encoding="utf-8")
    env = os.environ | {"PYTHONPATH": str(tmp_path), "XINFERENCE_HOME": str(tmp_path / "home")}
    result = subprocess.run([sys.executable, "-c", UNPATCHED], env=env, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert result.stderr.count("lacks xinference.api.restful_api:RESTfulAPI._check_model_access.") == 1


def attributes(path):
    """(owner, name) for each attribute that a file uses, directly or through `getattr` and its kin."""
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Attribute):
            yield ast.unparse(node.value), node.attr
        elif isinstance(node, ast.Call) and ast.unparse(node.func) in ("getattr", "setattr", "hasattr"):
            yield ast.unparse(node.args[0]), ast.unparse(node.args[1]).strip("'")


def private_names(path):
    return {name for owner, name in attributes(path) if re.match("_[^_]", name) and owner not in ("self", "cls")}


def test_no_other_module_touches_a_private_name_and_this_one_checks_all_that_it_touches():
    files = [path for folder in ("serving", "client", "studio", "cli") for path in (PACKAGE / folder).rglob("*.py")]
    found = {path.name: names for path in files if (names := private_names(path))}
    assert found.pop("internals.py") <= {name for _, name in NAMES}
    # These belong to Starlette and Python.
    assert found == {"body.py": {"_receive"}, "adapter.py": {"_exit"}}
