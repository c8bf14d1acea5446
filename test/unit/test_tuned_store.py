"""The store of tuned schedules, and what later compiles make of it."""

import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
from support.tiny_runs import write_tiny

import vyrec
from vyrec.driver import tuned
from vyrec.driver.compiler import emit
from vyrec.driver.loading.artifacts import DEFAULTS, is_cached
from vyrec.driver.sources.opening import open_source
from vyrec.tools.tune.recompiler import Recompiler

MARK = "prefetch = 1536"


@pytest.fixture(scope="module")
def head(tiny):
    tunables = Recompiler(*open_source(tiny, DEFAULTS, download=False)).tunables
    return next(each for each in tunables if each.first.sym_name.data.startswith("head"))


@pytest.fixture
def store(own_cache, head):
    """Gives the file."""

    def write(device=None, key=head.key, **settings):
        winner = tuned.Winner(kernel="head", target=head.target, settings=settings or {"prefetch": 1536})
        tuned.update(device or tuned.cpu_name(), {key: winner})
        return tuned.files()[0]

    tuned.remark.cache_clear()
    return write


def exec_text(folder):
    return emit(*open_source(folder, DEFAULTS, download=False), "exec")


def test_a_winner_is_written_in_the_ir_of_every_model_with_that_kernel(store, tiny, tmp_path):
    store()
    assert exec_text(tiny).count(MARK) == 1
    assert exec_text(write_tiny(tmp_path / "equal", intermediate_size=20)).count(MARK) == 1
    assert MARK not in exec_text(write_tiny(tmp_path / "other", vocab_size=102))


def test_the_compile_cache_follows_the_store(store, tiny):
    source, options = open_source(tiny, DEFAULTS, download=False)
    store()
    assert not is_cached(source, options)
    assert is_cached(source, replace(options, tuned=False))
    tuned.clear()
    assert is_cached(source, options)


def test_one_compile_can_leave_it_out(store, tiny, cli, tmp_path):
    store()
    (config := tmp_path / "config.toml").write_text(f"[model]\nsource = '{tiny}'\n[compile]\ntuned = false\n")
    assert MARK not in cli("compile", tiny, "--emit", "exec", "--no-tuned").stdout
    assert MARK not in cli("compile", config, "--emit", "exec").stdout
    assert MARK in cli("compile", config, "--emit", "exec", "--tuned").stdout
    with pytest.raises(vyrec.ConfigError, match="tuned is 'no'. Use true or false."):
        vyrec.load(tiny, tuned="no")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text[:-20], "is damaged"),
        (lambda text: "[" * 10_000, "is damaged"),
        (lambda text: text.replace("1536", '"1536"'), "is damaged"),
        (lambda text: text.replace("1536", "true"), "is damaged"),
        (lambda text: json.dumps(json.loads(text) | {"compiler": "older"}), "another version"),
        (lambda text: json.dumps(json.loads(text) | {"device": "Z80"}), "another device, 'Z80'"),
        (lambda text: text.replace("1536", "15360"), "'head' is not legal"),
        (lambda text: text.replace("prefetch", "ways"), "'head' is not legal"),
    ],
)
def test_a_store_that_does_not_fit_is_ignored_with_a_note(store, tiny, capsys, change, message):
    (path := store()).write_text(change(path.read_text()))
    assert MARK not in exec_text(tiny)
    assert capsys.readouterr().err.count(message) == 1
    store()
    assert tuned.tuned_for(DEFAULTS)


def test_writers_keep_each_others_winners(store):
    with ThreadPoolExecutor(8) as threads:
        list(threads.map(lambda number: store(key=str(number)), range(16)))
    assert len(tuned.tuned_for(DEFAULTS).winners) == 16
    assert list(tuned.folder().iterdir()) == tuned.files()


def test_it_can_be_listed_and_cleared(store, cli):
    store()
    store("Z80", unroll=4)
    listed = cli("tune", "--list").stdout
    assert all(text in listed for text in (tuned.cpu_name(), "Z80", f"head: {MARK}", "head: unroll = 4"))
    assert "Removed" in cli("tune", "--clear").stdout
    assert "holds no schedules" in cli("tune", "--list").stdout
