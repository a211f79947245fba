import errno
import os
import resource
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

import grenade as g
from grenade._saving.atomic import replacing


def network(seed):
    return g.Network(64, g.FullyConnected(64, 64), seed=seed)


def test_a_write_that_fails_leaves_the_previous_file_whole(path):
    g.save(network(0), path)
    before, limits = path.read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(before) // 2, limits[1]))
    try:
        with pytest.raises(OSError, match=path.name) as failure:
            g.save(network(1), path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert failure.value.errno == errno.EFBIG
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


def test_ctrl_c_leaves_nothing_behind(path):
    with pytest.raises(KeyboardInterrupt), replacing(path):
        raise KeyboardInterrupt
    assert not list(path.parent.iterdir())


def test_writers_take_turns_and_readers_see_whole_files(path):
    networks = [network(seed) for seed in range(4)]

    def save_and_load(own):
        g.save(own, path)
        return g.load(path).parameters

    with ThreadPoolExecutor(4) as pool:
        for found in pool.map(save_and_load, networks * 10):
            assert found in [each.parameters for each in networks]


def test_links_and_permissions_are_kept(path):
    link = path.with_name("latest")
    link.symlink_to(path)
    path.touch(0o640)
    g.save(network(0), link)
    assert link.is_symlink()
    assert path.stat().st_mode & 0o777 == 0o640
    assert g.load(path).parameters == network(0).parameters


def test_a_write_protected_file_is_left_alone(path, monkeypatch):
    path.touch(0o444)
    monkeypatch.setattr(os, "access", lambda *_: False)  # or else root could write to it
    with pytest.raises(PermissionError, match="write-protected"):
        g.save(network(0), path)
    assert not path.read_bytes()


def test_only_regular_files_are_read_or_replaced(path):
    with pytest.raises(FileNotFoundError, match=r"absent/model'"):
        g.save(network(0), path.parent / "absent" / "model")
    with pytest.raises(FileNotFoundError):
        g.load(path)
    with pytest.raises(IsADirectoryError):
        g.save(network(0), path.parent)
    os.mkfifo(path)
    with pytest.raises(OSError, match="not a regular file"):
        g.save(network(0), path)
    with pytest.raises(ValueError, match="not a regular file"):
        g.load(path)
