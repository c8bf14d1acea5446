"""SentencePiece from GGUF and from tokenizer.model, Mistral's tekken.json, and the word rules that GGUF names."""

import base64
import json
import struct
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from vyrec.errors import CheckpointError
from vyrec.formats.checkpoint import Checkpoint
from vyrec.server.completions import added_length
from vyrec.text.streaming import StreamDecoder
from vyrec.text.tokenizer import load_tokenizer
from vyrec.text.vocabularies.byte_level import TEKKEN, byte_level_bpe, spell
from vyrec.text.vocabularies.gguf_metadata import WORD_RULES

WORDS = {"▁▁": -1e9, "▁▁▁": -1e9, "ab": -3.0, "bc": -1.0, "▁a": -2.0, "<s": -4.0, '{"': -5.0}
PIECES = [
    *(("<unk>", 0.0, 2), ("<s>", 0.0, 3), ("</s>", 0.0, 3), ("<x>", 0.0, 4)),
    *((f"<0x{byte:02X}>", 0.0, 6) for byte in range(256)),
    *((text, score, 1) for text, score in WORDS.items()),
    *((letter, -100.0, 1) for letter in '▁abcs<>{"'),
]
TURNS = "{% for m in messages %}<s>{{ m.content }}</s>{% endfor %}"


def from_gguf(pieces=PIECES, template=TURNS, **keys):
    tokens, scores, kinds = map(list, zip(*pieces, strict=True))
    keys = {"model": "llama", "tokens": tokens, "scores": scores, "token_type": kinds} | keys
    metadata = {f"tokenizer.ggml.{key}": value for key, value in keys.items()} | {"tokenizer.chat_template": template}
    return load_tokenizer(Checkpoint("gguf", Path("m.gguf"), metadata, {}))


def from_folder(folder, config=None, **files):
    for name, content in files.items():
        (folder / f"{name}.json").write_text(json.dumps(content))
    return load_tokenizer(Checkpoint("hub", folder / "config.json", config or {}, {}))


def nested(number, content):
    return bytes([number << 3 | 2, len(content)]) + content


def write_model(folder, model_type=2, trims=0):
    pieces = (nested(1, text.encode()) + struct.pack("<BfBB", 0x15, score, 0x18, kind) for text, score, kind in PIECES)
    specs = nested(2, bytes([0x18, model_type])) + nested(3, bytes([0x20, trims]))
    (folder / "tokenizer.model").write_bytes(b"".join(nested(1, piece) for piece in pieces) + specs)


def spelt(ids, pieces=PIECES):
    return " ".join(pieces[index][0] for index in ids)


@pytest.mark.parametrize(
    ("text", "pieces"),
    [
        ("", ""),
        ("abc", "▁a bc"),
        ("cab", "▁ c ab"),
        (" a", "▁ ▁a"),
        ("c     c", "▁ c ▁▁▁ ▁▁ c"),
        ("é\n", "▁ <0xC3> <0xA9> <0x0A>"),
        ("a<x>a</s>b", "▁a <x> ▁a </s> ▁ b"),
    ],
)
def test_pieces_merge_by_score(tmp_path, text, pieces):
    write_model(tmp_path)
    for tokenizer in (from_gguf(), from_folder(tmp_path)):
        assert spelt(tokenizer.encode(text)) == pieces
        assert (tokenizer.automatic_bos, tokenizer.end_ids) == (1, {2})
        assert "<" in text or tokenizer.decode(tokenizer.encode(text)) == text


@pytest.mark.parametrize(
    ("keys", "pieces"),
    [
        ({}, "<s> ▁a </s> <s> ▁ <s > </s>"),
        ({"add_space_prefix": False}, "<s> a </s> <s> <s > </s>"),
        ({"metaspace.prepend_scheme": "first"}, "<s> a </s> <s> <s > </s>"),
    ],
)
def test_a_message_that_spells_a_marker_keeps_the_spaces_of_any_other(keys, pieces):
    assert spelt(from_gguf(**keys).encode_chat([{"role": "user", "content": text} for text in ("a", "<s>")])) == pieces


def test_mistral_gets_no_second_space_after_its_markers():
    pieces = [*PIECES, ("[INST]", 0.0, 3), ("[/INST]", 0.0, 3)]
    ids = from_gguf(pieces, "mistral-v3").encode_chat([{"role": "user", "content": "a"}])
    assert spelt(ids, pieces) == "<s> [INST] ▁a [/INST]"


SCORED = from_gguf()


@given(st.lists(st.sampled_from([*(4 + byte for byte in b"\n\xe4\xb8\xad\xff"), *SCORED.encode("a  b</s>"), 999])))
def test_streams_and_token_bytes_agree_with_decoding(ids):
    decoder = StreamDecoder(SCORED.decode)
    text = b"".join(map(SCORED.token_bytes, ids)).decode(errors="replace").removeprefix(" ")
    assert "".join(map(decoder.push, ids)) + decoder.finish() == SCORED.decode(ids) == text


def test_offsets_into_a_prompt_leave_out_its_bos_and_first_space():
    assert added_length(SCORED, SCORED.encode_prompt("a b"), "a b") == len("<s> ")


def test_a_constraint_forces_whole_pieces():
    constraint, ids = SCORED.constraint([], schema={"const": {"ab": "é"}}), []
    while (token := int(constraint.restrict(np.zeros(SCORED.vocab_size, np.float32)).argmax())) not in SCORED.end_ids:
        constraint.accept(token)
        ids.append(token)
    assert json.loads(SCORED.decode(ids)) == {"ab": "é"} and " ab " in spelt(ids)


def test_a_folders_settings_apply_to_its_model_file(tmp_path):
    write_model(tmp_path, trims=1)
    added = {str(len(PIECES) + 1): {"content": "<|im_end|>", "special": True}}
    settings = {"legacy": False, "add_bos_token": False, "added_tokens_decoder": added}
    files = {"added_tokens": {"<y>": len(PIECES)}, "chat_template": {"chat_template": "<|im_end|>"}}
    tokenizer = from_folder(tmp_path, {"text_config": {"eos_token_id": [7, 8]}}, tokenizer_config=settings, **files)
    assert spelt(tokenizer.encode_prompt("a   a<x>a")) == "▁a ▁a <x> a"
    assert (tokenizer.encode("<y>"), tokenizer.end_ids) == ([len(PIECES)], {2, 7, 8, len(PIECES) + 1})


def test_other_sentencepiece_models_are_refused(tmp_path):
    write_model(tmp_path, model_type=1)
    with pytest.raises(CheckpointError, match="tokenizer.model is not BPE"):
        from_folder(tmp_path)


def test_tekken_puts_special_tokens_first_and_cuts_its_vocabulary(tmp_path):
    tokens = [*(bytes([byte]) for byte in range(256)), b"hi", b" hi", b"ho"]
    vocab = [{"rank": rank, "token_bytes": base64.b64encode(token).decode()} for rank, token in enumerate(tokens)]
    sizes = {"default_num_special_tokens": 30, "default_vocab_size": 288}
    tokenizer = from_folder(
        tmp_path, tekken={"config": sizes | {"pattern": TEKKEN.patterns[0], "version": "v7"}, "vocab": vocab}
    )
    assert tokenizer.encode("ho hi<SPECIAL_29>") == [30 + ord("h"), 30 + ord("o"), 287, 29]
    assert tokenizer.encode_chat([{"role": role, "content": "hi"} for role in ("system", "user")]) == [
        1,
        17,
        286,
        18,
        3,
        286,
        4,
    ]
    assert (tokenizer.end_ids, tokenizer.vocab_size) == ({2}, 288)


@pytest.mark.parametrize(
    ("pre", "words"),
    [
        ("qwen2", "It|'s| aBe|\u0301|1|2|3|4|.\n|/"),
        ("qwen35", "It|'s| aBe\u0301|1|2|3|4|.\n|/"),
        ("glm4", "It|'s| aBe|\u0301|123|4|.\n|/"),
        ("tekken", "It|'s| a|Be\u0301|1|2|3|4|.\n/"),
        ("tekken-num3", "It|'s| a|Be\u0301|1|234|.\n/"),
        ("gpt-4o", "It's| a|Be\u0301|123|4|.\n/"),
    ],
)
def test_word_rules(pre, words):
    cuts = byte_level_bpe({}, [], WORD_RULES[pre], []).pre_tokenizer.pre_tokenize_str(words.replace("|", ""))
    assert [word for word, _ in cuts] == [spell(word.encode()) for word in words.split("|")]


@pytest.mark.parametrize(
    ("controls", "ends"),
    [(["<|user|>"], []), (["<|user|>", "<|observation|>"], [0, 1]), (["<|im_start|>", "<|endoftext|>"], [1])],
)
def test_gguf_turn_ends_and_normalisation(controls, ends):
    pieces = [*((text, 0.0, 3) for text in controls), *((spell(bytes([byte])), 0.0, 1) for byte in range(256))]
    tokenizer = from_gguf(pieces, model="gpt2", pre="qwen2", merges=[], **{"normalizer.nfc": True})
    assert (sorted(tokenizer.end_ids), tokenizer.decode(tokenizer.encode("e\u0301"))) == (ends, "é")
