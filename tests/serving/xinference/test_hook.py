"""The start-up hook, each time in a fresh interpreter."""

import os
import subprocess
import sys

import pytest

# Stands in for Xinference with a package of the same shape, whose tables are not what we expect.
STRANGER = {
    "xinference/__init__.py": "",
    "xinference/model/__init__.py": "from .audio import _install\n_install()",
    "xinference/model/audio/__init__.py": "from . import core\ndef _install(): print('built-in models are there')",
}


def python(code, **env):
    result = subprocess.run([sys.executable, "-c", code], env=os.environ | env, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result


def test_starting_python_loads_the_hook_and_nothing_heavy():
    modules = python("import sys; print(*sys.modules)").stdout.split()
    assert "xinference_tts_plugin.serving.xinference.hook" in modules
    assert not {"xinference", "torch", "numpy", "loguru", "pydantic", "omegaconf"} & set(modules)


@pytest.mark.parametrize(("switch", "watchers"), [("", 1), ("0", 1), ("1", 0)])
def test_the_hook_installs_once_unless_switched_off(switch, watchers):
    code = (
        "import sys; from xinference_tts_plugin.serving.xinference import hook; hook.install();"
        "print(sum(type(finder).__module__ == hook.__name__ for finder in sys.meta_path))"
    )
    assert int(python(code, XINFERENCE_TTS_DISABLE=switch).stdout) == watchers


def beside(files, folder, code):
    """Runs the code with these files as its Xinference. They pass for compatible, so that a later step fails."""
    code = f"from xinference_tts_plugin.serving.xinference import internals; internals.REQUIRED = {{}}; {code}"
    for name, source in ({"xinference/__init__.py": ""} | files).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(source)
    return python(code, PYTHONPATH=str(folder))


@pytest.mark.parametrize("core", ["", "def match_audio(): pass"], ids=["attaching", "registering"])
def test_a_failure_is_logged_and_leaves_xinference_working(tmp_path, core):
    result = beside(STRANGER | {"xinference/model/audio/core.py": core}, tmp_path, "import xinference.model")
    assert "built-in models are there" in result.stdout
    assert "could not attach to Xinference" in result.stderr


@pytest.mark.parametrize(("version", "warned"), [("4.1.0", False), ("4.1.1", True), ("5.0.0", True)])
def test_an_untested_version_of_xinference_is_named(tmp_path, version, warned):
    files = STRANGER | {"xinference/__init__.py": f"__version__ = {version!r}", "xinference/model/audio/core.py": ""}
    said = beside(files, tmp_path, "import xinference.model").stderr
    assert (f"not been tested with Xinference {version}, only with 4.1.0" in said) == warned


def test_a_failure_to_guard_launches_leaves_the_supervisor(tmp_path):
    files = {"xinference/core/supervisor.py": "class SupervisorActor: pass"}
    result = beside(files, tmp_path, "from xinference.core.supervisor import SupervisorActor")
    assert "could not attach to Xinference" in result.stderr


def test_a_failure_to_add_our_routes_leaves_those_of_xinference(tmp_path):
    files = {"xinference/api/routers.py": "def register_all_routes(api): print('routes are there')"}
    result = beside(files, tmp_path, "from xinference.api import routers; routers.register_all_routes(None)")
    assert "routes are there" in result.stdout
    assert "could not attach to Xinference" in result.stderr


REFRESH = """
import sys
import xinference_tts_plugin.serving.replica.adapter  # first, as in a model's process
from xinference.model import audio

def tables():
    specs = {name: [spec.dict() for spec in specs] for name, specs in audio.BUILTIN_AUDIO_MODELS.items()}
    engines = {name: repr(engines) for name, engines in audio.AUDIO_ENGINES.items()}
    return specs, engines, dict(audio.AUDIO_MODEL_DESCRIPTIONS)

before = tables()
assert list(audio.AUDIO_ENGINES["Piper"]) == list(audio.AUDIO_ENGINES["saved"]) == ["tts-plugin"]
audio.register_builtin_model()
assert tables() == before
sys.modules["xinference_tts_plugin.serving.xinference.registration"].register()
assert tables() == before
assert not {"xinference_tts_plugin.pipeline.model", "xinference_tts_plugin.audio"} & set(sys.modules)
"""


def test_models_and_saved_fine_tunes_survive_a_catalog_refresh(tmp_path):
    saved = tmp_path / "model/v2/audio/saved.json"
    saved.parent.mkdir(parents=True)
    saved.write_text(
        '{"model_name": "saved", "model_family": "qwen3_tts", "multilingual": true, "engine": "tts-plugin"}'
    )
    python(REFRESH, XINFERENCE_HOME=str(tmp_path))
