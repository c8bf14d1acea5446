"""No client can keep the server from stopping or make it grow, and a server that cannot answer says so."""

import json
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from threading import Thread

import pytest
from support.serving import CHAT, PATIENCE, TEXT, ScriptedModel, asking, error_of, serving, wait_until

from vyrec import ConfigError, DeviceError
from vyrec.server import allowances, connections, exchange, intake
from vyrec.server.engine_thread import EngineThread
from vyrec.server.listening import listen, server_for
from vyrec.server.settings import Settings

LONG_REPLY = {"prompt": "a" * 4000, "echo": True, "n": 100, "max_tokens": 0}


def saying(script):
    model = ScriptedModel()
    model.says(script)
    return model


def post(body, length=None):
    content = json.dumps(body).encode()
    return (
        b"POST /v1/completions HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n" % (length or len(content))
        + content
    )


@contextmanager
def sending(port, request):
    with socket.socket() as client:
        client.settimeout(PATIENCE)
        client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        client.connect(("127.0.0.1", port))
        client.sendall(request)
        yield client


@contextmanager
def running(model):
    """The server, its thread and its port."""
    with listen("127.0.0.1", 0) as listener, EngineThread(model, Settings()) as engine:
        server, port = server_for(model, engine, Settings()), listener.getsockname()[1]
        (thread := Thread(target=server.run, args=([listener],), daemon=True)).start()
        try:
            yield server, thread, port
        finally:
            server.should_exit = True
            thread.join(PATIENCE)


@pytest.fixture
def impatient(monkeypatch):
    for name, seconds in {"PATIENCE_SECONDS": 0.2, "IDLE_SECONDS": 0.2, "TICK_SECONDS": 0.02}.items():
        monkeypatch.setattr(connections, name, seconds)


def test_no_client_keeps_the_server_from_stopping(impatient, monkeypatch):
    monkeypatch.setattr(connections, "IDLE_SECONDS", 2 * PATIENCE)
    replies = [post(LONG_REPLY), post(LONG_REPLY | {"stream": True})]
    with running(saying("Fine.")) as (server, thread, port), ExitStack() as clients:
        for request in (b"", b"POST /v1/comp", post({}, length=100)):
            clients.enter_context(sending(port, request))
        for request in replies:
            assert b" 200 " in clients.enter_context(sending(port, request)).recv(100)
        server.should_exit = True
        thread.join(PATIENCE / 2)
        assert not thread.is_alive()


def test_a_stopping_server_adds_up_the_waits_for_a_slow_reader(impatient):
    with running(saying("")) as (server, thread, port), sending(port, post(LONG_REPLY | {"n": 128})) as client:
        received = len(client.recv(100))
        server.should_exit = True
        with suppress(ConnectionError):
            while piece := client.recv(4096):
                received += len(piece)
                thread.join(0.01)
        assert received < 128 * 4000


@pytest.mark.parametrize("sent", [b"", b"GET /hea", post({}, length=1 << 30), post(LONG_REPLY)], ids=len)
def test_a_running_server_drops_a_client_that_keeps_it_waiting(impatient, sent):
    with running(saying("")) as (server, _, port), sending(port, sent):
        with sending(port, b"GET /health HTTP/1.0\r\n\r\n") as later:  # So the first has been accepted.
            assert b" 200 " in later.recv(100)
        wait_until(lambda: not server.server_state.connections)


def test_a_client_that_waits_for_the_model_is_not_dropped(impatient):
    with serving(saying("Fine.")) as served:
        with served.model.paused():
            waiting = served.send(CHAT, asking())
            for _ in range(2):
                with sending(served.port, b"") as idle, suppress(ConnectionError):
                    assert idle.recv(1) == b""
        assert waiting.getresponse().status == 200


def test_unread_replies_count_against_the_queue(monkeypatch):
    monkeypatch.setattr(allowances, "MOST_CHOICES", 100)
    with serving(saying("Fine."), parallel=1, queue=0) as served:
        with sending(served.port, post(LONG_REPLY)) as client:
            assert b" 200 " in client.recv(100)
            assert "unread" in error_of(served.fetch(CHAT, asking() | {"n": 2}), 429)["message"]
        wait_until(lambda: served.fetch(CHAT, asking() | {"n": 2}).status == 200)
        assert len(json.loads(served.fetch(TEXT, LONG_REPLY | {"n": 90}).text)["choices"]) == 90


def test_logprobs_are_bounded():
    with serving(saying("Fine."), max_logprobs=20) as served:
        for _ in range(2):
            assert len(served.chat(logprobs=True, top_logprobs=3).choices[0].logprobs.content) == 5
        too_many = served.fetch(CHAT, asking() | {"logprobs": True, "top_logprobs": 4})
        assert "--max-logprobs" in error_of(too_many, 400)["message"]
        wait_until(lambda: served.metric("requests_running") == 0)
        steps = served.model.steps
        error_of(served.fetch(TEXT, {"prompt": "a" * 11, "echo": True, "logprobs": 1, "stream": True}), 400)
        assert served.model.steps == steps


def test_few_large_bodies_are_held_and_small_ones_pass_them(monkeypatch):
    monkeypatch.setattr(intake, "LARGE_BODIES_HELD", 1)
    large = asking() | {"user": "a" * 2 * intake.LARGE_BODY}
    with serving(saying("Fine.")) as served, ThreadPoolExecutor() as pool:
        with sending(
            served.port, post(large, length=1 << 20).replace(b"Host", b"Expect: 100-continue\r\nHost")
        ) as held:
            assert b" 100 " in held.recv(100)
            monkeypatch.setattr("vyrec.server.app.PATIENCE_SECONDS", 0.2)
            wait_until(lambda: served.fetch(CHAT, large).status == 429)
            monkeypatch.undo()
            assert served.fetch(CHAT, asking()).status == 200
        assert list(pool.map(lambda _: served.fetch(CHAT, large).status, range(4))) == [200] * 4


def test_a_body_of_very_many_values_is_refused_unparsed():
    with serving(saying("Fine.")) as served:
        error_of(served.fetch(CHAT, asking() | {"modalities": [1] * intake.MOST_VALUES}), 413)
        error_of(served.fetch(TEXT, {"prompt": [[]] * intake.MOST_VALUES}), 413)
        ids = served.fetch(TEXT, {"prompt": [1] * intake.MOST_VALUES})
        assert error_of(ids, 400)["code"] == "context_length_exceeded"
        assert served.fetch(CHAT, asking() | {"user": '["' * intake.MOST_VALUES}).status == 200


def test_a_stream_is_kept_alive_while_its_tokens_are_held_back(monkeypatch):
    monkeypatch.setattr(exchange, "KEEP_ALIVE_SECONDS", 0.2)
    with serving(saying("a" * 250)) as served, ThreadPoolExecutor() as pool, served.model.paused() as gate:
        response = served.send(CHAT, asking() | {"stream": True, "stop": "a" * 256}).getresponse()
        comment = pool.submit(lambda: b": waiting\n" in iter(response.readline, b""))
        for _ in range(200):
            gate.release()
            with suppress(TimeoutError):
                comment.result(0.02)
        assert comment.done() and comment.result()


def test_health_fails_once_the_device_is_lost():
    with serving(saying("Fine.")) as served:
        served.model.failure = DeviceError("The GPU has gone.")
        assert "GPU" not in error_of(served.fetch("/health"), 503)["message"]
        assert error_of(served.fetch(CHAT, asking() | {"stream": True}), 500)["message"] == "The GPU has gone."
        assert served.model.steps == 0


def test_health_fails_and_no_client_waits_once_the_engine_has_died():
    def die(*_, **__):
        raise SystemExit

    with serving(saying("Fine.")) as served:
        served.model.submit = die
        for _ in range(2):
            assert "engine has stopped" in error_of(served.fetch(CHAT, asking()), 500)["message"]
        error_of(served.fetch("/health"), 503)


@pytest.mark.parametrize("key", ["", " ", "\n", "secret\n", "a\nb"])
def test_a_key_that_is_empty_or_cannot_be_sent_is_refused(cli, monkeypatch, key):
    with pytest.raises(ConfigError, match="api_key"):
        Settings(api_key=key)
    assert "--api-key" in cli("serve", "absent", f"--api-key={key}", code=2).stderr
    monkeypatch.setenv("VYREC_API_KEY", key)
    assert "VYREC_API_KEY" in cli("serve", "absent", "--port", 0, code=2).stderr


def test_an_empty_host_is_refused(cli):
    assert "--host is empty" in cli("serve", "absent", "--host", "", "--port", 0, code=2).stderr
