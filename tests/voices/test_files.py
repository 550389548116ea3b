import errno
import os
import pickle
import stat

import pytest

from xinference_tts_plugin.utils.files import DiskFull, partial_of, replacing, write_file


@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EDQUOT, errno.EFBIG])
def test_a_full_disk_is_named_and_leaves_the_old_file_alone(tmp_path, code):
    (path := tmp_path / "a.wav").write_bytes(b"old")
    with pytest.raises(DiskFull, match=rf"^No space to write {path}: .* Make room") as caught, replacing(path) as file:
        file.write(b"new")
        raise OSError(code, os.strerror(code))
    assert [*tmp_path.iterdir()] == [path] and path.read_bytes() == b"old"
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


def test_other_errors_name_the_users_file(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"absent/a\.wav"):
        write_file(tmp_path / "absent" / "a.wav", b"new")


@pytest.mark.parametrize("name", ["a.wav", "夜" * 83 + ".wav"])
def test_a_leftover_is_removed_and_never_followed(tmp_path, name):
    path, other = tmp_path / name, tmp_path / "other"
    other.write_bytes(b"other")
    partial_of(path).symlink_to(other)
    write_file(path, b"new")
    assert {file.name: file.read_bytes() for file in tmp_path.iterdir()} == {name: b"new", "other": b"other"}


def test_links_permissions_and_pipes_stay_what_they_are(tmp_path):
    private, link, pipe = (tmp_path / name for name in ("private", "link", "pipe"))
    private.touch(0o600)
    link.symlink_to(private)
    write_file(link, b"new")
    assert link.is_symlink() and private.read_bytes() == b"new" and stat.S_IMODE(private.stat().st_mode) == 0o600
    os.mkfifo(pipe)
    with os.fdopen(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        write_file(pipe, b"new")
        assert pipe.is_fifo() and reader.read() == b"new"
