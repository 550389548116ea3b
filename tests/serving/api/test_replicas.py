"""Our route while replicas are down. The cluster is a stand-in; `benchmarks.cluster` does the same to a real one."""

import asyncio
import itertools
from types import SimpleNamespace

import pytest
from fastapi.testclient import TestClient
from xoscar.errors import ServerClosed

from tests.serving.api.test_routes import PATH, Api, Cluster, Stream, client
from xinference_tts_plugin.errors import ModelLost
from xinference_tts_plugin.serving.api import replicas, streaming

HELLO = {"model": "ours", "input": "Hi.", "stream": False}


async def frozen(*arguments, **options):
    await asyncio.Event().wait()


async def unreachable(*arguments, **options):
    raise ConnectionRefusedError("Connect call failed")


async def restarting(*arguments, **options):
    raise ValueError("Model not found")


@pytest.fixture
def cluster(monkeypatch):
    cluster = Cluster()

    async def supervisor(api):
        return cluster

    monkeypatch.setattr(Api, "_get_supervisor_ref", supervisor)
    monkeypatch.setattr(replicas, "_described", {})
    for name in ("LOOKUP_TIMEOUT", "PROBE_EVERY", "PROBE_WITHIN"):
        monkeypatch.setattr(replicas, name, 0.02)
    return cluster


@pytest.mark.parametrize("seen_before", [False, True])
@pytest.mark.parametrize("down", [frozen, unreachable, restarting])
def test_the_other_replica_serves_while_the_first_is_down(cluster, down, seen_before):
    http = client()
    if seen_before:
        http.post(PATH, json=HELLO)
        cluster.list_models = frozen  # as it is for a frozen worker
    else:
        cluster.list_models = Cluster().list_models
    turns = itertools.cycle([down, cluster.get_model])
    cluster.describe_model, cluster.get_model = down, lambda uid: next(turns)(uid)
    assert [http.post(PATH, json=HELLO).content for _ in range(4)] == [b"audio"] * 4


def test_another_engine_s_model_is_not_failed_by_our_question_about_it(cluster):
    cluster.describe_model, cluster.list_models = unreachable, Cluster().list_models
    assert client().post(PATH, json={"model": "other", "input": "Hi."}).status_code == 200


def test_a_lone_replica_that_restarts_gets_503_and_one_that_was_stopped_404(cluster):
    http = client()
    http.post(PATH, json=HELLO)
    cluster.describe_model = cluster.get_model = restarting
    reply = http.post(PATH, json=HELLO)
    assert (reply.status_code, reply.headers["Retry-After"]) == (503, "10")

    async def nothing(*arguments):
        return []

    cluster.get_instance_info = cluster.list_models = nothing
    assert http.post(PATH, json=HELLO).status_code == 404


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("fate", ["ended", "frozen"])
def test_a_replica_that_is_lost_before_the_first_audio_gets_503(cluster, fate, stream):
    async def ended(**asked):
        raise ServerClosed("Remote server closed")

    cluster.speech, cluster.get_pid = ended if fate == "ended" else frozen, frozen
    reply = client().post(PATH, json=HELLO | {"stream": stream})
    assert (reply.status_code, reply.headers["Retry-After"]) == (503, "1")
    assert "process" in reply.json()["detail"]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(("lost", "status"), [(1, 200), (2, 503)])
def test_one_other_replica_stands_in_for_one_that_is_lost(cluster, lost, status, stream):
    async def describe_model(uid):
        return await Cluster().describe_model(uid) | {"replica": 3}

    async def get_model(uid):
        return turns.pop(0)

    first, second, third = Cluster(), Cluster(), Cluster()
    for number, replica in enumerate((first, second, third)):
        replica.uid, replica.speech = number, unreachable if number < lost else replica.speech
    turns = [first, first, second, third]
    cluster.describe_model, cluster.get_model = describe_model, get_model
    assert client().post(PATH, json=HELLO | {"stream": stream}).status_code == status
    assert turns == [third]


def test_a_slow_replica_is_waited_for_while_it_answers_probes(cluster):
    async def slow():
        probes = asyncio.Queue()

        async def get_pid():
            probes.put_nowait(None)

        async def speak():
            return [await probes.get() for _ in range(5)]

        assert len(await replicas.call(SimpleNamespace(get_pid=get_pid), speak())) == 5
        with pytest.raises(ModelLost):
            await replicas.call(SimpleNamespace(get_pid=frozen), speak())

    asyncio.run(slow())


def test_a_stream_that_nobody_takes_is_dropped_and_released(cluster, monkeypatch):
    monkeypatch.setattr(streaming, "MAX_STALL", 0.02)
    app, destroyed, sent = client().app, [], []

    async def destroy(stream):
        destroyed.append(stream)

    async def full_socket(scope, receive, send):
        async def take_one_chunk(message):
            sent.append(message)
            await (send if len(sent) < 3 else frozen)(message)

        await app(scope, receive, take_one_chunk)

    monkeypatch.setattr(Stream, "destroy", destroy)
    TestClient(full_socket).post(PATH, json=HELLO | {"stream": True})
    assert destroyed
    assert cluster.released
    assert all(message["more_body"] for message in sent[1:])
