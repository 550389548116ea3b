import json
from dataclasses import asdict

import pytest

from xinference_tts_plugin.studio.preview import PREVIEWED, preview

TEXT = (
    "Hi there. It costs $5, which is less than the whole of last week's shopping, and far less than the rent. "
    "Yes. No. The lighthouse keeper climbed the stairs at dusk and lit the lamp for the boats. That was all."
)


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("qwen3-customvoice", {"language": "en"}),
        ("qwen3-voicedesign", {"instruct": "A calm man."}),
        ("spark-0.5b", {}),
        ("spark-0.5b", {"gender": "male"}),
    ],
)
def test_the_preview_is_what_the_model_reads(tiny, kind, options):
    model = tiny(kind)
    abilities = json.loads(json.dumps(asdict(model.info)))
    speech = model.synthesize(TEXT, voice="default", seed=0, max_new_tokens=2, **options)
    assert preview(TEXT, abilities, options).splitlines() == [segment.spoken for segment in speech.segments]


def test_the_preview_is_short_and_needs_no_model():
    lines = preview("One. [pause 2s] " * 1000, {}, {}).splitlines()
    assert lines[:2] == ["One.", "[pause 2s]"] and lines[PREVIEWED:] == ["…"]
