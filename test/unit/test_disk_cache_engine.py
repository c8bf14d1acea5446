"""Reading and writing prefixes holds up no other request, and holds on to no KV cache that one needs."""

from contextlib import contextmanager
from threading import Event

import pytest
from support.restarts import OTHER, TEXT, after_restart, asking, cold, files_in, scrub, started
from support.serving import PATIENCE, serving
from support.speculation import served

import vyrec
from vyrec.engine.engine import Engine, SchedulerConfig
from vyrec.runtime.disk_cache import restoration
from vyrec.runtime.disk_cache.folder import Folder
from vyrec.runtime.step import step_of

PROMPT = TEXT[:900]


@pytest.fixture
def model(tiny, monkeypatch):
    monkeypatch.setattr(restoration, "STEP_BYTES", 1)  # A file a step.
    with vyrec.load(tiny, speculate="off") as model:
        yield model


@contextmanager
def hanging_disk(monkeypatch):
    is_back, write = Event(), Folder.write
    monkeypatch.setattr(Folder, "write", lambda *given: is_back.wait(PATIENCE) and write(*given))
    try:
        yield
    finally:
        is_back.set()


def pages_in_use(model):
    return model._pages.made - len(model._pages._free)


def test_a_server_reports_what_an_earlier_one_computed(model, tmp_path):
    def ask():
        with serving(model, cache_dir=tmp_path) as server:
            reply = server.complete(PROMPT, max_tokens=3, temperature=0, logprobs=5)
        return reply.choices, reply.usage.prompt_tokens_details.cached_tokens, server.metric("restored_tokens_total")

    choices, *counts = ask()
    scrub(model)
    assert counts == [0, 0] and ask() == (choices, 899, 899)


def test_requests_are_answered_while_the_disk_hangs_and_closing_waits_for_it(model, tmp_path, monkeypatch):
    with started(model, tmp_path) as disk, hanging_disk(monkeypatch):
        served(model, [asking(model, PROMPT), asking(model, OTHER[:300], 20)], disk=disk, prefix_cache_tokens=0)
        assert not files_in(tmp_path)
    assert pages_in_use(model) == 0
    assert [after_restart(model, tmp_path, each).restored_tokens for each in (PROMPT, OTHER[:300])] == [899, 299]


def test_unwritten_prefixes_give_their_pages_to_requests(model, tmp_path, monkeypatch, caplog):
    model.limit_cache(17 * step_of(model.manifest).page_bytes)
    expected = [cold(model, each) for each in (PROMPT, OTHER[:900])]
    with started(model, tmp_path) as disk, hanging_disk(monkeypatch):
        assert served(model, [asking(model, PROMPT), asking(model, OTHER[:900])], disk=disk, parallel=1) == expected
    assert after_restart(model, tmp_path, PROMPT).updates == expected[0] and not caplog.text


def test_prefixes_in_memory_give_way_to_one_from_disk(model, tmp_path):
    model.limit_cache(17 * step_of(model.manifest).page_bytes)
    after_restart(model, tmp_path, PROMPT)
    with started(model, tmp_path) as disk:
        served(model, [asking(model, OTHER[:900]), second := asking(model, PROMPT)], disk=disk, parallel=1)
    assert second.restored_tokens == 899


def test_a_stream_gets_a_token_in_each_step_of_a_restoration_which_may_be_cancelled(model, tmp_path):
    after_restart(model, tmp_path, PROMPT)
    with started(model, tmp_path) as disk:
        engine = Engine(model, SchedulerConfig(parallel=2), disk=disk)
        for request in (stream := asking(model, OTHER[:9], 9), restoring := asking(model, PROMPT)):
            engine.submit([request])
            for _ in range(3):
                engine.admit()
                engine.step()
        assert len(stream.completion.tokens) == 6 and restoring.restoration
        engine.cancel(restoring)
        engine.admit()
        assert pages_in_use(model) == 1


def test_requests_with_one_prefix_read_it_once(model, tmp_path):
    after_restart(model, tmp_path, PROMPT)
    with started(model, tmp_path) as disk:
        found = served(model, requests := [asking(model, PROMPT) for _ in range(3)], disk=disk)
    assert [(each.cached_tokens, each.restored_tokens) for each in requests] == [(899, 899), (899, 0), (899, 0)]
    assert found == [cold(model, PROMPT)] * 3


def test_only_what_memory_lacks_is_read(model, tmp_path, monkeypatch):
    after_restart(model, tmp_path, PROMPT)
    sizes, read = [], Folder.read
    with started(model, tmp_path) as disk:
        first, second = asking(model, PROMPT[:600] + [1]), asking(model, PROMPT)
        monkeypatch.setattr(Folder, "read", lambda *given: sizes.append(given[2]) or read(*given))
        found = served(model, [first, second], disk=disk, parallel=1)
    assert found[1] == cold(model, PROMPT) and (second.cached_tokens, second.restored_tokens) == (899, 299)
    assert len(sizes) == 3 + 2
