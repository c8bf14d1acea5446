"""Artifacts, cache entries and other outputs survive a kill, a full disk and other writers."""

import fcntl
import os
import resource
import signal
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from pathlib import Path

import pytest

import vyrec
from vyrec.cli import opt
from vyrec.driver import cache
from vyrec.runtime import artifact, publishing
from vyrec.runtime.artifact import Artifact, read_artifact, write_artifact

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
OLD = read_artifact(Path(__file__).parents[1] / "releases/2/avx2")
NEW = Artifact(OLD.manifest, OLD.code + b"new")
STARTS = {"absent": lambda _: None, "empty": Path.mkdir, "older": lambda folder: write_artifact(OLD, folder)}


def status_of_child(work):
    if not (child := os.fork()):
        try:
            work()
            os._exit(0)
        finally:
            os._exit(1)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def write_until_killed(folder, moment):
    changes = count()

    def deadly(change):
        return lambda *given, **named: (
            os.kill(os.getpid(), signal.SIGKILL) if next(changes) == moment else change(*given, **named)
        )

    for name in ("fsync", "rename", "replace", "unlink"):
        setattr(os, name, deadly(getattr(os, name)))
    write_artifact(NEW, folder)


@pytest.mark.parametrize("start", STARTS)
def test_a_kill_leaves_the_old_or_the_new_and_hinders_no_later_write(tmp_path, start):
    for moment in count():
        (place := tmp_path / str(moment)).mkdir()
        STARTS[start](folder := place / "model")
        status = status_of_child(lambda folder=folder, moment=moment: write_until_killed(folder, moment))
        assert cache.fetch(folder) in (NEW, OLD if start == "older" else None)
        assert start != "absent" or folder.exists() == (cache.fetch(folder) == NEW)
        write_artifact(NEW, folder)
        assert read_artifact(folder) == NEW and len(list(place.rglob("*"))) == 3
        if status != -signal.SIGKILL:
            break
    assert status == 0 and moment >= 3


def test_a_disk_that_fills_midway_leaves_the_old(tmp_path):
    def write_with_little_room():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
        cache.store(NEW, tmp_path / "model")
        cache.store(NEW, tmp_path / "other")
        with pytest.raises(vyrec.ArtifactError, match="model cannot be written: File too large"):
            write_artifact(NEW, tmp_path / "model")

    write_artifact(OLD, tmp_path / "model")
    assert status_of_child(write_with_little_room) == 0
    assert read_artifact(tmp_path / "model") == OLD and len(list(tmp_path.rglob("*"))) == 3


def test_writers_and_readers_at_once_always_find_a_whole_artifact(tmp_path):
    versions = [Artifact(OLD.manifest, bytes([number])) for number in range(24)]

    def write_and_read(version):
        write_artifact(version, tmp_path / "model")
        assert read_artifact(tmp_path / "model") in versions

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(write_and_read, versions))
    assert len(list(tmp_path.rglob("*"))) == 3


def test_no_writer_gets_in_while_another_renames_or_a_reader_reads(tmp_path, monkeypatch):
    def watched(function):
        def call(*arguments):
            with publishing.locked(tmp_path, fcntl.LOCK_EX | fcntl.LOCK_NB) as got_in:
                entries.append(got_in)
            return function(*arguments)

        return call

    entries = []
    monkeypatch.setattr(os, "replace", watched(os.replace))
    monkeypatch.setattr(artifact, "read_files", watched(artifact.read_files))
    write_artifact(NEW, tmp_path)
    assert read_artifact(tmp_path) == NEW and entries == [False] * 3


def test_a_file_system_without_locks_still_serves(tmp_path, monkeypatch):
    def unsupported(*_):
        raise OSError(38, "Function not implemented")

    monkeypatch.setattr(fcntl, "flock", unsupported)
    with publishing.staging(tmp_path) as anothers:
        write_artifact(NEW, tmp_path)
        assert read_artifact(tmp_path) == NEW and anothers.is_dir()


def test_a_folder_that_gets_other_files_meanwhile_is_left_alone(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _: (tmp_path / "manifest.json").write_text("mine"))
    with pytest.raises(vyrec.ArtifactError, match="not a vyrec artifact"):
        write_artifact(NEW, tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_a_text_file_is_replaced_whole_or_not_at_all(tmp_path, monkeypatch):
    def write_with_little_room():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
        with pytest.raises(vyrec.ConfigError, match="File too large"):
            opt.write("x" * 100_000, "~/link")

    monkeypatch.setenv("HOME", str(tmp_path))
    (file := tmp_path / "out.mlir").touch(0o600)
    (tmp_path / "link").symlink_to(file)
    opt.write("old", "~/link")
    assert status_of_child(write_with_little_room) == 0
    assert (file.read_text(), file.stat().st_mode & 0o777, len(os.listdir(tmp_path))) == ("old", 0o600, 2)


def test_an_output_may_start_with_a_tilde(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    write_artifact(NEW, tmp_path / "model")
    cli("compile", "~/model", "--output=~/a copy")
    assert read_artifact(tmp_path / "a copy") == NEW and os.listdir() == []


def test_a_descriptor_is_written_to_and_its_file_is_kept(tmp_path):
    with (tmp_path / "log").open("a") as log:
        print("before", file=log, flush=True)
        with publishing.replacing(Path(f"/dev/fd/{log.fileno()}")) as file:
            file.write("text\n")
        print("after", file=log)
    assert (tmp_path / "log").read_text() == "before\ntext\nafter\n"
