import json
import math
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from support.serving import byte_tokenizer

import vyrec
from vyrec.formats.checkpoint import Checkpoint
from vyrec.text.tokenizer import Tokenizer, load_tokenizer
from vyrec.tools import perplexity
from vyrec.tools.perplexity import chunks_of

TEXT = "The quick brown fox\njumps over the lazy dog.\n" * 24


def test_the_second_half_of_each_whole_chunk_is_scored(cli, tiny, tmp_path):
    (file := tmp_path / "text").write_text(TEXT, "utf-8-sig", newline="\r\n")
    found = json.loads(cli("perplexity", tiny, "--file", file, "--json").stdout)
    with vyrec.load(tiny, context=512) as model:
        chunks = np.reshape(model.tokenizer.encode(TEXT)[:1024], (2, 512))
        logits = np.array([model.sequence().feed(chunk, all_logits=True)[256:511] for chunk in chunks], np.float64)
    losses = np.log(np.exp(logits).sum(-1)) - np.take_along_axis(logits, chunks[:, 257:, None], -1)[..., 0]
    expected = math.exp(losses.mean())
    error = expected * losses.std() / math.sqrt(509)
    assert found == pytest.approx(
        {"perplexity": expected, "standard_error": error, "chunks": 2, "context": 512, "scored_tokens": 510}, rel=1e-5
    )
    first = cli("perplexity", tiny, "--file", file, "--chunks", 1).stdout.split()
    assert float(first[1]) == pytest.approx(math.exp(losses[0].mean()), rel=1e-5)


def test_a_bos_replaces_the_first_token_of_each_chunk():
    tokenizer = Tokenizer(replace(byte_tokenizer()._vocabulary, automatic_bos=257))
    assert chunks_of(tokenizer, "abcdefghi", 4, None, "") == [[257, *b"abc"], [257, *b"efg"]]


@pytest.mark.parametrize(("text", "read"), [("a\n\n", "a\n"), ("<｜User｜>\\n", "<｜User｜>\\n")])
def test_the_text_is_plain_and_loses_its_last_line_break(text, read):
    assert chunks_of(byte_tokenizer(), text, 1, None, "") == [[byte] for byte in read.encode()]


def test_granites_gguf_file_is_cut_as_llama_cpp_cuts_it():
    keys = {"model": "gpt2", "pre": "refact", "tokens": ["1", "Ġ", "ĠĠ"], "merges": ["Ġ Ġ"]}
    metadata = {f"tokenizer.ggml.{key}": value for key, value in keys.items()} | {"general.architecture": "granitemoe"}
    file = Checkpoint("gguf", Path("m.gguf"), metadata, {})
    assert load_tokenizer(file).encode("  1") == [1, 1, 0]
    assert perplexity.codec_for(SimpleNamespace(checkpoint=file)).encode("  1") == [2, 0]


def test_slices_lose_no_text(monkeypatch):
    monkeypatch.setattr(perplexity, "SLICE", 3)
    assert bytes(perplexity.tokens_of(byte_tokenizer(), TEXT)) == TEXT[:-1].encode()


@pytest.mark.parametrize(
    ("content", "flags", "message"),
    [
        (b"a\n", [], "text has 1 tokens, but a chunk takes 512"),
        (b"\xef\xbb\xbfabc\n", ["--context", 8], "text has 3 tokens, but a chunk takes 8"),
        (b"\xff", [], "text is not UTF-8"),
        (b"abc", ["--context", 2], "Give at least 8"),
    ],
)
def test_refusals(cli, tiny, tmp_path, content, flags, message):
    (file := tmp_path / "text").write_bytes(content)
    assert message in cli("perplexity", tiny, "--file", file, *flags, code=1).stderr
