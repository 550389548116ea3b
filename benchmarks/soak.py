"""Careless callers against a real server with a tiny model of each family: does anything leak, or get mixed up?

python -m benchmarks.soak [--requests 2000]
"""

from __future__ import annotations

import argparse
import asyncio
import base64
import io
import json
import os
import random
import re
import time
from collections import Counter, deque
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import av
import httpx
import numpy as np
import psutil
from websockets.asyncio.client import connect

from tests.support.signals import snr_db, voiced, wav_bytes
from tests.tiny import build
from xinference_tts_plugin import Model, catalog, load
from xinference_tts_plugin.audio import encode
from xinference_tts_plugin.client import Server
from xinference_tts_plugin.engine.loop import REST_AFTER
from xinference_tts_plugin.serving.launcher import LocalServer
from xinference_tts_plugin.utils.wire import PCM_RATE, SOCKET, SPEECH
from xinference_tts_plugin.voices import Directory, Voice

from .drill import NAMES, Drill, drill

AT_ONCE, PLACES, MOST_GROWTH = 16, 32, 0.05
MOST_UNDER_LOAD = 0.15  # above the memory at rest, as the median of the last quarter
MP3_DELAY = 2400  # samples, at most
UNREAD_KEPT = 8  # connections that nobody reads stay open until so many newer ones have come
HABITS = {"listens": 52, "abandons": 33, "never reads": 5, "invalid": 10}
ROUTES = ("stream", "whole", "events", "websocket")
WORDS = "the a ferry river old crosses slowly at dawn 12 bells ring for 3.50 and nobody knows why 你好 世界".split()  # noqa: SIM905
MISTAKES = ({"voice": "nobody"}, {"temprature": 1}, {"speed": 99}, {"language": "Klingon"}, {"lexicon": 7})
SAVED = Voice("anna", wav_bytes(voiced(2.0)), transcript="A recording.")

# As sitecustomize.py in the server's processes. An event loop's pool is bounded, but fills whenever it likes.
COUNT_POOLED_THREADS = """
import os, pathlib, threading, time

def report():
    while True:
        count = sum(thread.name.startswith(("asyncio_", "uvloop_", "AnyIO")) for thread in threading.enumerate())
        (path := pathlib.Path(__file__).with_name(f"{os.getpid()}.new")).write_text(str(count))
        path.replace(path.with_suffix(".pooled"))
        time.sleep(1)

def start():
    threading.Thread(target=report, daemon=True).start()

start()
os.register_at_fork(after_in_child=start)
"""


@dataclass
class Call:
    kind: str
    habit: str
    route: str
    text: str
    options: dict[str, Any]
    container: str
    patience: float  # seconds, for a caller who abandons
    audio: bytes | None = None


def invent(rng: random.Random) -> Call:
    (habit,) = rng.choices([*HABITS], [*HABITS.values()])
    long = habit in ("abandons", "never reads")
    sentences = (
        " ".join(rng.choices(WORDS, k=rng.randint(2, 14))) + "." for _ in range(8 if long else rng.randint(1, 2))
    )
    text = " ".join(map(str.capitalize, sentences))
    options = {"seed": rng.getrandbits(31), "max_new_tokens": rng.randint(20, 40) if long else rng.randint(2, 10)}
    options |= {"voice": rng.choice(["default", SAVED.name]), "sample_rate": PCM_RATE}
    route = rng.choice(ROUTES[:3] if habit == "never reads" else ROUTES)
    if habit == "invalid":
        options |= rng.choice(MISTAKES)
    elif habit == "never reads" and route != "whole":
        text = "[pause 60s] " * 4 + text  # more than the sockets can buffer
    elif rng.random() < 0.1:
        options["prompt_speech"] = wav_bytes(voiced(rng.uniform(1.5, 3), pitch=rng.uniform(90, 250)))
        options |= {"voice": "default", "prompt_text": "A recording."}
    container = "pcm" if route == "websocket" or habit == "never reads" else rng.choice(["pcm", "wav", "flac", "mp3"])
    return Call(rng.choice([*NAMES]), habit, route, text, options, container, rng.expovariate(1.0))


class Refused(Exception):
    """With the status as its argument."""


class Callers:
    def __init__(self, endpoint: str) -> None:
        self.http = httpx.AsyncClient(base_url=endpoint, timeout=300, trust_env=False)
        self._socket = f"ws{endpoint.removeprefix('http')}{SOCKET}?model="
        self._unread: deque[asyncio.StreamWriter] = deque()

    async def run(self, calls: list[Call]) -> Counter[tuple[str, str]]:
        outcomes, waiting = Counter[tuple[str, str]](), iter(calls)

        async def caller() -> None:
            for call in waiting:
                outcomes[call.habit, await self._outcome(call)] += 1

        await asyncio.gather(*(caller() for _ in range(AT_ONCE)))
        while self._unread:
            self._unread.pop().transport.abort()
        return outcomes

    async def places(self, kind: str) -> int:
        """How many requests the model takes before it refuses one."""
        async with AsyncExitStack() as sockets:
            for taken in range(2 * PLACES):
                socket = await sockets.enter_async_context(connect(self._socket + kind, proxy=None))
                await socket.send(json.dumps({"type": "text", "text": "Still to be"}))
                if json.loads(await socket.recv())["type"] != "started":
                    return taken
        return 2 * PLACES

    async def open_requests(self) -> float:
        series = (await self.http.get("/metrics")).text
        return sum(map(float, re.findall(r"^xinference:tts_requests_in_progress\S* (\S+)", series, re.MULTILINE)))

    async def _outcome(self, call: Call) -> str:
        try:
            if call.habit == "never reads":
                await self._send_and_look_away(call)
                return "sent"
            async with asyncio.timeout(call.patience if call.habit == "abandons" else None):
                call.audio = await (self._converse(call) if call.route == "websocket" else self._post(call))
        except TimeoutError:
            return "abandoned"
        except Refused as refusal:
            return f"status {refusal}"
        except httpx.HTTPError as error:
            return repr(error)
        return "audio"

    def _request(self, call: Call) -> httpx.Request:
        body = {"model": call.kind, "input": call.text, "response_format": call.container, **call.options}
        body |= {"stream_format": "sse"} if call.route == "events" else {"stream": call.route == "stream"}
        if clip := body.pop("prompt_speech", None):
            return self.http.build_request("POST", SPEECH, data=body, files={"prompt_speech": clip})
        return self.http.build_request("POST", SPEECH, json=body)

    async def _post(self, call: Call) -> bytes:
        reply = await self.http.send(self._request(call))
        if reply.is_error:
            raise Refused(reply.status_code)
        if call.route != "events":
            return reply.content
        events = [json.loads(line.removeprefix("data: ")) for line in reply.text.split("\n\n") if line]
        return b"".join(base64.b64decode(event.get("audio", "")) for event in events)

    async def _converse(self, call: Call) -> bytes:
        options, audio = dict(call.options), b""
        if "prompt_speech" in options:
            options["prompt_speech"] = base64.b64encode(options["prompt_speech"]).decode()
        socket = await connect(
            self._socket + call.kind, proxy=None, max_size=None, ping_interval=None, open_timeout=300
        )
        try:
            words = ({"type": "text", "text": word} for word in re.findall(r"\S+\s*", call.text))
            for message in ({"type": "settings", **options}, *words, {"type": "end"}):
                await socket.send(json.dumps(message))
            while True:
                if isinstance(frame := await socket.recv(), bytes):
                    audio += frame
                elif (event := json.loads(frame))["type"] == "error":
                    raise Refused(event["status"])
                elif event["type"] == "done":
                    return audio
        finally:
            socket.transport.abort()

    async def _send_and_look_away(self, call: Call) -> None:
        request = self._request(call)
        _, writer = await asyncio.open_connection(request.url.host, request.url.port)
        head = b"".join(b"%s: %s\r\n" % header for header in request.headers.raw)
        writer.write(b"POST %s HTTP/1.1\r\n%s\r\n%s" % (SPEECH.encode(), head, request.read()))
        self._unread.append(writer)
        if len(self._unread) > UNREAD_KEPT:
            self._unread.popleft().transport.abort()


def is_its_own(call: Call, model: Model) -> bool:
    """Whether the reply is what the model says to this request alone, in this process."""
    assert call.audio is not None
    text = re.findall(r"\S+\s*", call.text) if call.route == "websocket" else call.text
    directory = Directory(voices={SAVED.name: SAVED})
    alone = model.start(text, call.options, live=call.route != "whole", directory=directory).collect().audio
    heard, wanted = (decoded(data, call.container) for data in (call.audio, encode(alone, PCM_RATE, call.container)))
    if call.container == "mp3":  # which is lossy, and has a delay unless it is a whole file
        heard = np.pad(heard, (0, MP3_DELAY))
        start = int(np.correlate(heard, wanted)[:MP3_DELAY].argmax())
        return snr_db(wanted, heard[start : start + len(wanted)]) > 10
    # Chunks are cut by the clock, which Spark-TTS's streams depend on a little. Another request's audio gives 0 dB.
    return heard.shape == wanted.shape and (np.array_equal(heard, wanted) or snr_db(wanted, heard) > 30)


def decoded(data: bytes, container: str) -> np.ndarray:
    if container == "pcm":
        return np.frombuffer(data, "<i2").astype(np.float64)
    with av.open(io.BytesIO(data)) as file:
        return np.concatenate([frame.to_ndarray().ravel() for frame in file.decode(audio=0)], dtype=np.float64)


def own_memory(server: LocalServer) -> dict[str, tuple[psutil.Process, int]]:
    """Each process by name, with its resident bytes. Mapped files come and go with the machine's other work."""
    found = {}
    for process in sorted(server.processes.all(), key=lambda process: process.pid):
        with suppress(psutil.Error):
            title, memory = " ".join(process.cmdline()), process.memory_info()
            name = f"{process.pid} {title.strip() if title.startswith('Model: ') else 'Xinference'}"
            found[name] = process, memory.rss - memory.shared
    return found


def open_files(process: psutil.Process) -> int:
    """Without Xinference's SQLite files, which it opens even when idle and leaves to the garbage collector."""
    return sum(not fd.resolve().suffix.startswith(".db") for fd in Path(f"/proc/{process.pid}/fd").iterdir())


def census(run: Drill, server: LocalServer) -> dict[str, tuple[int, int, int]]:
    """Its own resident bytes, threads and open files by process, once what the last callers left has ended."""
    time.sleep(REST_AFTER + 10)
    counts = {}
    for name, (process, resident) in own_memory(server).items():
        with suppress(psutil.Error):
            pooled = int((run.folder / f"{process.pid}.pooled").read_text())
            counts[name] = resident, process.num_threads() - pooled, open_files(process)
    return counts


async def sample_memory(server: LocalServer, samples: dict[str, list[int]]) -> None:
    while True:
        for name, (_, resident) in (await asyncio.to_thread(own_memory, server)).items():
            samples.setdefault(name, []).append(resident)
        await asyncio.sleep(1)


async def read_long_sentences(server: LocalServer, rng: random.Random) -> None:
    """Keeps Piper busy, whose working memory follows the length of a sentence."""
    async with httpx.AsyncClient(base_url=server.endpoint, timeout=300, trust_env=False) as http:
        while True:
            text = " ".join(rng.choices(WORDS[:7], k=rng.choice([8, 30, 55])))
            (
                await http.post(SPEECH, json={"model": "Piper", "input": text, "response_format": "pcm"})
            ).raise_for_status()
            await asyncio.sleep(5)  # too short for a rest, and it leaves the processor to the other models


async def soak(run: Drill, server: LocalServer, warm_up: list[Call], calls: list[Call]) -> None:
    callers = Callers(server.endpoint)
    await callers.run(warm_up)
    await callers.http.aclose()
    before, began = census(run, server), time.monotonic()
    callers = Callers(server.endpoint)
    samples: dict[str, list[int]] = {}
    beside = [
        *map(asyncio.create_task, (sample_memory(server, samples), read_long_sentences(server, random.Random(0))))
    ]
    outcomes = await callers.run(calls)
    run.check(sum(task.cancel() for task in beside) == 2, "Piper spoke, and memory was sampled, to the end")
    await asyncio.wait(beside)
    print(f"{len(calls)} requests in {time.monotonic() - began:.0f} s")
    allowed = {"listens": {"audio"}, "abandons": {"abandoned", "audio"}, "never reads": {"sent"}}
    for (habit, outcome), count in sorted(outcomes.items()):
        run.check(outcome in allowed.get(habit, {"status 400"}), f"{habit}: {count} x {outcome}")
    await callers.http.aclose()

    for name, (resident, threads, files) in census(run, server).items():
        was_resident, had_threads, had_files = before[name]
        growth = resident / was_resident - 1
        run.check(
            growth < MOST_GROWTH and threads <= had_threads and files <= had_files,
            f"{name}: {was_resident / 1e6:.0f} MB {growth:+.1%}, "
            f"threads {had_threads} to {threads}, open files {had_files} to {files}",
        )
        quarters = [np.median(part) / was_resident - 1 for part in np.array_split(samples[name], 4)]
        run.check(
            quarters[-1] < MOST_UNDER_LOAD,
            f"{name} under load: {', '.join(f'{part:+.1%}' for part in quarters)} by quarter, "
            f"at most {max(samples[name]) / was_resident - 1:+.1%}",
        )
    callers = Callers(server.endpoint)
    run.check(await callers.open_requests() == 0, "no request is still open")
    for kind in NAMES:
        places = await callers.places(kind)
        run.check(places == PLACES, f"{kind}: {places} of {PLACES} places are free")
    await callers.http.aclose()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--requests", type=int, default=2000)
    parser.add_argument("--warm-up", type=int, default=1500, help="enough to fill each model's cache of voices")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--minutes", type=int, default=60, help="give up after so long")
    asked = parser.parse_args()
    rng = random.Random(asked.seed)
    warm_up, calls = ([invent(rng) for _ in range(count)] for count in (asked.warm_up, asked.requests))

    with drill(asked.minutes) as run:
        folders = {kind: build(kind, run.folder / kind) for kind in NAMES}
        env, log = run.machine("server")
        (run.folder / "sitecustomize.py").write_text(COUNT_POOLED_THREADS)
        env["PYTHONPATH"] = os.pathsep.join(filter(None, [str(run.folder), os.environ.get("PYTHONPATH")]))
        with LocalServer(env=env, log=log) as server, Server(server.endpoint) as remote:
            remote.add_voice(SAVED.name, SAVED.recording, transcript=SAVED.transcript)
            for kind, name in NAMES.items():
                bounds = {"max_requests": PLACES, "request_limits": PLACES}  # our count of places, and Xinference's
                server.launch(name, model_uid=kind, model_path=folders[kind], device="cpu", **bounds)
            server.launch("Piper", model_path=catalog.download(catalog.find("Piper"))).speech("Hello.")
            asyncio.run(soak(run, server, warm_up, calls))
        for kind, folder in folders.items():
            answered = [call for call in calls if call.kind == kind and call.audio is not None]
            with load(folder, "cpu") as model:
                wrong = [call for call in answered if not is_its_own(call, model)]
            ways = dict(Counter(f"{call.route} {call.container}" for call in wrong)) or ""
            run.check(not wrong, f"{kind}: {len(answered) - len(wrong)} of {len(answered)} got their own audio {ways}")


if __name__ == "__main__":
    main()
