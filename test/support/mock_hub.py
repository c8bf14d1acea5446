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
ROUTE = re.compile(rf"(/api/models)?/{REPOSITORY}/(?P<kind>revision|tree|resolve)/(?P<revision>[^/]+)(/(?P<file>.*))?")


class MockHub(ThreadingHTTPServer):
    """Its main branch is what `folder` holds now, and it keeps each commit that it has served.

    `sent` counts the bytes of each file, and `whole` has those that were asked for without a range.
    """

    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), Handler)
        self.folder, self.sent, self.requests, self.knows_ranges = folder, Counter(), 0, True
        self.commits, self.branches, self.whole = {}, {}, set()
        self.streams = False
        """Only its answers to HEAD state a length."""
        self.refusals = {}
        """A status for the paths that hold a text."""
        self.stalls, self.ended = None, threading.Event()
        """It never answers for the paths that hold this text."""

    @property
    def commit(self):
        paths = (path for path in sorted(self.folder.rglob("*")) if path.is_file())
        files = {path.relative_to(self.folder).as_posix(): path.read_bytes() for path in paths}
        commit = hashlib.sha1(b"".join(name.encode() + data for name, data in files.items())).hexdigest()
        self.commits[commit] = files
        return commit

    def handle_error(self, request, client_address):
        """A client may hang up once it has read enough."""


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, path = self.server, urlsplit(self.path).path
        hub.requests += 1
        if hub.stalls and hub.stalls in path:
            return hub.ended.wait()
        for status in (status for text, status in hub.refusals.items() if text in path):
            return self.reply(status, b"")
        if not (route := ROUTE.fullmatch(path)):
            return self.reply(404, b"", {"X-Error-Code": "RepoNotFound"})
        revision = unquote(route["revision"])
        commit = hub.commit if revision == "main" else hub.branches.get(revision, revision)
        if (files := hub.commits.get(commit)) is None:
            self.reply(404, b"", {"X-Error-Code": "RevisionNotFound"})
        elif route["kind"] == "tree":
            entries = [{"type": "file", "path": name, "size": len(data), "oid": "0"} for name, data in files.items()]
            self.reply(200, json.dumps(entries).encode())
        elif route["kind"] != "resolve":
            siblings = [{"rfilename": name} for name in files]
            self.reply(200, json.dumps({"id": REPOSITORY, "sha": commit, "siblings": siblings}).encode())
        elif (name := unquote(route["file"])) in files:
            self.send_file(name, files[name], commit)
        else:
            self.reply(404, b"", {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit})

    do_HEAD = do_GET

    def send_file(self, name, data, commit):
        hub, status = self.server, 200
        headers = {"X-Repo-Commit": commit, "ETag": hashlib.sha1(data).hexdigest()}
        if hub.knows_ranges and (span := re.fullmatch(r"bytes=0-(\d+)", self.headers.get("Range", ""))):
            status, size, data = 206, len(data), data[: int(span[1]) + 1]
            headers["Content-Range"] = f"bytes 0-{len(data) - 1}/{size}"
        if self.command == "GET":
            hub.sent[name] += len(data)
            hub.whole |= set() if "Range" in self.headers else {name}
        self.reply(status, data, headers)

    def reply(self, status, body, headers=None):
        self.send_response(status)
        length = {} if self.server.streams and self.command == "GET" else {"Content-Length": len(body)}
        for name, value in (length | (headers or {})).items():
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
            hub.ended.set()
            hub.shutdown()
