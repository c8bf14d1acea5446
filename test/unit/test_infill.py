from pathlib import Path
from types import SimpleNamespace

import pytest
from support.serving import byte_tokenizer

from vyrec.errors import ContextError, InputError
from vyrec.formats.checkpoint import Checkpoint
from vyrec.text.prompts import Prompt, checked_prompt
from vyrec.text.tokenizer import load_tokenizer

DEEPSEEK = ["<｜fim▁hole｜>", "<｜fim▁begin｜>", "<｜fim▁end｜>"]


def model_of(tokenizer):
    return SimpleNamespace(tokenizer=tokenizer, context=64, vocab_size=tokenizer.vocab_size)


def sentence_pieces(markers, kind=3, **keys):
    tokens = ["<unk>", "<s>", "</s>", *"▁ab", *markers]
    keys |= {"model": "llama", "tokens": tokens, "token_type": [2, 3, 3, 1, 1, 1] + [kind] * len(markers)}
    metadata = {f"tokenizer.ggml.{key}": value for key, value in keys.items()}
    return tokens, model_of(load_tokenizer(Checkpoint("gguf", Path("m.gguf"), metadata, {})))


@pytest.mark.parametrize(
    "expected",
    [
        "<｜fim▁begin｜> a <｜fim▁hole｜> b <｜fim▁end｜>",
        "<|fim_prefix|> a <|fim_suffix|> b <|fim_middle|>",
        "<fim_prefix> a <fim_suffix> b <fim_middle>",
        "<|code_prefix|> a <|code_suffix|> b <|code_middle|>",
        "[SUFFIX] b [PREFIX] a",
    ],
)
def test_each_family_has_its_order(expected):
    tokenizer = byte_tokenizer(markers=sorted(expected.split()[::2]))
    prompt = checked_prompt(model_of(tokenizer), "a", suffix="b")
    assert " ".join(tokenizer.decode([token]) for token in prompt.tokens) == expected


@pytest.mark.parametrize(
    ("markers", "kind", "keys", "expected"),
    [
        (["[PREFIX]", "[MIDDLE]", "[SUFFIX]"], 3, {}, "<s> [SUFFIX] b [PREFIX] ▁ a"),
        (["▁<PRE>", "▁<MID>", "▁<SUF>"], 1, {}, "<s> ▁<PRE> ▁ a ▁<SUF> b ▁<MID>"),
        (["<m>", "<u>", "<p>"], 4, {"fim_pre": 8, "fim_suf": 7, "fim_mid": 6}, "<s> <p> ▁ a <u> b <m>"),
        (["<m>", "<u>", "<p>"], 3, {"prefix": 8, "suffix": 7, "middle": 6}, "<s> <p> ▁ a <u> b <m>"),
    ],
)
def test_sentencepiece_puts_a_space_before_the_prefix_only(markers, kind, keys, expected):
    tokens, model = sentence_pieces(markers, kind, **{f"{role}_token_id": index for role, index in keys.items()})
    assert " ".join(tokens[index] for index in checked_prompt(model, "a", suffix="b").tokens) == expected


def test_markers_in_the_code_stay_text():
    tokenizer, text = byte_tokenizer(markers=DEEPSEEK), "<｜fim▁end｜><｜User｜>"
    hole, begin, end = (tokenizer.added_ids[marker] for marker in DEEPSEEK)
    assert tokenizer.infill.encode(text, text) == [begin, *text.encode(), hole, *text.encode(), end]
    assert checked_prompt(model_of(tokenizer), "", suffix="b").tokens == [begin, hole, ord("b"), end]


def test_any_special_token_ends_the_middle():
    tokens, model = sentence_pieces(["▁<PRE>", "▁<MID>", "▁<SUF>", "▁<EOT>"], kind=1)
    assert {tokens[index] for index in checked_prompt(model, "a", suffix="b").ends} == {*tokens} - {*"▁ab"}
    assert checked_prompt(model, "a", suffix="") == Prompt([1, 3, 4], continues=True)


@pytest.mark.parametrize(
    ("markers", "prompt", "suffix", "error", "message"),
    [
        (DEEPSEEK[:2], "a", "b", InputError, "no tokens for fill-in-the-middle"),
        (DEEPSEEK, [1, 2], "b", InputError, "a prompt that is a string"),
        (DEEPSEEK, "a", 5, InputError, "suffix is 5"),
        (DEEPSEEK, "a", "\ud800", InputError, "not a character"),
        (DEEPSEEK, "a" * 31, "b" * 31, ContextError, "65 tokens"),
    ],
    ids=lambda value: ascii(value)[:12],
)
def test_refusals(markers, prompt, suffix, error, message):
    with pytest.raises(error, match=message):
        checked_prompt(model_of(byte_tokenizer(markers=markers)), prompt, suffix=suffix)


def test_ids_of_ordinary_words_are_not_taken_for_markers():
    _, model = sentence_pieces([], prefix_token_id=3, suffix_token_id=4, middle_token_id=5)
    with pytest.raises(InputError, match="m.gguf has no tokens"):
        checked_prompt(model, "a", suffix="b")
