"""Pipecat and LiveKit Agents, from their own environment, against the real server."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from tests.clients import services
from tests.clients.agents import CASES, INSTRUCTED
from tests.support.whisper import transcribe, word_error_rate
from xinference_tts_plugin.audio.clips import decode_clip

HERE = Path(__file__).parent
ENVIRONMENT = HERE.parents[1] / ".venv-clients"
SENTENCE = "The weather will be warm and sunny this afternoon, so we can walk to the river."


@pytest.fixture(scope="session")
def clients_python():
    if not (ENVIRONMENT / ".installed").is_file():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Pipecat and LiveKit need `make clients`.")
    return ENVIRONMENT / "bin/python"


@pytest.fixture(scope="session")
def spoken(clients_python, server, served_piper, tmp_path_factory):
    """case -> the WAV that the framework would play, the body that it sent and the headers that it got."""
    folder = tmp_path_factory.mktemp("agents")
    command = [clients_python, "-I", HERE / "agents.py", f"{server.endpoint}/v1", "Piper", SENTENCE, folder]
    # A bare environment has no proxy, no real key and no address for telemetry.
    run = subprocess.run(command, env={"HOME": str(folder)}, cwd=folder, capture_output=True, text=True, timeout=300)
    assert run.returncode == 0, run.stderr

    def result(case):
        outcome = json.loads((folder / f"{case}.json").read_text())
        if "error" in outcome:
            raise RuntimeError(outcome["error"])
        return (folder / f"{case}.wav").read_bytes(), outcome["sent"], outcome["headers"]

    return result


def seconds(wav):
    samples, rate = decode_clip(wav)
    return len(samples) / rate


@pytest.mark.parametrize("case", CASES)
def test_all_of_the_speech_plays_at_its_true_pitch(spoken, served_piper, case):
    """The same seed gives the same take, so a wrong rate shows in its length: Piper's own would be 8% off."""
    played, sent, headers = spoken(case)
    take = {"seed": int(headers["x-speech-seed"]), "speed": sent.get("speed", 1.0), "voice": sent["voice"]}
    expected = seconds(served_piper.speech(SENTENCE, response_format="wav", **take))
    # Encoders pad, and LiveKit plays FLAC one frame short.
    assert -0.06 < seconds(played) - expected < 0.12


@pytest.mark.parametrize("case", ["pipecat", "livekit-sse-mp3", "livekit-plain-pcm"])
def test_the_words_survive(spoken, case):
    played, _, _ = spoken(case)
    assert word_error_rate(SENTENCE, transcribe(played)) < 0.15


@pytest.mark.parametrize(
    ("case", "content_type"),
    [
        ("livekit-sse-mp3", "text/event-stream"),
        ("livekit-plain-mp3", "audio/mpeg"),
        ("livekit-plain-pcm", "audio/pcm"),
    ],
)
def test_livekit_gets_the_type_that_picks_its_parser(spoken, case, content_type):
    _, _, headers = spoken(case)
    assert headers["content-type"].partition(";")[0] == content_type


@pytest.mark.parametrize("case", INSTRUCTED)
def test_the_reason_for_a_refusal_reaches_the_agent(spoken, case):
    with pytest.raises(RuntimeError, match="does not follow instructions"):
        spoken(case)


@pytest.fixture(scope="session")
def outcomes(clients_python, server, served_piper, tmp_path_factory):
    """What each framework got from our own services."""
    folder = tmp_path_factory.mktemp("services")
    command = [clients_python, "-I", HERE / "services.py", server.endpoint, "Piper"]
    run = subprocess.run(command, env={"HOME": str(folder)}, cwd=folder, capture_output=True, text=True, timeout=300)
    assert run.returncode == 0, run.stderr
    return json.loads(run.stdout)


@pytest.mark.parametrize("framework", ["pipecat", "livekit"])
def test_our_services_give_streamed_text_its_audio_and_its_word_times(outcomes, served_piper, framework):
    expected = json.loads(served_piper.speech(services.REPLY, word_timestamps=True, seed=1))
    texts, starts = zip(*outcomes[framework]["words"], strict=True)
    assert [text.strip() for text in texts] == services.REPLY.split()
    assert outcomes[framework]["seconds"] == pytest.approx(expected["duration"], abs=0.02)
    first = expected["words"][0]["start"]
    assert [start - starts[0] for start in starts] == pytest.approx(
        [w["start"] - first for w in expected["words"]], abs=0.01
    )


def test_our_services_also_speak_without_word_times_or_streamed_text(outcomes):
    assert outcomes["pipecat-untimed"]["seconds"] == outcomes["pipecat"]["seconds"]
    assert " ".join(text for text, _ in outcomes["pipecat-untimed"]["words"]) == services.REPLY
    assert outcomes["livekit"]["whole"] == pytest.approx(outcomes["livekit"]["seconds"], abs=0.02)


def test_an_interrupted_pipecat_turn_stops_and_the_next_is_whole(outcomes):
    outcome = outcomes["pipecat-interrupted"]
    said = " ".join(text for text, _ in outcome["words"])
    assert said.endswith(services.AFTER) and services.LONG.startswith(said.removesuffix(services.AFTER))
    assert outcome["seconds"] < 12 and not outcome["errors"]  # all of it takes 20 s


def test_livekit_cuts_its_history_where_the_agent_was_interrupted(outcomes):
    (cut, interrupted), after = outcomes["livekit-session"]
    assert interrupted and cut.startswith("First we") and services.LONG.startswith(cut) and len(cut) < 100
    assert after == [services.AFTER, False]


def test_a_refusal_reaches_the_frameworks_through_our_services(outcomes):
    assert "Unknown voice 'nobody'" in outcomes["pipecat-refused"]["errors"][0]
    assert "Unknown voice 'nobody'" in outcomes["pipecat-option"]["errors"][0]
    assert "APIError: Unknown voice 'nobody'" in outcomes["livekit-refused"]["raised"]
