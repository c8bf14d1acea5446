"""`vyrec serve` as a process."""

import re
import signal
import socket
import subprocess
import sys
from unittest.mock import MagicMock

import pytest
from openai import AuthenticationError
from support.serving import PATIENCE, asking, client_for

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
    assert (process.wait(PATIENCE), process.stderr.read()) == (0, "")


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
        assert (process.wait(PATIENCE / 2), process.stderr.read()) == (130, "")
