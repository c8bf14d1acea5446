"""`vyrec serve` as a process."""

import json
import re
import signal
import socket
import subprocess
import sys
from pathlib import Path
from unittest.mock import MagicMock

import pytest
from openai import AuthenticationError
from support.serving import PATIENCE, asking, client_for, serving

from vyrec.server import listening


@pytest.mark.parametrize(
    ("address", "key", "warns"),
    [
        ("0.0.0.0", [], True),
        ("::", [], True),
        ("192.0.2.1", [], True),
        ("0.0.0.0", ["--api-key", "secret"], False),
        ("127.0.0.1", [], False),
        ("::1", [], False),
    ],
)
def test_an_open_address_without_a_key_warns(cli, tiny, monkeypatch, address, key, warns):
    listener = MagicMock(**{"getsockname.return_value": (address, 8000)})  # Nothing is bound.
    listener.__enter__.return_value = listener
    monkeypatch.setattr(listening, "listen", lambda host, port: listener)
    monkeypatch.setattr(listening, "serve", lambda *_: None)
    assert ("no --api-key" in cli("serve", tiny, "--host", address, *key).stderr) == warns


def test_a_port_in_use(cli, tiny):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert f"Cannot listen on 127.0.0.1 port {port}" in cli("serve", tiny, "--port", port, code=1).stderr


@pytest.fixture
def started(tiny, tiny_logits, monkeypatch):
    """A process with one slot and a key, and its port."""
    monkeypatch.setenv("VYREC_API_KEY", "secret")
    # A shell's background job, as pytest may be, ignores Ctrl-C.
    code = "import signal, vyrec.cli; signal.signal(signal.SIGINT, signal.default_int_handler); vyrec.cli.main()"
    command = [sys.executable, "-c", code, "serve", tiny, "--port=0", "--parallel=1"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            found = (re.search(r"serving tiny-1.5 at http://127.0.0.1:(\d+)/v1", line) for line in process.stderr)
            yield process, int(next(filter(None, found))[1])
        finally:
            process.kill()


def test_sigterm_lets_running_and_waiting_requests_finish(started):
    process, port = started
    with pytest.raises(AuthenticationError):
        client_for(port).models.list()
    options = {"n": 30, "max_tokens": 100, "stream": True, "stream_options": {"include_usage": True}}
    stream = client_for(port, "secret").chat.completions.create(**asking(), **options)
    process.send_signal(signal.SIGTERM)
    assert list(stream)[-1].usage.completion_tokens == 3000
    assert process.wait(PATIENCE) == 0
    refused, answered = process.stderr.read().splitlines()
    assert re.match(r"\d{4}-\d\d-\d\d [\d:]{8} 127.0.0.1 GET /v1/models 401 ", refused)
    assert " completion_tokens=3000 " in answered


def test_a_second_ctrl_c_ends_requests_quietly(started):
    process, port = started
    headers = "Host: a\r\nAuthorization: Bearer secret\r\nContent-Length: 9\r\nExpect: 100-continue"
    address = ("127.0.0.1", port)
    with socket.create_connection(address, PATIENCE) as idle, socket.create_connection(address, PATIENCE) as busy:
        busy.sendall(f"POST /v1/completions HTTP/1.1\r\n{headers}\r\n\r\n".encode())
        assert b"100 Continue" in busy.recv(100)
        process.send_signal(signal.SIGINT)
        assert idle.recv(1) == b""  # So the first signal has been taken.
        process.send_signal(signal.SIGINT)
        assert process.wait(PATIENCE / 2) == 130
        assert all(" POST /v1/completions " in line for line in process.stderr)


def test_the_operators_flags_steer_the_answers(cli, tiny, monkeypatch):
    def serve(model, listener, settings):
        assert (settings.cors_origins, settings.hosts) == (("https://a.example", "*"), ("b.example", "127.0.0.1"))
        with serving(model, **vars(settings)) as served:
            greedy = "".join(model.generate("Hi!", temperature=0, max_tokens=6))
            assert served.chat().choices[0].message.content == greedy
            assert served.client.responses.create(model="any", input="Hi", max_output_tokens=99).output_text == greedy
            assert served.chat(temperature=2, seed=1).choices[0].message.content != greedy
            assert served.chat(max_tokens=2).usage.completion_tokens == 2
            reply = json.loads(served.fetch("/v1/messages", asking() | {"max_tokens": 99}).text)
            assert (reply["content"][0]["text"], reply["stop_reason"]) == (greedy, "max_tokens")
        print("served")

    monkeypatch.setattr(listening, "serve", serve)
    Path("chat.jinja").write_bytes(b"\xef\xbb\xbf{% for m in messages %}\r\n{{ m.content }}!{% endfor %}\r\n")
    flags = ["--temperature=0", "--max-tokens=6", "--chat-template=chat.jinja", "--allow-host=B.example"]
    assert (
        cli("serve", tiny, "--port=0", "--cors-origin=https://A.example:443/", "--cors-origin=*", *flags).stdout
        == "served\n"
    )


@pytest.mark.parametrize(
    ("flag", "code", "cause"),
    [
        ("--cache-size=1GB", 2, "limits the folder of --cache-dir"),
        ("--cache-dir=", 2, "is empty"),
        ("--cache-dir=empty.jinja", 1, "is not a folder"),
        ("--top-p=2", 2, "from 0 to 1"),
        ("--cors-origin=localhost:3000", 2, "is no origin"),
        ("--cors-origin=https://a.example/chat", 2, "is no origin"),
        ("--allow-host=a.example:80", 2, "is no host name"),
        ("--chat-template=chatml", 2, "is not a file"),
        ("--chat-template=empty.jinja", 2, "empty.jinja is empty"),
        ("--chat-template=bad.jinja", 1, "bad.jinja: line 1"),
    ],
)
def test_a_bad_flag_is_refused_before_anything_is_served(cli, tiny, flag, code, cause):
    Path("empty.jinja").touch()
    Path("bad.jinja").write_text("{% if %}")
    assert cause in cli("serve", tiny, "--port=0", flag, code=code).stderr
