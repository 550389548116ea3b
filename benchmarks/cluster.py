"""A supervisor and its workers on localhost, each with a home of its own, put through what a cluster must survive.

python -m benchmarks.cluster
"""

from __future__ import annotations

import argparse
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import httpx

from tests.support.signals import voiced, wav_bytes
from tests.support.timing import ENDLESS_FRAMES, ENDLESS_TEXT, until
from tests.tiny import build
from xinference_tts_plugin.client import LaunchFailed, Server
from xinference_tts_plugin.serving.launcher import LocalServer, Processes, claimable_port
from xinference_tts_plugin.serving.xinference.hook import OFF_SWITCH
from xinference_tts_plugin.utils.wire import SPEECH

from .drill import NAMES, Drill, drill, model_processes

HOST, KIND, UID = "127.0.0.1", "qwen3-base", "tts"
SHORT = {"model": UID, "input": "Hello.", "voice": "anna", "seed": 1, "max_new_tokens": 4, "stream": False}
ENDLESS = SHORT | {"input": ENDLESS_TEXT, "max_new_tokens": ENDLESS_FRAMES, "stream": True}


class Supervisor(LocalServer):
    _COMMAND = "supervisor"


class Worker:
    def __init__(self, run: Drill, name: str, endpoint: str, **more_env: str) -> None:
        env, log = run.machine(name)
        port, metrics = claimable_port(HOST, 0), claimable_port(HOST, 0)
        self.address, self._metrics = f"{HOST}:{port}", f"http://{HOST}:{metrics}/metrics"
        options = {"endpoint": endpoint, "host": HOST, "worker-port": port}
        options |= {"metrics-exporter-host": HOST, "metrics-exporter-port": metrics}
        arguments = [f"--{name}={value}" for name, value in options.items()]
        self.processes = Processes("worker", arguments, env | more_env, log)

    def requests(self) -> int:
        """By Xinference's own count."""
        series = httpx.get(self._metrics, trust_env=False, timeout=60).text.splitlines()
        return sum(int(float(line.split()[-1])) for line in series if line.startswith("xinference:model_request_total"))


class Cluster:
    def __init__(self, run: Drill, stack: ExitStack) -> None:
        self.run, self._stack = run, stack
        env, log = run.machine("supervisor")
        self.server = stack.enter_context(Supervisor(env=env, log=log))
        self.http = stack.enter_context(httpx.Client(base_url=self.server.endpoint, timeout=300, trust_env=False))

    def add_worker(self, name: str, **env: str) -> Worker:
        worker = Worker(self.run, name, self.server.endpoint, **env)
        self._stack.callback(worker.processes.kill)
        worker.processes.wait_for_start(lambda: self.lists(worker))
        return worker

    def lists(self, worker: Worker) -> bool:
        return worker.address in self.http.get("/status").json()["workers"]

    def speak(self) -> httpx.Response:
        return self.http.post(SPEECH, json=SHORT)

    def add_replica(self, worker: Worker) -> httpx.Response:
        placement = {"devices": [{"worker_ip": worker.address}]}
        return self.http.post(f"/v1/models/{UID}/replicas", json={"replica_config": placement})

    def check_spread(self, workers: list[Worker], speech: bytes, what: str) -> None:
        before = [worker.requests() for worker in workers]
        replies = {self.speak().content for _ in range(5 * len(workers))}
        shares = [worker.requests() - count for worker, count in zip(workers, before, strict=True)]
        self.run.check(
            replies == {speech} and all(shares), f"{what}: the same speech in the saved voice, {shares} times"
        )

    @contextmanager
    def under_traffic(self, speech: bytes, what: str) -> Iterator[None]:
        """Two callers ask without a break while the block runs."""
        outcomes, seconds, over = Counter[str](), [0.0], False

        def call() -> None:
            while not over:
                reply = self.speak()
                outcomes["served" if reply.content == speech else f"{reply.status_code} {reply.text[:200]}"] += 1
                seconds.append(reply.elapsed.total_seconds())
                time.sleep(0.2)

        with ThreadPoolExecutor(2) as callers:
            calls = [callers.submit(call) for _ in range(2)]
            try:
                yield
            finally:
                over = True
        for done in calls:
            done.result()
        self.run.check([*outcomes] == ["served"], f"{what}: {dict(outcomes)}, the slowest in {max(seconds):.1f} s")

    @contextmanager
    def streams_break(self, opened: int, what: str) -> Iterator[None]:
        """Opens a stream on each replica. After the block, one of them must end in an error."""

        def listen(reply: httpx.Response) -> bool:
            try:
                for _ in reply.iter_raw():
                    if any(task.done() for task in tasks):
                        break
            except httpx.RemoteProtocolError:
                return True
            finally:
                reply.close()
            return False

        tasks = []
        request = self.http.build_request("POST", SPEECH, json=ENDLESS)
        replies = [self.http.send(request, stream=True).raise_for_status() for _ in range(opened)]
        with ThreadPoolExecutor(opened) as listeners:
            tasks += [listeners.submit(listen, reply) for reply in replies]
            yield
        self.run.check(sum(task.result() for task in tasks) == 1, f"{what}: its stream ends in an error, and no other")


def rehearse(run: Drill, cluster: Cluster) -> None:
    folder, server = build(KIND, run.folder / KIND), cluster.server
    first, second = cluster.add_worker("first"), cluster.add_worker("second")
    with Server(server.endpoint) as remote:
        remote.add_voice("anna", wav_bytes(voiced()), transcript="A recording.")
    server.launch(NAMES[KIND], model_uid=UID, model_path=folder, device="cpu", replica=2)
    speech = cluster.speak().raise_for_status().content
    run.check(speech != cluster.http.post(SPEECH, json=SHORT | {"voice": ""}).content, "the saved voice is its own")
    cluster.check_spread([first, second], speech, "two replicas")

    bare = cluster.add_worker("bare", **{OFF_SWITCH: "1"})
    try:
        refusal = server.launch(NAMES["fish-1.5"], model_path=folder)
    except LaunchFailed as error:
        refusal = str(error)
    run.check(f"missing on the worker at {bare.address}" in refusal, f"a worker without the plugin: {refusal}")
    run.check("is missing on the worker" in cluster.add_replica(bare).text, "nor is a replica added to it")
    bare.processes.stop()

    # Xinference asks the first replica what a model is, so that is the one to lose.
    by_replica = sorted(cluster.http.get(f"/v1/models/{UID}/replicas").json(), key=lambda status: status["replica_id"])
    doomed, other = (first, second) if by_replica[0]["worker_address"] == first.address else (second, first)
    with cluster.streams_break(2, "a killed model process"):
        model_processes(doomed.processes)[0].kill()
    with cluster.under_traffic(speech, "while it restarts"):
        count = doomed.requests()
        until(lambda: time.sleep(1) or doomed.requests() > count + 1, 600)
    cluster.check_spread([doomed, other], speech, "once it is back")

    later = cluster.add_worker("later")
    cluster.add_replica(later).raise_for_status()
    cluster.check_spread([doomed, other, later], speech, "with a replica that started later")

    with cluster.streams_break(3, "a worker that freezes"):
        for process in doomed.processes.all():
            process.suspend()
        with cluster.under_traffic(speech, "until Xinference gives it up"):
            until(lambda: time.sleep(1) or not cluster.lists(doomed), 600)
    doomed.processes.kill()
    with cluster.streams_break(2, "a killed worker"):
        other.processes.kill()
    with cluster.under_traffic(speech, "until Xinference gives it up"):
        until(lambda: time.sleep(1) or not cluster.lists(other), 600)

    (process,) = model_processes(later.processes)
    resident = process.memory_info().rss
    with cluster.streams_break(1, "a model that is stopped"):
        server.client.terminate_model(UID)
    run.check(
        until(lambda: not model_processes(later.processes)), f"its process has gone, with {resident / 1e6:.0f} MB"
    )
    run.check(cluster.speak().status_code == 404, "and its name gets 404")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--minutes", type=int, default=30, help="give up after so long")
    with drill(parser.parse_args().minutes) as run, ExitStack() as stack:
        rehearse(run, Cluster(run, stack))


if __name__ == "__main__":
    main()
