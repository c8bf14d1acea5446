"""A real server on a loopback port, and a model that says what it is told to."""

import json
import time
from contextlib import closing, contextmanager
from dataclasses import dataclass
from http.client import HTTPConnection
from pathlib import Path
from threading import Semaphore, Thread

import numpy as np
from openai import OpenAI

from vyrec.runtime.results import Fed
from vyrec.server.engine_thread import EngineThread
from vyrec.server.listening import listen, server_for
from vyrec.server.settings import Settings
from vyrec.text.tokenizer import Tokenizer
from vyrec.text.vocabularies.byte_level import GPT2, byte_level_bpe, spell
from vyrec.text.vocabulary import Vocabulary

PATIENCE = 60
CHAT, TEXT = "/v1/chat/completions", "/v1/completions"
END, ASSISTANT = "<｜end▁of▁sentence｜>", "<｜Assistant｜>"
TEMPLATE = (
    "{% for m in messages %}[{{ m.role }}]{{ m.content }}{% endfor %}" + ASSISTANT + "{{ '<think>' if thinking }}"
)


def asking(content="Hi"):
    return {"model": "any", "messages": [{"role": "user", "content": content}]}


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.002)


@dataclass
class Served:
    model: object
    engine: EngineThread
    port: int
    client: OpenAI

    def chat(self, content="Hi", **options):
        return self.client.chat.completions.create(**asking(content) | options)

    def complete(self, prompt="Hi", **options):
        return self.client.completions.create(model="any", prompt=prompt, **options)

    def send(self, path, body=None, method=None, headers=None):
        """The connection, for what the client would not send or do. An iterator goes in chunks."""
        connection = HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE)
        content = json.dumps(body) if isinstance(body, dict) else body
        connection.request(method or ("GET" if body is None else "POST"), path, content, headers or {})
        return connection

    def fetch(self, *request, **options):
        """The response, with its `text`."""
        with closing(self.send(*request, **options)) as connection:
            response = connection.getresponse()
            response.text = response.read().decode()
        return response

    def metric(self, name, **labels):
        return self.engine.metrics.registry.get_sample_value(f"vyrec_{name}", labels) or 0


def client_for(port, key="none"):
    url = f"http://127.0.0.1:{port}/v1"
    return OpenAI(base_url=url, api_key=key, max_retries=0, timeout=PATIENCE)


@contextmanager
def serving(model, **chosen):
    settings = Settings(**chosen)
    with listen("127.0.0.1", 0) as listener, EngineThread(model, settings) as engine:
        port, server = listener.getsockname()[1], server_for(model, engine, settings)
        thread = Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            with client_for(port, settings.api_key or "none") as client:
                yield Served(model, engine, port, client)
        finally:
            server.should_exit = True
            thread.join(PATIENCE)


def error_of(response, status):
    """It must have OpenAI's shape."""
    assert (response.status, response.headers["content-type"]) == (status, "application/json"), response.text
    error = json.loads(response.text)["error"]
    assert error.keys() == {"message", "type", "param", "code"}
    return error


def byte_tokenizer(template=TEMPLATE, markers=(), family=None, folder=Path()):
    added = [END, ASSISTANT, "<｜User｜>", "<think>", "</think>", *markers]
    ids = {spell(bytes([byte])): byte for byte in range(256)} | {text: 256 + n for n, text in enumerate(added)}
    backend = byte_level_bpe(ids, [], GPT2, [(text, "think" not in text) for text in added])
    path = folder / "tokenizer.json"
    return Tokenizer(Vocabulary(path, backend, {}, None, frozenset([ids[END]]), template, path, family))


class ScriptedModel:
    """Every answer is the script, a byte or a marker a token."""

    context, depth, step_tokens, candidate_count, speculator = 4096, 1, 512, 0, None

    def __init__(self):
        self.says("")

    def says(self, script, tokenizer=None):
        self.tokenizer = tokenizer or byte_tokenizer()
        self.vocab_size = self.tokenizer.vocab_size
        self.script = self.tokenizer.encode(script + END)
        self.prompt = []
        """The last that was read."""
        self.steps, self.gate, self.step_error, self.failure = 0, None, None, None

    @contextmanager
    def paused(self):
        """Each step is counted, and then waits for a release of the gate."""
        gate = self.gate = Semaphore(0)
        try:
            yield gate
        finally:
            self.gate = None
            gate.release()

    def sequence(self):
        return ScriptedSequence([])

    def submit(self, feeds, **_):
        return lambda: {each: Fed([logits], {}) for each, logits in self.feed(feeds).items()}

    def feed(self, feeds):
        gate, self.steps = self.gate, self.steps + 1
        assert not gate or gate.acquire(timeout=PATIENCE)
        if self.step_error:
            raise self.step_error
        return {sequence: self._logits(sequence, tokens) for sequence, tokens in feeds.items()}

    def _logits(self, sequence, tokens):
        sequence.tokens += tokens
        sequence.said += tokens == [self.script[sequence.said]]
        if not sequence.said:
            self.prompt = sequence.tokens.copy()
        logits = np.zeros(self.vocab_size, np.float32)
        logits[self.script[sequence.said]] = 50
        return logits


@dataclass(eq=False)
class ScriptedSequence:
    tokens: list
    said: int = 0

    def __len__(self):
        return len(self.tokens)

    def fork(self, length=None):
        return ScriptedSequence(self.tokens[:length])

    def resumable(self, length):
        return length

    def close(self):
        self.tokens = []
