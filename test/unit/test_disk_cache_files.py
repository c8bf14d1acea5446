"""The folder of the disk cache: its rights, its size, and what damage, a kill or a full disk costs."""

import errno
import os
import resource
import shutil
import stat
import subprocess
import sys
from collections import namedtuple
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.restarts import OTHER, TEXT, after_restart, cold, files_in, size_of

import vyrec
from vyrec.driver.loading.disk_cache import check_cache_dir
from vyrec.runtime.disk_cache import parts
from vyrec.runtime.disk_cache.eviction import room_for
from vyrec.runtime.disk_cache.folder import Folder
from vyrec.runtime.disk_cache.layout import PRIVATE_FOLDER, UNFINISHED, Address
from vyrec.runtime.disk_cache.parts import BLOCK
from vyrec.runtime.publishing import locked

PROMPT = TEXT[: 3 * BLOCK + 40]


@pytest.fixture(scope="module")
def model(tiny):
    with vyrec.load(tiny) as model:
        yield model


@pytest.fixture(scope="module")
def expected(model):
    return cold(model, PROMPT)


def in_order(folder):
    """The blocks of one prompt."""
    return sorted(files_in(folder), key=lambda path: -path.stat().st_mtime_ns)


def test_only_the_owner_can_read(model, tmp_path):
    usual = os.umask(0)
    try:
        after_restart(model, folder := tmp_path / "new", PROMPT)
    finally:
        os.umask(usual)
    modes = {(path.is_dir(), stat.S_IMODE(path.stat().st_mode)) for path in (folder, *folder.rglob("*"))}
    assert modes == {(True, 0o700), (False, 0o600)}


def test_a_folder_that_cannot_be_private_is_refused(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    (tmp_path / PRIVATE_FOLDER).symlink_to(tmp_path)
    for folder, cause in (("file", "not a folder"), ("file/below", "Not a directory"), (".", "this user's own")):
        with pytest.raises(vyrec.ConfigError, match=cause):
            check_cache_dir(tmp_path / folder)
    monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    with pytest.raises(vyrec.ConfigError, match="this user's own"):
        check_cache_dir(tmp_path / "theirs")


def test_ranks_are_refused(tmp_path, monkeypatch):
    monkeypatch.setenv("OMPI_COMM_WORLD_SIZE", "2")
    with pytest.raises(vyrec.ConfigError, match="split among ranks"):
        check_cache_dir(tmp_path)


def flip(path, place):
    content = bytearray(path.read_bytes())
    content[place] ^= 1
    path.write_bytes(content)


def swap_content(path, other):
    header, content = path.read_bytes().partition(b"\n")[0], other.read_bytes().partition(b"\n")[2]
    path.write_bytes(header + b"\n" + content)


DAMAGES = {
    "header": lambda path, other: flip(path, 30),
    "content": lambda path, other: flip(path, -1000),
    "cut": lambda path, other: os.truncate(path, path.stat().st_size - 1),
    "empty": lambda path, other: os.truncate(path, 0),
    "gone": lambda path, other: path.unlink(),
    "another file": lambda path, other: path.write_bytes(other.read_bytes()),
    "another's content": swap_content,
    "pipe": lambda path, other: path.unlink() or os.mkfifo(path),
    "link": lambda path, other: path.unlink() or path.symlink_to(other),
}


@pytest.mark.parametrize("damage", DAMAGES)
def test_a_bad_file_costs_the_prefix_from_its_block_on_and_only_once(model, expected, tmp_path, damage):
    after_restart(model, tmp_path, PROMPT)
    first, *later = in_order(tmp_path)
    for path in later:
        DAMAGES[damage](path, first)
    for restored in (BLOCK, len(PROMPT) - 1):
        found = after_restart(model, tmp_path, PROMPT)
        assert (found.restored_tokens, found.updates) == (restored, expected)


def test_the_least_recently_used_give_way_from_their_ends(model, tmp_path):
    prompts = [[token, *TEXT[: 2 * BLOCK - 4]] for token in (1, 2, 3)]
    after_restart(model, tmp_path, prompts[0])
    limit = int(2.95 * sum(room_for(path.stat().st_size) for path in files_in(tmp_path)))
    for number in (1, 0, 2):
        after_restart(model, tmp_path, prompts[number], tokens=1, size=limit)
        assert size_of(tmp_path) <= limit
    kept = [after_restart(model, tmp_path, prompt).restored_tokens for prompt in prompts]
    assert kept == [2 * BLOCK - 4, BLOCK, 2 * BLOCK - 4]


def test_a_prompt_beyond_the_limit_keeps_its_start_and_a_lower_limit_holds_at_once(model, expected, tmp_path, caplog):
    after_restart(model, tmp_path, PROMPT)
    limit = int(2.5 * room_for(in_order(tmp_path)[0].stat().st_size))
    after_restart(model, tmp_path, [1], size=limit)
    assert size_of(tmp_path) <= limit
    for _ in range(2):
        found = after_restart(model, tmp_path, PROMPT, size=limit)
        assert (found.restored_tokens, found.updates) == (2 * BLOCK, expected)
    assert caplog.text.count("does not fit within --cache-size") == 2  # Once at each start.


def test_the_users_own_files_stay(model, tmp_path):
    tmp_path.chmod(0o755)
    after_restart(model, tmp_path, PROMPT)
    entry = files_in(tmp_path)[0]
    own = [tmp_path / entry.name, tmp_path / "usage", tmp_path / PRIVATE_FOLDER / "notes", entry.with_name("mine.kv")]
    for path in own:
        path.write_text("mine")
    after_restart(model, tmp_path, OTHER[:300], size=5000)
    assert [path.read_text() for path in own] == ["mine"] * 4 and not entry.exists()
    assert stat.S_IMODE(tmp_path.stat().st_mode) == 0o755


KILLED_WRITER = """
import os, pathlib, sys, numpy
from vyrec.runtime.disk_cache.folder import Folder
from vyrec.runtime.disk_cache.layout import Address
os.replace = lambda *_: os.kill(os.getpid(), 9)
Folder(pathlib.Path(sys.argv[1]), 1 << 30).write(Address("0" * 32, "", b"[]"), numpy.zeros(9, "u1"), 1)
"""


def test_a_kill_in_mid_write_loses_nothing_else_and_leaves_nothing(model, tmp_path):
    after_restart(model, tmp_path, PROMPT)
    assert subprocess.run([sys.executable, "-c", KILLED_WRITER, tmp_path]).returncode == -9
    assert list(tmp_path.rglob(f"{UNFINISHED}*"))
    assert after_restart(model, tmp_path, PROMPT).restored_tokens == len(PROMPT) - 1
    assert not list(tmp_path.rglob(f"{UNFINISHED}*"))


def refuse(*_):
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def test_a_disk_that_refuses_writes_harms_no_request(model, expected, tmp_path, monkeypatch, caplog):
    after_restart(model, tmp_path, PROMPT[:BLOCK])
    monkeypatch.setattr(os, "replace", refuse)
    found = after_restart(model, tmp_path, PROMPT)
    assert (found.restored_tokens, found.updates) == (BLOCK, expected)
    assert caplog.text.count("No space left on device") == 1 and not list(tmp_path.rglob(f"{UNFINISHED}*"))


def test_a_disk_with_no_room_for_the_folder_harms_no_request(model, expected, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(os, "mkdir", refuse)
    assert after_restart(model, tmp_path / "new", PROMPT).updates == expected and "No space left" in caplog.text


def test_on_a_full_disk_new_prefixes_replace_old_ones(model, tmp_path, monkeypatch):
    after_restart(model, tmp_path, PROMPT)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: namedtuple("Usage", "free")(disk - size_of(tmp_path)))
    disk = size_of(tmp_path)
    after_restart(model, tmp_path, OTHER[:300])
    assert size_of(tmp_path) <= disk and after_restart(model, tmp_path, OTHER[:300]).restored_tokens == 299


def test_writers_that_share_a_folder_keep_one_limit_and_readers_see_whole_files(tmp_path):
    def work(writer):
        folder, found = Folder(tmp_path, 200_000), 0
        for number in range(60):
            own, other = (Address(f"{number % 7:032x}", "", b"%d" % (4 * number + n)) for n in (writer, writer ^ 1))
            folder.write(own, np.full(9000, number, np.uint8), number)
            found += (content := folder.read(other, 9000)) is not None
            assert content is None or set(content) == {number}
            with locked(folder.path):
                assert size_of(tmp_path) <= 200_000
        return found

    with ThreadPoolExecutor(4) as pool:
        assert sum(pool.map(work, range(4))) > 0


def test_a_search_opens_few_of_the_chats_that_follow_one_system_prompt(model, tmp_path, monkeypatch):
    monkeypatch.setattr(parts, "MOST_OPENED", 2)
    chats = [TEXT[:100] + [token] * 60 for token in range(8)]
    for chat in chats:
        after_restart(model, tmp_path, chat)
    opened, address_of = set(), Folder.address_of
    monkeypatch.setattr(Folder, "address_of", lambda *given: opened.add(given[2]) or address_of(*given))
    assert after_restart(model, tmp_path, chats[5][:150] + [9] * 30).restored_tokens == 150
    assert len(opened) <= 3


def test_a_process_that_is_short_of_descriptors_drops_no_file(tmp_path):
    folder, address = Folder(tmp_path, 1 << 20), Address("0" * 32, "", b"[]")
    folder.write(address, np.arange(9, dtype=np.uint8), 1)
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (0, limits[1]))
    try:
        assert folder.read(address, 9) is None
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert folder.read(address, 9).tolist() == list(range(9))
