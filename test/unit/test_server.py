"""The `openai` client against a tiny compiled model. What it must say comes from the library."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from openai import NotFoundError
from openai.types.chat import ChatCompletion, ChatCompletionChunk
from prometheus_client.parser import text_string_to_metric_families
from support.serving import CHAT, asking, serving

import vyrec

pytestmark = pytest.mark.filterwarnings("ignore:deprecated")  # The client says so of text completions.
OPENAI_DEFAULTS = {"temperature": 1, "top_k": 0, "top_p": 1}


@pytest.fixture(scope="module")
def served(tiny):
    with vyrec.load(tiny) as model, serving(model, name="org/tiny") as served:
        yield served


def expected(served, content="Hi", **options):
    return "".join(served.model.generate(asking(content)["messages"], **OPENAI_DEFAULTS | options))


def said(reply):
    return reply.choices[0].message.content


def logprobs_after(model, tokens):
    with model.sequence() as sequence:
        logits = sequence.feed(tokens, all_logits=True)[:, : model.tokenizer.vocab_size].astype(np.float64)
    return logits - np.log(np.exp(logits).sum(axis=1, keepdims=True))


def test_models_and_health(served):
    (card,) = served.client.models.list()
    assert (card.id, card.max_model_len) == ("org/tiny", served.model.context)
    assert served.client.models.retrieve("org/tiny") == card
    with pytest.raises(NotFoundError, match="org/tiny"):
        served.client.models.retrieve("other")
    assert json.loads(served.fetch("/health").text) == {"status": "ok"}


def test_metrics_count_a_request(served):
    def samples():
        families = text_string_to_metric_families(served.fetch("/metrics").text)
        return {(each.name, *each.labels.values()): each.value for family in families for each in family.samples}

    before = samples()
    served.chat(max_tokens=3)
    gained = {key: value - before.get(key, 0) for key, value in samples().items()}
    assert gained["vyrec_generated_tokens_total",] == 3
    assert gained["vyrec_prompt_tokens_total",] == len("user: Hi\nassistant:")
    assert gained["vyrec_responses_total", CHAT, "200"] == gained["vyrec_answers_total", "length"] == 1


def test_a_chat_has_openais_shape(served):
    text = served.fetch(CHAT, asking() | {"temperature": 0, "max_tokens": 8}).text
    reply = ChatCompletion.model_validate_json(text, strict=True)
    assert (said(reply), reply.choices[0].finish_reason) == (expected(served, temperature=0, max_tokens=8), "length")
    assert (reply.usage.prompt_tokens, reply.usage.completion_tokens, reply.usage.total_tokens) == (19, 8, 27)
    assert reply.model == "org/tiny"


def test_a_stream_ends_with_its_usage(served):
    options = {"seed": 1, "max_tokens": 8, "stream": True, "stream_options": {"include_usage": True}}
    response = served.fetch(CHAT, asking() | options)
    *events, done, rest = response.text.split("\n\n")
    assert (response.headers.get_content_type(), done, rest) == ("text/event-stream", "data: [DONE]", "")
    *chunks, last = [ChatCompletionChunk.model_validate_json(e.removeprefix("data: "), strict=True) for e in events]
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == expected(served, seed=1, max_tokens=8)
    assert [chunk.choices[0].finish_reason for chunk in chunks] == [None] * 9 + ["length"]
    assert (chunks[0].choices[0].delta.role, {chunk.id for chunk in chunks}) == ("assistant", {last.id})
    assert (last.choices, last.usage.total_tokens) == ([], 27)
    assert not any(chunk.usage for chunk in served.chat(max_tokens=2, stream=True))


@pytest.mark.parametrize(
    "option",
    [
        {"seed": 6},
        {"temperature": 0.3},
        {"top_p": 0.3},
        {"top_k": 2},
        {"min_p": 0.5},
        {"presence_penalty": 2},
        {"frequency_penalty": -2},
        {"repetition_penalty": 3},
    ],
    ids=str,
)
def test_sampling_options(served, option):
    options = {"seed": 5, "max_tokens": 40}
    assert said(served.chat(extra_body=options | option)) == expected(served, **options | option)
    assert expected(served, **options | option) != expected(served, **options)


def test_answers_differ_without_a_seed(served):
    assert said(served.chat(max_tokens=30)) != said(served.chat(max_tokens=30))


def test_logit_bias(served):
    (token,) = served.model.tokenizer.encode("z")
    assert said(served.chat(max_tokens=4, logit_bias={str(token): 100})) == "zzzz"


def test_n_choices_differ_and_repeat(served):
    reply = served.chat(n=3, seed=2, max_tokens=10)
    texts = [choice.message.content for choice in reply.choices]
    assert (len(set(texts)), reply.usage.prompt_tokens, reply.usage.completion_tokens) == (3, 19, 30)
    streamed = ["", "", ""]
    for chunk in served.chat(n=3, seed=2, max_tokens=10, stream=True):
        streamed[chunk.choices[0].index] += chunk.choices[0].delta.content or ""
    assert streamed == texts


def test_requests_at_once_say_what_they_say_alone(served):
    def ask(seed):
        return served.chat("ab" * seed, seed=seed, max_tokens=20, logprobs=True).choices

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(ask, range(8))) == list(map(ask, range(8)))


def test_chat_logprobs(served):
    tokenizer, options = served.model.tokenizer, {"seed": 3, "max_tokens": 5, "logprobs": True, "top_logprobs": 2}
    choice = served.chat(**options).choices[0]
    tokens, entries = tokenizer.encode(choice.message.content), choice.logprobs.content
    rows = logprobs_after(served.model, tokenizer.encode("user: Hi\nassistant:") + tokens[:-1])[-5:]
    for entry, token, row in zip(entries, tokens, rows, strict=True):
        assert (entry.token, bytes(entry.bytes).decode()) == (tokenizer.decode([token]),) * 2
        assert entry.logprob == pytest.approx(row[token], abs=1e-5)
        likeliest = [(tokenizer.decode([best]), pytest.approx(row[best], abs=1e-5)) for best in np.argsort(-row)[:2]]
        assert [(other.token, other.logprob) for other in entry.top_logprobs] == likeliest
    streamed = [chunk.choices[0].logprobs for chunk in served.chat(stream=True, **options)]
    assert [entry for logprobs in streamed if logprobs for entry in logprobs.content] == entries


def test_completions_take_text_ids_and_lists_of_them(served):
    prompts = ["One", "Two"]
    texts = ["".join(served.model.generate(prompt, temperature=0, max_tokens=16)) for prompt in prompts]
    ids = list(map(served.model.tokenizer.encode, prompts))
    for prompt, wanted in [("One", texts[:1]), (ids[1], texts[1:]), (prompts, texts), (ids, texts)]:
        assert [choice.text for choice in served.complete(prompt, temperature=0).choices] == wanted
    *chunks, last = served.complete("One", temperature=0, stream=True, stream_options={"include_usage": True})
    assert ("".join(chunk.choices[0].text for chunk in chunks), last.usage.total_tokens) == (texts[0], 19)


@pytest.mark.parametrize("max_tokens", [0, 3])
def test_echo_scores_the_prompt_even_if_it_is_cached(served, max_tokens):
    served.complete("Hello there", max_tokens=1)
    choice = served.complete("Hello there", echo=True, logprobs=1, max_tokens=max_tokens).choices[0]
    tokens, scores = served.model.tokenizer.encode(choice.text), choice.logprobs
    assert (choice.text[:11], len(tokens)) == ("Hello there", 11 + max_tokens)
    assert (scores.tokens, scores.text_offset) == (list(choice.text), list(range(len(tokens))))
    rows = logprobs_after(served.model, tokens[:-1])
    assert scores.token_logprobs[0] is scores.top_logprobs[0] is None
    assert scores.token_logprobs[1:] == pytest.approx(rows[range(len(rows)), tokens[1:]], abs=1e-5)
    assert [max(top.values()) for top in scores.top_logprobs[1:]] == pytest.approx(rows.max(axis=1), abs=1e-5)


def test_the_next_turn_pays_only_for_its_new_tokens(served):
    messages = [{"role": "system", "content": "A chat of its own."}, {"role": "user", "content": "Hi"}]
    (space,) = served.model.tokenizer.encode(" ")  # The template puts one before the answer.
    first = served.chat(messages=messages, max_tokens=4, logit_bias={str(space): 100})
    messages += [first.choices[0].message, {"role": "user", "content": "More"}]
    second = served.chat(messages=messages, max_tokens=6, seed=1)
    assert first.usage.prompt_tokens_details.cached_tokens == 0
    assert second.usage.prompt_tokens_details.cached_tokens == first.usage.total_tokens - 1


def test_an_answer_ends_with_the_context(served):
    reply = served.complete("a" * (served.model.context - 2), max_tokens=10**30)
    assert (reply.usage.completion_tokens, reply.choices[0].finish_reason) == (2, "length")


def test_what_clients_send_by_default_changes_nothing(served):
    plain = expected(served, seed=1, max_tokens=6)
    usual = {"user": "u", "store": True, "metadata": {"a": "b"}, "parallel_tool_calls": False, "service_tier": "auto"}
    usual |= {"tools": [], "tool_choice": "auto", "stop": [], "logit_bias": {}, "n": 1, "top_p": 1, "logprobs": False}
    usual |= {"modalities": ["text"], "response_format": {"type": "text"}, "verbosity": "medium", "model": "gpt-4o"}
    assert said(served.chat(seed=1, max_completion_tokens=6, **usual)) == plain
    nulls = dict.fromkeys([*usual, "max_tokens", "temperature", "audio", "functions", "stream_options", "stream"])
    message = {"role": "user", "content": "Hi", "name": None, "tool_calls": None}
    assert said(served.chat(seed=1, max_completion_tokens=6, messages=[message], extra_body=nulls)) == plain
    parts = [{"type": "text", "text": "H"}, {"type": "text", "text": "i"}]
    assert said(served.chat(parts, seed=1, max_tokens=6)) == plain
