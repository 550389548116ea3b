import pytest

from tests.support.recordings import write_data
from xinference_tts_plugin import finetune
from xinference_tts_plugin.training import run


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    """Three recordings with their transcripts. It is shared: do not change it."""
    return write_data(tmp_path_factory.mktemp("data"))


@pytest.fixture
def no_samples(monkeypatch):
    """A tiny model's sample takes longer than its training."""
    monkeypatch.setattr(run, "speak_sample", lambda *arguments: None)


@pytest.fixture
def train(checkpoint, data, tmp_path, no_samples):
    """A few steps on a tiny checkpoint, into tmp_path / name."""

    def train(name="out", kind="qwen3-base", data=data, **options):
        usual = {"voice": "Anna", "steps": 6, "checkpoint_every": 2, "learning_rate": 1e-2, "batch_size": 2}
        return finetune(data, checkpoint(kind), tmp_path / name, **usual | {"device": "cpu"} | options)

    return train
