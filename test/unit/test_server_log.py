"""The line that each request gets."""

import json
import logging
import os
import re

import pytest
from support.apis import MESSAGES, RESPONSES
from support.serving import CHAT, TEXT, ScriptedModel, asking, byte_tokenizer, serving, wait_until

from vyrec.errors import DeviceError
from vyrec.server import log

SECRET = "hunter"
ASKING = {
    CHAT: asking(SECRET),
    MESSAGES: asking(SECRET) | {"max_tokens": 9},
    RESPONSES: {"input": SECRET},
    TEXT: {"prompt": f"[user]{SECRET}."},
}


@pytest.fixture
def served(request, logged):
    """A server of its own, since a line comes after its reply."""
    with serving(ScriptedModel(), **getattr(request, "param", {})) as served:
        served.model.says("Fine.")
        served.lines = logged.lines
        yield served


def test_an_answer_has_its_tokens_and_speeds_and_no_text(served):
    served.fetch(CHAT, ASKING[CHAT])
    for count, (path, body) in enumerate([*ASKING.items()] * 2, 2):
        served.lines(count - 1)
        served.fetch("/health")
        served.fetch(path, body | {"stream": count > 5})
        assert re.fullmatch(
            rf"127.0.0.1 POST {path} 200 time=[\d.]+s prompt_tokens=13 cached_tokens=12 completion_tokens=5 "
            r"first_token=[\d.]+s prefill=[\d.]+tok/s decode=[\d.]+tok/s finish=stop",
            served.lines(count)[count - 1],
        )


def test_a_refusal_has_its_cause_and_no_text(served):
    served.model.says("", byte_tokenizer("{{ raise_exception(messages[0].content) }}"))
    refusals = [
        (CHAT, asking(SECRET), "tokenizer.json: the chat template refuses these messages ..."),
        (CHAT, asking([{"text": SECRET}]), "messages[0] has the content ..."),
        (CHAT, {"messages": [SECRET]}, "Input should be an object."),
        (CHAT, asking() | {"tools": [{"description": SECRET}]}, "tools[0] is ..."),
        (TEXT, {"prompt": {"a": SECRET}}, "prompt is ..."),
        (TEXT, {"prompt": SECRET * 999}, "The prompt has 5,994 tokens"),
        (MESSAGES, ASKING[MESSAGES] | {"system": {"a": SECRET}}, "Input should be"),
        (RESPONSES, {"input": [{"type": {"a": SECRET}}]}, "input[0] has the type None"),
    ]
    for count, (path, body, cause) in enumerate(refusals, 1):
        served.fetch(path, body)
        line = served.lines(count)[-1]
        assert f"{path} 400 " in line and f'cause="{cause}' in line and SECRET not in line


def test_a_stream_that_fails_and_a_client_that_leaves(served):
    with served.model.paused():
        leaving = served.send(CHAT, asking())
        wait_until(lambda: served.model.steps)
        leaving.close()
        assert re.search(" 499 .* finish=cancelled$", served.lines()[0])
    served.model.step_error = DeviceError("The GPU has gone.")
    served.fetch(CHAT, asking() | {"stream": True})
    assert re.search(' 200 .* finish=error cause="The GPU has gone."$', served.lines(2)[1])


def test_a_client_that_leaves_in_the_middle_of_its_body_was_not_late(served):
    served.send(CHAT, b"{", headers={"Content-Length": "100"}).close()
    assert re.search(' 499 .* cause="The client left before', served.lines()[0])
    assert served.metric("responses_total", route=CHAT, status="408") == 0


@pytest.mark.parametrize("served", [{"log_prompts": True}], indirect=True)
def test_prompts_are_logged_on_request_and_stay_on_their_line(served):
    served.fetch(TEXT, {"prompt": (prompt := 'a\n"b"\x1b[2J\x9b\u2028é'), "n": 2})
    served.lines()
    served.fetch("/a%0Ab%20200")
    answered, refused = served.lines(2)
    assert answered.endswith(r' prompt="a\n\"b\"\u001b[2J\u009b\u2028é"')
    assert json.loads(answered.partition(" prompt=")[2]) == prompt
    assert " GET /a%0Ab%20200 404 " in refused and refused.isprintable()


def test_a_quiet_server_logs_no_requests(logged):
    with serving(ScriptedModel(), quiet=True) as served:
        served.chat()
    assert logged.lines(0) == []


def test_a_log_that_nobody_reads_holds_nobody_up(monkeypatch):
    monkeypatch.setattr(log, "LAST_LINES_SECONDS", 0)
    unread, written = os.pipe()
    handler = log.BackgroundHandler(written)
    for _ in range(3 * log.MOST_UNWRITTEN):
        handler.handle(logging.makeLogRecord({"msg": "a" * 999}))
    handler.finish()
    assert os.read(unread, 1000) == b"a" * 999 + b"\n"
    os.close(unread)
