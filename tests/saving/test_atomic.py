import errno
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import grenade as g
from grenade._saving.atomic import replacing
from tests.engine import HOME, is_windows, not_on_windows


def network(seed):
    return g.Network(64, g.FullyConnected(64, 64), seed=seed)


@not_on_windows("limit on the size of files")
def test_a_write_that_fails_leaves_the_previous_file_whole(path):
    import resource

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


def test_a_file_that_is_open_for_a_while_is_replaced(path):
    g.save(network(0), path)
    with path.open("rb") as reader:
        threading.Timer(0.3, reader.close).start()
        g.save(network(1), path)
    assert g.load(path) == network(1)


@pytest.mark.skipif(not is_windows, reason="elsewhere an open file can be replaced")
def test_a_file_that_stays_open_is_left_whole(path):
    g.save(network(0), path)
    with path.open("rb"), pytest.raises(PermissionError, match=f"another program.*{path.name}"):
        g.save(network(1), path)
    assert g.load(path) == network(0)
    assert list(path.parent.iterdir()) == [path]


@not_on_windows("permission bits, nor links for ordinary users")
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
    with pytest.raises(FileNotFoundError, match=r"absent.+model'"):
        g.save(network(0), path.parent / "absent" / "model")
    with pytest.raises(FileNotFoundError):
        g.load(path)
    with pytest.raises(IsADirectoryError):
        g.save(network(0), path.parent)


@not_on_windows("pipes among its files")
def test_a_pipe_is_neither_read_nor_replaced(path):
    os.mkfifo(path)
    with pytest.raises(OSError, match="not a regular file"):
        g.save(network(0), path)
    with pytest.raises(ValueError, match="not a regular file"):
        g.load(path)


@not_on_windows("fcntl")
@pytest.mark.parametrize("is_supported", [True, False])
def test_the_drive_s_cache_is_flushed_where_fsync_does_not(path, monkeypatch, is_supported):
    calls = []

    def control(descriptor, command):
        calls.append(command)
        if not is_supported:
            raise OSError(errno.ENOTSUP, "not on this file system")

    monkeypatch.setattr("fcntl.F_FULLFSYNC", 51, raising=False)
    monkeypatch.setattr("fcntl.fcntl", control)
    monkeypatch.setattr(os, "fsync", lambda descriptor: calls.append("fsync"))
    g.save(network(0), path)
    assert calls == ([51] if is_supported else [51, "fsync"]) * 2  # the file, then its folder


@pytest.fixture
def home(tmp_path, monkeypatch):
    """A home folder, which is not the current one."""
    (tmp_path / "home").mkdir()
    monkeypatch.setenv(HOME, str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    return tmp_path / "home"


@pytest.mark.parametrize("form", [str, Path])
def test_a_tilde_is_the_home_folder(home, form):
    trainer = g.Trainer(network(0), g.SGD(0), g.Huber())
    trainer.fit([0] * 64, [0] * 64, callbacks=[g.Checkpoint(form("~/runs/a"))])
    trainer.save(form("~/runs/b"))
    g.save(trainer.network, form("~/runs/c"))
    assert sorted(os.listdir(home / "runs")) == ["a", "b", "c"]
    assert os.listdir() == ["home"]
    assert g.load(form("~/runs/c")) == g.Trainer.load(form("~/runs/a")).network == trainer.network
