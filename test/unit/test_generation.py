from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest

from vyrec.cli import run
from vyrec.engine.generation import generate
from vyrec.errors import CheckpointError, ConfigError, ContextError, InputError
from vyrec.runtime.results import Fed
from vyrec.text.tokenizer import Tokenizer
from vyrec.text.vocabularies.byte_level import GPT2, byte_level_bpe, spell
from vyrec.text.vocabulary import Vocabulary

BOS, EOS, PADDING = 256, 257, 258


class ScriptedModel:
    """Says `script` a byte a token, then ends the text."""

    context, candidate_count, depth, step_tokens, speculator = 32, 0, 1, 512, None
    vocab_size = PADDING + 1

    generate = generate

    def __init__(self, script, bos=None, family=None):
        ids = {spell(bytes([byte])): byte for byte in range(256)} | {"<s>": BOS, "</s>": EOS}
        backend = byte_level_bpe(ids, [], GPT2, [("<s>", True), ("</s>", True)])
        template = None if family else "{% for m in messages %}[{{ m.content }}]{% endfor %}["
        self.tokenizer = Tokenizer(Vocabulary(Path(), backend, {}, bos, frozenset([EOS]), template, Path(), family))
        self.script = iter(script.encode())
        self.sequences = []

    def sequence(self):
        self.sequences.append(ScriptedSequence(self))
        return self.sequences[-1]

    def submit(self, feeds, progress, **_):
        found = {sequence: Fed([sequence.feed(tokens, progress)], {}) for sequence, tokens in feeds.items()}
        return lambda: found


class ScriptedSequence:
    def __init__(self, model):
        self.model, self.tokens, self.feeds, self.closed = model, [], [], False

    def __len__(self):
        return len(self.tokens)

    def feed(self, tokens, progress=None):
        assert 0 < len(tokens) <= self.model.context - len(self)
        self.tokens += tokens
        self.feeds.append(tokens)
        if progress:
            progress(len(tokens))
        logits = np.zeros(self.model.vocab_size, np.float32)
        logits[next(self.model.script, EOS)] = 100
        logits[PADDING] = 200
        return logits

    def truncate(self, length):
        self.tokens = self.tokens[:length]

    def set_aside(self, count):
        self.tokens, self.aside = self.tokens[:-count], self.tokens[-count:]

    def restore(self):
        self.tokens.append(self.aside.pop(0))
        return True

    def close(self):
        self.closed = True


def test_text_streams_in_whole_characters_until_the_end_token():
    model = ScriptedModel("a中🙂", bos=BOS)
    generation = generate(model, "hi")
    assert generation.finish_reason is None
    assert list(generation) == ["a", "中", "🙂"]
    assert list(generation) == []
    assert generation.finish_reason == "stop"
    assert (generation.prompt_tokens, generation.tokens) == ([BOS, *b"hi"], list("a中🙂".encode()))
    assert model.sequences[0].closed


@pytest.mark.parametrize(("max_tokens", "text"), [(0, ""), (1, "a"), (2, "a\ufffd"), (3, "aé")])
def test_max_tokens(max_tokens, text):
    generation = generate(ScriptedModel("aébc"), "hi", max_tokens=max_tokens)
    assert ("".join(generation), generation.finish_reason) == (text, "length")


@pytest.mark.parametrize(
    ("stop", "pieces", "tokens"),
    [("bbc", ["a", "b"], 5), (["d", "bc"], ["a", "b", "b"], 5), (["bx", "de"], ["a", "b", "b", "bc", "d"], 6)],
)
def test_stop_strings(stop, pieces, tokens):
    generation = generate(ScriptedModel("abbbcd"), "hi", stop=stop)
    assert (list(generation), len(generation.tokens), generation.finish_reason) == (pieces, tokens, "stop")


def test_stop_string_on_the_last_token_is_a_stop():
    generation = generate(ScriptedModel("abc"), "hi", stop="b", max_tokens=2)
    assert ("".join(generation), generation.finish_reason) == ("a", "stop")


@pytest.mark.parametrize(
    ("script", "stop", "text", "content"),
    [
        (" <think>a.b</think>c.d", ".", " <think>a.b</think>c", "c"),
        ("<think>a\n</think>\n\nb\nc", "\n", "<think>a\n</think>\n\nb", "\n\nb"),
        ("<think>ab</think>cbc", "bc", "<think>ab</think>c", "c"),
        ("\nb", "\n", "", ""),
    ],
)
def test_stop_strings_apply_to_a_chats_content(script, stop, text, content):
    model = ScriptedModel(script)
    generation = generate(model, [{"role": "user", "content": "q"}], stop=stop)
    assert ("".join(generation), generation.message["content"], generation.finish_reason) == (text, content, "stop")


@pytest.mark.parametrize(
    ("prompt_end", "script", "content", "reasoning"),
    [
        ("<think>", "a</think>b</think>", "b</think>", "a"),
        ("<think>\n", "cut short", "", "cut short"),
        ("assistant\n", "<think>a</think>b", "b", "a"),
        ("</think>", "<think>a</think>b", "<think>a</think>b", None),
        ("assistant\n", "a</think>b", "a</think>b", None),
    ],
)
def test_reasoning_is_set_apart(prompt_end, script, content, reasoning):
    generation = generate(ScriptedModel(script), prompt_end)
    assert "".join(generation) == script
    assert (generation.message["content"], generation.message.get("reasoning_content")) == (content, reasoning)


def test_full_context_ends_the_answer_and_spoils_nothing():
    model = ScriptedModel("abcd")
    generation = generate(model, "x" * 30, max_tokens=10)
    assert ("".join(generation), generation.finish_reason) == ("ab", "length")
    with pytest.raises(ContextError, match="33 tokens.*holds 32"):
        generate(model, "x" * 33)
    assert "".join(generate(model, "x")) == "cd"


@pytest.mark.parametrize(("prompt", "fed"), [("[q][ab][r][", "][r]["), ("[q][", "["), ("[z][", "z]["), ("x", "x")])
def test_sequence_is_fed_only_what_it_lacks(prompt, fed):
    model = ScriptedModel("ab")
    sequence, done = model.sequence(), []
    assert "".join(generate(model, [{"role": "user", "content": "q"}], sequence=sequence)) == "ab"
    list(generate(model, prompt, sequence=sequence, progress=done.append))
    assert (bytes(sequence.tokens), bytes(sequence.feeds[-1])) == (prompt.encode(), fed.encode())
    assert sum(done) == len(prompt)
    assert model.sequences == [sequence] and not sequence.closed


def test_a_sequence_serves_one_model_and_one_answer_at_a_time():
    model = ScriptedModel("abcd")
    with pytest.raises(InputError, match="not one of this model's"):
        generate(model, "hi", sequence=ScriptedModel("").sequence())
    sequence = model.sequence()
    first, second = (generate(model, prompt, sequence=sequence) for prompt in ("hi", "ho"))
    assert (next(first), next(second), next(second)) == ("a", "b", "c")
    with pytest.raises(InputError, match="changed while this answer was using it"):
        next(first)


def test_abandoned_generation_frees_its_sequence():
    model = ScriptedModel("abcd")
    closed, dropped = generate(model, "hi"), generate(model, "hi")
    next(closed), next(dropped)
    closed.close()
    del dropped
    assert [sequence.closed for sequence in model.sequences] == [True, True]


@pytest.mark.parametrize(
    ("prompt", "options", "error", "message"),
    [
        ("", {}, InputError, "empty"),
        (None, {}, InputError, "Give a string, a list of token ids"),
        ("a" * 150_000, {}, ContextError, "150,001 tokens"),
        ("a", {"max_tokens": -1}, ConfigError, "max_tokens"),
        ("a", {"temperature": -1}, ConfigError, "temperature"),
        ("a", {"temprature": 1}, ConfigError, "no option temprature"),
        ("a", {"stop": [""]}, ConfigError, "stop"),
        ("a", {"stop": 5}, ConfigError, "stop"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bad_requests_fail_at_the_call(prompt, options, error, message):
    model = ScriptedModel("a", bos=BOS)
    with pytest.raises(error, match=message):
        generate(model, prompt, **options)
    assert model.sequences == []


@pytest.mark.parametrize(("name", "value", "message"), [("tokenizer", None, "no tokenizer"), ("vocab_size", 9, "97")])
def test_model_and_tokenizer_must_fit(name, value, message):
    model = ScriptedModel("a")
    setattr(model, name, value)
    with pytest.raises(CheckpointError, match=message):
        generate(model, "a")


def test_a_chat_drops_the_reasoning_of_earlier_turns(capsys, monkeypatch):
    model = ScriptedModel("why</think>yes", family="deepseek_v4")
    model.context = 256
    monkeypatch.setattr(run, "piped_lines", lambda: ["one", "two"])
    run.chat_from_pipe(lambda: nullcontext(model), None, {"thinking": True})
    assert capsys.readouterr().out == "why</think>yes\n\n"
    assert model.tokenizer.decode(model.sequences[0].tokens) == (
        "<｜begin▁of▁sentence｜><｜User｜>one<｜Assistant｜></think>yes<｜end▁of▁sentence｜><｜User｜>two<｜Assistant｜><think>"
    )


def test_raw_text_has_no_thinking_mode():
    with pytest.raises(ConfigError, match="list of messages"):
        generate(ScriptedModel(""), "hi", thinking=True)
