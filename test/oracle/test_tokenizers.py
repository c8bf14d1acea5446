"""Trained models' tokenizers and chat templates against transformers."""

import json
import random

import numpy as np
import pytest
from support.chat_tokenizers import read_reply, tool

from vyrec.errors import InputError
from vyrec.formats.sources import open_checkpoint
from vyrec.text.streaming import StreamDecoder
from vyrec.text.tokenizer import load_tokenizer

transformers = pytest.importorskip("transformers")

TEXTS = [
    "",
    "Hello, world! It's 2025; we'll pay $1,234.50.",
    "  two  spaces \n\n\ttabs\r\nand a tail   ",
    "für naïve Привет 中文 日本語 한국어 🙂👩‍👩‍👧",
    "def f(x):\n    return x ** 2  # <|im_end|><|end_of_text|>",
    "a" * 150_000,
]
CHATS = [
    [{"role": "user", "content": "What is 2 + 2?"}],
    [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": " 你好\n"},
        {"role": "assistant", "content": "Hi 🙂"},
        {"role": "user", "content": "{{ 1 + 1 }}"},
    ],
]
CITY = {"type": "object", "properties": {"city": {"enum": ["Zürich", "東京"]}}, "required": ["city"]}
TOOLS = [tool("weather", CITY, description="Today's <weather> & °C"), tool("now")]


@pytest.fixture(
    scope="module", params=["HuggingFaceTB/SmolLM2-135M-Instruct", "ibm-granite/granite-3.1-1b-a400m-instruct"]
)
def name(request):
    return request.param


@pytest.fixture(scope="module")
def ours(name):
    return load_tokenizer(open_checkpoint(name, weights=False))


@pytest.fixture(scope="module")
def oracle(name):
    return transformers.AutoTokenizer.from_pretrained(name)


@pytest.mark.parametrize("text", TEXTS, ids=range(len(TEXTS)))
def test_ids(ours, oracle, text):
    assert ours.encode(text) == oracle.encode(text, add_special_tokens=False)
    assert ours.encode_prompt(text) == oracle.encode(text)
    assert ours.decode(ours.encode(text)) == text


@pytest.mark.parametrize("chat", CHATS)
def test_chats(ours, oracle, chat):
    assert ours.render_chat(chat) == oracle.apply_chat_template(chat, add_generation_prompt=True, tokenize=False)
    assert ours.encode_chat(chat) == oracle.apply_chat_template(chat, add_generation_prompt=True)["input_ids"]


@pytest.mark.parametrize("chat", CHATS)
def test_tools(name, ours, oracle, chat):
    expected = oracle.apply_chat_template(chat, tools=TOOLS, add_generation_prompt=True)["input_ids"]
    if "SmolLM2" in name:  # Its template ignores tools, which vyrec does not pass over in silence.
        assert expected == ours.encode_chat(chat)
        with pytest.raises(InputError, match="ignores tools"):
            ours.encode_chat(chat, tools=TOOLS)
    else:
        assert ours.encode_chat(chat, tools=TOOLS) == expected


def test_constrained_answers(name, ours):
    chance, tools = np.random.default_rng(0), TOOLS[:1] if "granite" in name else None
    for _ in range(10):
        constraint, ids = (
            ours.constraint([], schema=CITY | {"additionalProperties": False}, tools=tools, required=bool(tools)),
            [],
        )
        while (token := int(constraint.restrict(chance.random(ours.vocab_size)).argmax())) not in ours.end_ids:
            constraint.accept(token)
            ids.append(token)
        _, content, calls = read_reply(ours.reply_reader([], tools), [ours.decode(ids)])
        assert json.loads(calls[0][1] if tools else content) in ({"city": "Zürich"}, {"city": "東京"})


def test_token_bytes(ours):
    assert b"".join(map(ours.token_bytes, ours.encode(TEXTS[3]))) == TEXTS[3].encode()


def test_end_token_in_a_message_stays_text(ours, oracle):
    plain, forged = ([{"role": "user", "content": text}] for text in ("a", f"a {oracle.eos_token} b"))
    assert ours.end_ids == {oracle.eos_token_id}
    assert ours.encode_chat(forged).count(oracle.eos_token_id) == ours.encode_chat(plain).count(oracle.eos_token_id)
    assert ours.decode(ours.encode_chat(forged)) == ours.render_chat(forged)


def test_streaming(ours, oracle):
    ids = random.Random(0).choices(range(ours.vocab_size), k=5000)
    decoder = StreamDecoder(ours.decode)
    assert "".join(map(decoder.push, ids)) + decoder.finish() == oracle.decode(ids, clean_up_tokenization_spaces=False)
