import pytest

from tests.support.timing import until
from xinference_tts_plugin.backends.pytorch import TorchRunner


@pytest.fixture
def batch_sizes(monkeypatch):
    """(model, count) -> the rows in each step from now on. The first step waits until `count` segments are queued."""

    def watch(model, count):
        sizes, step = [], TorchRunner.step

        def counted(self, x, batch):
            until(lambda: sizes or model._engine.load()["queued"] >= count)
            sizes.append(len(x))
            return step(self, x, batch)

        monkeypatch.setattr(TorchRunner, "step", counted)
        return sizes

    return watch
