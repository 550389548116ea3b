import json
import subprocess
import sys
import threading
from types import SimpleNamespace

import numpy as np
import pytest
from typer.testing import CliRunner

from xinference_tts_plugin import InvalidRequest, Overloaded, SynthesisFailed
from xinference_tts_plugin.cli import app
from xinference_tts_plugin.diagnostics.load_generator import LoadGenerator, RequestResult, arrivals, unique_prefix
from xinference_tts_plugin.diagnostics.summary import summarise

WITHOUT_THE_SERVER = """
import runpy, sys
sys.modules.update(dict.fromkeys("xinference xoscar fastapi gradio modelscope websockets aioprometheus".split()))
runpy.run_module("xinference_tts_plugin.cli", run_name="__main__")
"""


def bench(*arguments):
    return CliRunner().invoke(app, ["bench", *map(str, arguments)], catch_exceptions=False)


def test_in_process_needs_none_of_the_servers_packages(checkpoint, tmp_path):
    output = tmp_path / "out.json"
    line = ["bench", checkpoint("qwen3-customvoice"), "--device", "cpu", "--quantization", "exact", "-o", output]
    line += ["--streams", "1,3", "--rounds", "2", "--rate", "20", "--seconds", "0.2", "--frames", "4"]
    done = subprocess.run([sys.executable, "-c", WITHOUT_THE_SERVER, *line], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    report = json.loads(output.read_text())
    assert [level["requests"] for level in report["levels"]] == [2, 6, len(arrivals(20, 0.2, seed=0))]
    assert report["model"]["quantization"] == "exact" and report["hardware"]["cpu"]
    for level in report["levels"]:
        assert level["throughput"] * level["seconds"] == pytest.approx(level["requests"] * 4 * 0.08, rel=0.2)
        assert level["stages"]["codec"] > 0 and level["peak_memory"]["process"] > 100 * 2**20
        assert all(stage in done.stdout for stage in level["stages"])
    assert output.with_suffix(".png").read_bytes().startswith(b"\x89PNG")


def test_on_a_server(server, served_presets, tmp_path):
    output = tmp_path / "out.json"
    done = bench("presets", "--endpoint", server.endpoint, "--streams", 2, "--rounds", 1, "--frames", 4, "-o", output)
    (level,) = json.loads(output.read_text())["levels"]
    assert level["throughput"] * level["seconds"] == pytest.approx(2 * 4 * 0.08, rel=0.2)
    assert level["stages"]["codec"] > 0 and level["peak_memory"] == {} and "not known" in done.stdout


def test_arrivals_do_not_wait_and_every_outcome_is_counted():
    count = len(arrivals(100, 0.1, seed=0))
    everyone, texts = threading.Barrier(count, timeout=60), []

    def stream(text, options, on_chunk):
        texts.append(text)
        everyone.wait()
        if (seed := options["seed"]) < 3:
            raise SynthesisFailed("broken") if seed else Overloaded("full")
        on_chunk(2.0)
        return {"new stage": 0.5}

    level = summarise(*LoadGenerator(SimpleNamespace(stream=stream), "Hello.", {}, seed=0).rate(100, 0.1), {}, rate=100)
    assert (level.requests, level.refused, level.errors) == (count, 1, ["broken"] * 2)
    assert level.throughput * level.seconds == pytest.approx(2 * (count - 3)) and level.stages == {"new stage": 0.5}
    assert len({text.split()[0] for text in texts}) == count > 3
    assert len(set(map(unique_prefix, range(3000)))) == 3000


def test_arrivals_are_poisson():
    gaps = np.diff(arrivals(20, 500, seed=1))
    assert (gaps.mean(), gaps.std()) == pytest.approx((0.05, 0.05), rel=0.05)


def test_figures_follow_playback():
    results = [RequestResult(total=6.0) for _ in range(21)]
    for wait, result in enumerate(results):
        for at in 0, 0.9, 1.9, 3.5 if wait < 2 else 2.5:
            result.add_chunk(1.0, wait + at)
    level = summarise(results, 42.0, {}, streams=1)
    assert (level.first_audio_median, level.first_audio_p95, level.underruns) == (10, 19, 2)
    assert (level.real_time_factor, level.throughput) == (1.5, 2.0)


@pytest.mark.parametrize(
    "line, cause",
    [
        ("--streams 1,x", "--streams"),
        ("--rate 0", "--rate"),
        ("--seconds nan", "--seconds"),
        ("-o plot.png", "json"),
        ("--endpoint nowhere --max-batch 2", "server chooses"),
    ],
)
def test_bad_options_are_refused_before_loading(line, cause):
    with pytest.raises(InvalidRequest, match=cause):
        bench("no-such-model", *line.split())
