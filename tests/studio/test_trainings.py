import pytest

from xinference_tts_plugin.studio.trainings import NameTaken, Trainings


def test_a_folder_that_the_studio_did_not_make_is_never_replaced(tmp_path):
    (weights := tmp_path / "Anna/model.safetensors").parent.mkdir()
    weights.write_text("Mine.")
    with pytest.raises(NameTaken):
        Trainings(tmp_path).start("Anna", "FishSpeech-1.5", [], {})
    assert weights.read_text() == "Mine."
