"""A Hugging Face hub on the loopback interface, with one repository, for the real client to talk to."""

import hashlib
import json
import re
import threading
from collections import Counter
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import pytest
from huggingface_hub import constants

REPOSITORY = "owner/model"


class MockHub(ThreadingHTTPServer):
    """Serves what is in `folder`. `sent` counts the bytes of each file."""

    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), Handler)
        self.folder, self.sent, self.requests, self.knows_ranges = folder, Counter(), 0, True

    @property
    def files(self):
        return {p.relative_to(self.folder).as_posix(): p for p in sorted(self.folder.rglob("*")) if p.is_file()}

    @property
    def commit(self):
        return hashlib.sha1(repr(list(self.files)).encode()).hexdigest()

    def handle_error(self, request, client_address):
        """A client may hang up once it has read enough."""


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, path = self.server, unquote(urlsplit(self.path).path)
        hub.requests += 1
        if path.startswith(f"/api/models/{REPOSITORY}/tree/"):
            entries = [{"type": "file", "path": n, "size": p.stat().st_size, "oid": "0"} for n, p in hub.files.items()]
            self.reply(200, json.dumps(entries).encode())
        elif path.startswith(f"/api/models/{REPOSITORY}"):
            siblings = [{"rfilename": name} for name in hub.files]
            self.reply(200, json.dumps({"id": REPOSITORY, "sha": hub.commit, "siblings": siblings}).encode())
        elif file := re.fullmatch(f"/{REPOSITORY}/resolve/[^/]+/(.+)", path):
            self.send_file(file[1])
        else:
            self.reply(404, b"", {"X-Error-Code": "RepoNotFound"})

    do_HEAD = do_GET

    def send_file(self, name):
        hub = self.server
        status, data = 200, hub.files[name].read_bytes()
        headers = {"X-Repo-Commit": hub.commit, "ETag": hashlib.sha1(data).hexdigest()}
        if hub.knows_ranges and (span := re.fullmatch(r"bytes=0-(\d+)", self.headers.get("Range", ""))):
            status, size, data = 206, len(data), data[: int(span[1]) + 1]
            headers["Content-Range"] = f"bytes 0-{len(data) - 1}/{size}"
        if self.command == "GET":
            hub.sent[name] += len(data)
        self.reply(status, data, headers)

    def reply(self, status, body, headers=None):
        self.send_response(status)
        for name, value in ({"Content-Length": len(body)} | (headers or {})).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *arguments):
        pass


@contextmanager
def serving(folder, cache):
    folder.mkdir(exist_ok=True)
    with MockHub(folder) as hub, pytest.MonkeyPatch.context() as patch:
        endpoint = f"http://127.0.0.1:{hub.server_port}"
        patch.setenv("no_proxy", "127.0.0.1")
        patch.setattr(constants, "ENDPOINT", endpoint)
        patch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", endpoint + "/{repo_id}/resolve/{revision}/{filename}")
        patch.setattr(constants, "HF_HUB_CACHE", str(cache))
        patch.setattr(constants, "HF_HUB_OFFLINE", False)
        patch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        patch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        threading.Thread(target=hub.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield hub
        finally:
            hub.shutdown()
