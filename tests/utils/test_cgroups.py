import psutil
import pytest

from xinference_tts_plugin.utils.cgroups import available_memory


@pytest.mark.parametrize(
    ("files", "free"),
    [
        ({"memory.max": "1000", "memory.stat": "anon 300\nfile 600"}, 700),
        ({"job/memory.max": "max", "job/memory.stat": "anon 1", "memory.max": "90", "memory.stat": "anon 40"}, 50),
        ({"memory/job/memory.limit_in_bytes": "500", "memory/job/memory.stat": "cache 9\ntotal_rss 100"}, 400),
    ],
    ids=["cached files are free", "a parent's limit", "version 1"],
)
def test_a_containers_limit_bounds_the_free_memory(tmp_path, files, free):
    (membership := tmp_path / "membership").write_text("0::/job\n")
    assert free < available_memory(tmp_path, membership) <= psutil.virtual_memory().total
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert available_memory(tmp_path, membership) == free
