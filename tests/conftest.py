import gc
import json
import os
import shutil
from contextlib import ExitStack
from functools import cache

import pytest
import torch
from loguru import logger

import xinference_tts_plugin
from tests.support.signals import voiced, wav_bytes
from tests.tiny import build
from xinference_tts_plugin import catalog

pytest_plugins = ["tests.support.server", "tests.support.trained"]

MARKERS = {"server": "server", "chromium": "browser", "steady_piper": "download"}  # by fixture

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"  # Triton reads it when it is first imported


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Marks tests by their fixtures. In a parallel run, a file's tests share a worker, and one has the server."""
    served = {item.path for item in items if "server" in item.fixturenames}
    for item in items:
        for fixture in MARKERS.keys() & item.fixturenames:
            item.add_marker(MARKERS[fixture])
        if not item.get_closest_marker("xdist_group"):
            item.add_marker(pytest.mark.xdist_group("server" if item.path in served else item.path.stem))


@pytest.fixture(scope="module", autouse=True)
def frozen_heap():
    """Loading or closing a model collects garbage, which would otherwise walk every library imported so far."""
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def tts_home(tmp_path_factory):
    """No test sees the user's own voices or weight cache, or changes them."""
    home = tmp_path_factory.mktemp("tts-home")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XINFERENCE_TTS_HOME", str(home))
        patch.setenv("XINFERENCE_TTS_CACHE_DIR", str(tmp_path_factory.mktemp("weight-cache")))
        patch.delenv("XINFERENCE_TTS_CACHE_GB", raising=False)
        yield home


@pytest.fixture
def warnings():
    lines = []
    sink = logger.add(lines.append, level="WARNING")
    yield lines
    logger.remove(sink)


@pytest.fixture(scope="session")
def checkpoint(tmp_path_factory):
    """kind -> the folder of a tiny checkpoint. It is shared: copy it before changing it."""
    return cache(lambda kind: build(kind, tmp_path_factory.mktemp(kind, numbered=False)))


@pytest.fixture(scope="session")
def steady_piper(tmp_path_factory):
    """The starter voices with their noise turned off. Many clients send no seed, and Whisper mishears some takes."""
    folder = shutil.copytree(catalog.download(catalog.find("Piper")), tmp_path_factory.mktemp("steady") / "Piper")
    for path in folder.rglob("*.onnx.json"):
        config = json.loads(path.read_bytes())
        config["inference"] |= {"noise_scale": 0, "noise_w": 0}
        path.write_text(json.dumps(config))
    return folder


@pytest.fixture(scope="session")
def clip():
    """Three seconds of something like a voice, as a WAV file's bytes."""
    return wav_bytes(voiced())


@pytest.fixture(scope="session")
def tiny(checkpoint):
    """(kind, quantization="exact") -> that checkpoint loaded on the CPU. It is shared: do not close it."""
    with ExitStack() as models:

        @cache
        def load(kind, quantization):
            model = xinference_tts_plugin.load(
                checkpoint(kind), device="cpu", dtype="float32", quantization=quantization
            )
            return models.enter_context(model)

        yield lambda kind, quantization="exact": load(kind, quantization)
