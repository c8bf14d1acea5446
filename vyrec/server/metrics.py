"""What `/metrics` reports."""

from time import monotonic

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from vyrec.engine.observer import Observer
from vyrec.engine.requests import EngineRequest
from vyrec.errors import Error
from vyrec.server.log import log

SECONDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 25, 60, 150, 600)


class Metrics(Observer):
    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)

        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(name, meaning, labels, namespace="vyrec", registry=self.registry)

        def gauge(name: str, meaning: str) -> Gauge:
            return Gauge(name, meaning, namespace="vyrec", registry=self.registry)

        def histogram(name: str, meaning: str) -> Histogram:
            return Histogram(name, meaning, namespace="vyrec", registry=self.registry, buckets=SECONDS)

        self.responses = counter("responses", "HTTP responses.", "route", "status")
        self.completions = counter("answers", "Completions that have ended.", "reason")
        self.prompt_tokens = counter("prompt_tokens", "Tokens of the prompts that have been read.")
        self.cached_tokens = counter("cached_tokens", "Those of them that were not computed again.")
        self.restored_tokens = counter("restored_tokens", "Those of them that came from --cache-dir.")
        self.generated_tokens = counter("generated_tokens", "Tokens of completions.")
        self.drafted_tokens = counter("drafted_tokens", "Draft tokens that steps have verified.")
        self.accepted_tokens = counter("accepted_tokens", "Those of them that were kept.")
        self.preemptions = counter("preemptions", "Times that a completion had to give its KV cache to older ones.")
        self.running = gauge("requests_running", "Completions in the batch.")
        self.waiting = gauge("requests_waiting", "Completions in the queue.")
        self.kept_tokens = gauge("kept_tokens", "Tokens in the prefix cache.")
        self.first_token = histogram("time_to_first_token_seconds", "From a request's arrival to its first token.")
        self.step = histogram("step_seconds", "The time of a step, with its sampling.")

    def prefilled(self, request: EngineRequest) -> None:
        self.first_token.observe(monotonic() - request.arrived)
        self.prompt_tokens.inc(len(request.completion.prompt))
        self.cached_tokens.inc(request.cached_tokens)
        self.restored_tokens.inc(request.restored_tokens)

    def advanced(self, tokens: int, drafted: int, accepted: int) -> None:
        self.generated_tokens.inc(tokens)
        if drafted:
            self.drafted_tokens.inc(drafted)
            self.accepted_tokens.inc(accepted)

    def preempted(self) -> None:
        self.preemptions.inc()

    def failed(self, error: Exception) -> None:
        log.error("A completion failed: %s", error, exc_info=None if isinstance(error, Error) else error)

    def ended(self, reason: str) -> None:
        self.completions.labels(reason).inc()
