"""The supervisor's check of its workers, with stand-ins for both."""

import asyncio
from types import SimpleNamespace

import pytest

from tests.serving.api.test_replicas import unreachable
from tests.serving.api.test_routes import Cluster
from xinference_tts_plugin import catalog
from xinference_tts_plugin.serving.xinference import workers


class Worker:
    def __init__(self, address, engine):
        self.address, self.engine = address, engine

    async def get_model_registration(self, kind, name):
        return SimpleNamespace(engine=self.engine) if name in catalog.entries() else None


@pytest.fixture
def supervisor():
    """Xinference's own signatures and its way to pick workers, on one worker with the plugin and one without."""
    from xinference.core.supervisor import SupervisorActor

    class Supervisor:
        _worker_address_to_worker = {"a:1": Worker("a:1", "tts-plugin"), "b:1": Worker("b:1", "PyTorch")}  # noqa: RUF012
        _get_worker_refs_by_ip = SupervisorActor._get_worker_refs_by_ip
        _resolve_worker_addresses = SupervisorActor._resolve_worker_addresses
        _get_worker_host = staticmethod(SupervisorActor._get_worker_host)
        describe_model = Cluster.describe_model

    def standing_in(name):
        async def method(*arguments, **options):
            return "launched"

        method.__wrapped__ = getattr(SupervisorActor, name).__wrapped__  # which shows that the hook has attached
        setattr(Supervisor, name, method)

    standing_in("_launch_builtin_model")
    standing_in("_add_model_replica")
    workers.attach(SimpleNamespace(SupervisorActor=Supervisor))
    return Supervisor()


def on(address):
    return SimpleNamespace(devices=[SimpleNamespace(worker_ip=address)])


@pytest.mark.parametrize(
    ("name", "engine", "placement", "refused"),
    [
        ("FishSpeech-1.5", "TTS-plugin", {}, True),
        ("Piper", None, {}, True),
        ("Piper", None, {"worker_ip": "b"}, True),
        ("Piper", None, {"replica_config": [on("a:1"), on("b:1")]}, True),
        ("Piper", None, {"worker_ip": "a"}, False),
        ("Piper", None, {"replica_config": [on("a:1")]}, False),
        ("Piper", None, {"worker_ip": "a typo, which Xinference reports"}, False),
        ("FishSpeech-1.5", None, {}, False),
    ],
)
def test_a_launch_that_could_reach_a_worker_without_the_plugin_is_refused(supervisor, name, engine, placement, refused):
    launch = supervisor._launch_builtin_model("uid", name, None, None, None, engine, "audio", **placement)
    if refused:
        with pytest.raises(ValueError, match=r"missing on the worker at b:1\. Install"):
            asyncio.run(launch)
    else:
        assert asyncio.run(launch) == "launched"


def test_so_is_another_replica(supervisor):
    assert asyncio.run(supervisor._add_model_replica("ours", on("a:1"))) == "launched"
    assert asyncio.run(supervisor._add_model_replica("other")) == "launched"
    with pytest.raises(ValueError, match="missing on the worker at b:1"):
        asyncio.run(supervisor._add_model_replica("ours"))


def launch_piper(supervisor):
    return asyncio.run(supervisor._launch_builtin_model("uid", "Piper", None, None, None, None, "audio"))


def test_a_check_that_breaks_refuses_our_launches_and_no_others(supervisor, monkeypatch):
    monkeypatch.delattr(type(supervisor), "_worker_address_to_worker")
    with pytest.raises(AttributeError):
        launch_piper(supervisor)
    assert asyncio.run(supervisor._launch_builtin_model("uid", "qwen3", None, None, None, "vllm", "LLM")) == "launched"


def test_a_worker_that_is_down_is_left_to_xinference_but_one_that_fails_is_not(supervisor):
    bare = Worker("b:1", "PyTorch")
    supervisor._worker_address_to_worker = {bare.address: bare}
    bare.get_model_registration = unreachable
    assert launch_piper(supervisor) == "launched"

    async def failing(*arguments):
        raise TypeError("Its signature has changed.")

    bare.get_model_registration = failing
    with pytest.raises(TypeError, match="has changed"):
        launch_piper(supervisor)


def test_a_model_that_cannot_be_described_is_checked_if_it_could_be_ours(supervisor):
    async def get_instance_info(name, uid):
        return [{"model_name": uid}]

    supervisor.describe_model, supervisor.get_instance_info = unreachable, get_instance_info
    assert asyncio.run(supervisor._add_model_replica("qwen3")) == "launched"
    with pytest.raises(ValueError, match="missing on the worker at b:1"):
        asyncio.run(supervisor._add_model_replica("Piper"))
