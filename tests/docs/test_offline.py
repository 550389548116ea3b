"""With the checkpoint on disk, nothing touches the network.

The manual's examples run under the same guard, and scripts/check_install.py puts a server and the studio under it.
"""

import os
import subprocess
import sys
from contextlib import suppress

import pytest

from tests.support.offline import offline
from xinference_tts_plugin import catalog


@pytest.mark.parametrize(
    "event", [("socket.getaddrinfo", "hub.invalid", 443), ("socket.connect", None, ("192.0.2.1", 443))]
)
def test_the_guard_notices_an_attempt_whose_error_is_swallowed(event):
    with pytest.raises(AssertionError, match="network was used"), offline(), suppress(OSError):
        sys.audit(*event)  # only the event: no socket is opened


@pytest.mark.download
def test_a_launch_takes_a_model_that_load_has_downloaded(tmp_path):
    from xinference.model.audio import core
    from xinference.model.cache_manager import CacheManager

    entry = catalog.find("Piper")
    catalog.download(entry)
    manager = CacheManager(core.match_audio("Piper", "huggingface", "tts-plugin"))
    manager._cache_dir = str(tmp_path / "Piper")
    with offline():
        manager.cache()
    assert all((tmp_path / "Piper" / name).is_file() for name in entry.contents)


# Its telemetry is native code, which the guard cannot see. This stops short of importing it.
BEFORE_ONNX_RUNTIME = """
import os, sys

def stop(event, arguments):
    if event == "import" and arguments[0] == "onnxruntime":
        print(os.environ.get("ORT_DISABLE_TELEMETRY"), flush=True)
        os._exit(0)

sys.addaudithook(stop)
import xinference_tts_plugin.thirdparty.piper.voice
"""


def test_onnx_runtime_is_told_not_to_report_before_it_is_imported():
    env = {name: value for name, value in os.environ.items() if name != "ORT_DISABLE_TELEMETRY"}
    assert subprocess.check_output([sys.executable, "-c", BEFORE_ONNX_RUNTIME], env=env, text=True) == "1\n"
