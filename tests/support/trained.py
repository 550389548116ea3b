"""A small trained Qwen3-TTS, which says a few sentences in real words, after a silence, and ends by itself.

It is not part of the repository. Its tests are skipped in a checkout that does not have it beside it.
"""

import json
import subprocess
import sys
from pathlib import Path

import pytest

CONFORMANCE = Path(__file__).parents[3] / "shared" / "conformance"
RECIPE = CONFORMANCE / "recipes" / "qwen3-speaking"
OPTIONS = {"voice": "vivian", "language": "english", "seed": 1}


@pytest.fixture(scope="session")
def trained_checkpoint(tmp_path_factory):
    if not RECIPE.is_dir():
        pytest.skip("needs the trained checkpoint in ../shared/conformance")
    folder = tmp_path_factory.mktemp("trained")
    subprocess.run([sys.executable, "-B", CONFORMANCE / "build_checkpoint.py", RECIPE, folder], check=True)
    return folder


@pytest.fixture(scope="session")
def sentences(trained_checkpoint):
    """Four that it knows by heart in the voice of `OPTIONS`. Each needs a paragraph, or two would share a segment."""
    rows = json.loads((RECIPE / "sentences.json").read_bytes())
    return [row["text"] for row in rows if row["voice"] == OPTIONS["voice"]][:4]
