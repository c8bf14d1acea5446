"""A line in the log, and a count in the metrics, for each request."""

import json
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from time import monotonic

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from vyrec.engine.requests import EngineRequest
from vyrec.server.failures import CLIENT_LEFT, Refusal
from vyrec.server.log import log, printable
from vyrec.server.metrics import Metrics
from vyrec.server.settings import Settings
from vyrec.server.writers import Usage

KEY = "vyrec.log_entry"
POLLED = ("/health", "/metrics")
LONGEST_PATH = 100


@dataclass
class LogEntry:
    """What those who handle a request know of it."""

    arrived: float = field(default_factory=monotonic)
    status: int = CLIENT_LEFT
    refusal: Refusal | None = None
    requests: Sequence[EngineRequest] = ()
    usage: Usage | None = None
    endings: list[str] = field(default_factory=list)
    submitted: float = 0
    first_token: float = 0
    last_token: float = 0

    def facts(self, with_prompts: bool) -> Iterator[str]:
        yield f"time={monotonic() - self.arrived:.2f}s"
        if usage := self.usage:
            yield f"prompt_tokens={usage.prompt} cached_tokens={usage.cached} completion_tokens={usage.generated}"
            if restored := sum(request.restored_tokens for request in self.requests):
                yield f"restored_tokens={restored}"
            yield from self._speeds(usage)
            is_cut = len(self.endings) < len(self.requests)
            endings = {"error" if self.refusal else "cancelled"} if is_cut else set(self.endings)
            yield f"finish={','.join(sorted(endings))}"
        if refusal := self.refusal:
            said = {
                "code": refusal.code,
                "param": refusal.param,
                "cause": str(refusal) if with_prompts else refusal.cause,
            }
            yield from (f"{name}={quoted(text)}" for name, text in said.items() if text)
        if with_prompts:
            completions = {id(each.completion.prompt): each.completion for each in self.requests}
            yield from (f"prompt={quoted(each.tokenizer.decode(each.prompt))}" for each in completions.values())

    def _speeds(self, usage: Usage) -> Iterator[str]:
        if self.first_token > self.submitted:
            yield f"first_token={self.first_token - self.arrived:.2f}s"
            yield f"prefill={(usage.prompt - usage.cached) / (self.first_token - self.submitted):.1f}tok/s"
        if self.last_token > self.first_token and (later := usage.generated - len(self.requests)) > 0:
            yield f"decode={later / (self.last_token - self.first_token):.1f}tok/s"


def log_entry(scope: Scope) -> LogEntry:
    entry: LogEntry = scope[KEY]
    return entry


def quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


@dataclass
class RecordRequests:
    app: ASGIApp
    settings: Settings
    metrics: Metrics
    routes: Collection[str]
    """Other paths share a label, so that clients cannot add series."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        path, entry = scope["path"], LogEntry()

        async def watching(message: Message) -> None:
            if message["type"] == "http.response.start":
                entry.status = int(message["status"])
                self.metrics.responses.labels(path if path in self.routes else "other", entry.status).inc()
            await send(message)

        try:
            await self.app({**scope, KEY: entry}, receive, watching)
        finally:
            if not self.settings.quiet and (path not in POLLED or entry.refusal):
                client = (scope.get("client") or ["-"])[0].partition(" ")[0]  # A local proxy can name any.
                # The raw path has no spaces, so it cannot pass for the facts that follow.
                request = f"{client:.46} {scope['method']:.16} {scope['raw_path'].decode('latin-1'):.{LONGEST_PATH}}"
                facts = " ".join(entry.facts(self.settings.log_prompts))
                log.info("%s", printable(f"{request} {entry.status} {facts}"))
            entry.refusal, entry.requests = None, ()  # A traceback and the entry would keep each other.
