import base64
import json
from pathlib import Path

import pytest
import tokenizers
from hypothesis import given
from hypothesis import strategies as st
from support.chat_tokenizers import chat_tokenizer
from tokenizers import decoders, models, pre_tokenizers, processors

from vyrec.errors import CheckpointError, ContextError, InputError
from vyrec.formats.checkpoint import Checkpoint
from vyrec.text import codec
from vyrec.text.streaming import StreamDecoder
from vyrec.text.tokenizer import load_tokenizer
from vyrec.text.vocabularies.byte_level import GPT2, byte_level_bpe, spell
from vyrec.text.vocabularies.gguf_metadata import WORD_RULES

PIECES = [*(bytes([byte]) for byte in range(256)), b"hi", b" hi", b"12", b"a\xe4"]
TOKENS = [*map(spell, PIECES), "<s>", "</s>", "<|im_end|>"]
MERGES = [("h", "i"), ("Ġ", "hi"), ("1", "2")]
HI, SPACE_HI, TWELVE, _, BOS, EOS, END_OF_TURN = range(256, 263)
TEXT = "  hi  there\n\n\tfür 中文 🙂 12345 it's\r\n"


def hub_tokenizer(folder, backend=None, config=None, **files):
    if backend:
        backend.save(str(folder / "tokenizer.json"))
    for name, content in files.items():
        (folder / f"{name}.json").write_text(json.dumps(content))
    return load_tokenizer(Checkpoint("hub", folder / "config.json", config or {}, {}))


def gguf_tokenizer(architecture="llama", **changes):
    keys = {
        "model": "gpt2",
        "pre": "gpt-2",
        "tokens": TOKENS,
        "merges": [" ".join(merge) for merge in MERGES],
        "token_type": [4 if token == "ü" else 1 for token in TOKENS[:-3]] + [3, 3, 3],
        "bos_token_id": BOS,
        "eos_token_id": EOS,
    }
    metadata = {f"tokenizer.ggml.{key}": value for key, value in (keys | changes).items() if value is not None}
    return load_tokenizer(Checkpoint("gguf", Path("m.gguf"), metadata | {"general.architecture": architecture}, {}))


@pytest.fixture
def backend():
    ids = {token: index for index, token in enumerate(TOKENS)}
    return byte_level_bpe(ids, MERGES, GPT2, [(token, True) for token in TOKENS[-3:]])


def test_tokenizer_json_decides_whatever_the_class(tmp_path, backend):
    expected = backend.encode(TEXT).ids
    backend.enable_truncation(2)
    backend.enable_padding(length=100)
    tokenizer = hub_tokenizer(tmp_path, backend, tokenizer_config={"tokenizer_class": "LlamaTokenizerFast"})
    assert tokenizer.encode(TEXT) == expected
    assert tokenizer.decode(expected) == TEXT


@pytest.mark.parametrize(
    ("processor", "setting", "prefix"),
    [(True, None, [BOS]), (False, True, [BOS]), (True, False, []), (False, None, [])],
)
def test_only_prompts_get_a_bos(tmp_path, backend, processor, setting, prefix):
    if processor:
        backend.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", BOS)])
    settings = {"bos_token": {"content": "<s>"}, "add_bos_token": setting}
    tokenizer = hub_tokenizer(tmp_path, backend, tokenizer_config=settings)
    assert tokenizer.encode("hi") == [HI]
    assert tokenizer.encode_prompt("hi") == [*prefix, HI]
    assert tokenizer.encode_prompt("<s>hi") == [BOS, HI]


def test_end_ids_come_from_every_config(tmp_path, backend):
    files = {"generation_config": {"eos_token_id": [2, 3]}, "tokenizer_config": {"eos_token": "</s>"}}
    assert hub_tokenizer(tmp_path, backend, {"eos_token_id": 0}, **files).end_ids == {0, 2, 3, EOS}


def test_no_tokenizer(tmp_path, backend):
    assert hub_tokenizer(tmp_path) is None
    assert gguf_tokenizer(model="no_vocab") is None
    backend.save(str(tmp_path / "tokenizer.json"))
    assert load_tokenizer(Checkpoint("hub", tmp_path / "other-model.json", {}, {})) is None


@pytest.mark.parametrize("name", ["tokenizer.json", "tiktoken.model", "tekken.json", "tokenizer.model"])
def test_damaged_tokenizer_file(tmp_path, name):
    (tmp_path / name).write_text("{ nonsense")
    with pytest.raises(CheckpointError, match=name):
        hub_tokenizer(tmp_path)


def test_tiktoken_keeps_ranks_and_special_ids(tmp_path):
    lines = (f"{base64.b64encode(piece).decode()} {rank}\n" for rank, piece in enumerate(PIECES))
    (tmp_path / "tiktoken.model").write_text("".join(lines))
    added = {"260": {"content": "[BOS]", "special": True}, "265": {"content": "[EOS]", "special": True}}
    tokenizer = hub_tokenizer(tmp_path, tokenizer_config={"added_tokens_decoder": added, "eos_token": "[EOS]"})
    assert tokenizer.encode("[BOS]hi his123[EOS]") == [260, HI, SPACE_HI, ord("s"), TWELVE, ord("3"), 265]
    assert tokenizer.decode(tokenizer.encode(TEXT + "[EOS]")) == TEXT + "[EOS]"
    assert (tokenizer.end_ids, tokenizer.vocab_size) == ({265}, 266)


@pytest.mark.parametrize("pre", WORD_RULES)
def test_gguf_text_survives_a_round_trip(pre):
    tokenizer = gguf_tokenizer(pre=pre)
    text = f"<s>{TEXT}{'a' * 150_000}"
    assert tokenizer.decode(tokenizer.encode(text)) == text


def test_granite_does_not_cut_between_digits():
    assert gguf_tokenizer(pre="refact").encode("12") == [ord("1"), ord("2")]
    assert gguf_tokenizer("granitemoe", pre="refact").encode("12") == [TWELVE]


def test_the_tokens_that_pad_a_gguf_vocabulary_have_no_text():
    padded = gguf_tokenizer(tokens=[*TOKENS, "[PAD263]", "[PAD264]"], token_type=[1] * BOS + [3, 3, 3, 5, 5])
    assert padded.decode([HI, 263, END_OF_TURN, 264]) == "hi<|im_end|>"
    assert padded.token_bytes(263) == b""


def test_gguf_bos_and_end_ids():
    assert gguf_tokenizer(eot_token_id=7).end_ids == {7, EOS, END_OF_TURN}
    assert gguf_tokenizer().automatic_bos is None
    assert gguf_tokenizer(add_bos_token=True).automatic_bos == BOS
    assert gguf_tokenizer(pre="llama-bpe").automatic_bos == BOS


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model": "t5"}, "model is 't5'"),
        ({"pre": "viking"}, "pre is 'viking'"),
        ({"pre": None}, "pre is missing"),
        ({"merges": None}, "merges is missing"),
        ({"merges": ["no such"]}, "disagree"),
    ],
)
def test_unsupported_gguf_tokenizer(changes, message):
    with pytest.raises(CheckpointError, match=f"m.gguf.*{message}"):
        gguf_tokenizer(**changes)


def test_bad_input():
    tokenizer = gguf_tokenizer()
    with pytest.raises(InputError, match="udcff"):
        tokenizer.encode("a\udcff")
    with pytest.raises(InputError, match="bytes"):
        tokenizer.encode(b"a")
    with pytest.raises(InputError, match="token ids"):
        tokenizer.decode([-1])


def stream(decode, ids, after=()):
    decoder = StreamDecoder(decode, after)
    return [*map(decoder.push, ids), decoder.finish()]


BYTES = gguf_tokenizer()


@given(st.lists(st.sampled_from([0x61, 0xB8, 0xAD, 0xE4, 0xF0, 0xFF, 259, EOS, 999])))
def test_stream_equals_decoding_at_once(ids):
    assert "".join(stream(BYTES.decode, ids)) == BYTES.decode(ids)


@pytest.mark.parametrize("unit", [[0xFF], [0xE4], [0xF0, 0x9F, 0x99], [999], [0xB8, 0xAD, 259], [*"\ufffd".encode()]])
def test_a_run_that_ends_no_character_takes_linear_work(unit):
    def decode(ids):
        assert len(ids) < 40
        return BYTES.decode(ids)

    for count in range(100, 120):
        ids = [0xE4, *unit * count, *"中a".encode()]
        assert "".join(stream(decode, ids)) == BYTES.decode(ids)


@pytest.mark.parametrize("text", ["1234567890" * 200_000, "中" * 300_000, "<｜User｜>" * 30_000], ids=range(3))
def test_a_prompt_far_over_the_context_is_refused_from_its_first_slices(tmp_path, monkeypatch, text):
    tokenizer, encode, sizes = chat_tokenizer(tmp_path, "v4"), codec.encode_with, []
    monkeypatch.setattr(codec, "encode_with", lambda *given: sizes.append(len(given[1])) or encode(*given))
    with pytest.raises(ContextError, match="longer than the context holds .40,000"):
        tokenizer.encode_chat([{"role": "user", "content": text}], context=40_000)
    assert max(sizes) <= codec.SLICE_CHARACTERS and sum(sizes) < 400_000


def test_a_long_prompt_that_just_fits_is_not_refused(tmp_path):
    tokenizer = chat_tokenizer(tmp_path, "v4")
    assert len(tokenizer.encode_prompt("<｜User｜>" * 30_000 + "a<｜Assistant｜>" * 9000, context=48_000)) == 48_000


def test_stream_gives_whole_characters_as_early_as_it_can():
    assert stream(BYTES.decode, [259, 0xB8, 0xAD, *"🙂".encode()]) == ["a", "", "中", "", "", "", "🙂", ""]


def test_stream_keeps_sentencepiece_spaces_and_bytes(tmp_path):
    ids = {"▁a": 0, "<0xC3>": 1, "<0xA9>": 2}
    backend = tokenizers.Tokenizer(models.BPE(ids, [], byte_fallback=True))
    backend.pre_tokenizer = pre_tokenizers.Metaspace()
    backend.decoder = decoders.Sequence(
        [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", left=1)]
    )
    decode = hub_tokenizer(tmp_path, backend).decode
    assert "".join(stream(decode, [0, 0, 1, 2, 1, 2], after=[0])) == " a aéé"
    assert "".join(stream(decode, [1, 2, 0], after=[0, 1, 2])) == "é a"
