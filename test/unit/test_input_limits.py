"""Misspelt keys, headers that break their specification, and the limits of docs/spec/limits.md."""

import json
import os
import struct
import tracemalloc
from pathlib import Path

import pytest
from support import VARIANTS, write_gguf

import vyrec
from vyrec.driver.loading.artifacts import artifact_for
from vyrec.driver.options import Options
from vyrec.driver.sources.opening import open_source
from vyrec.formats.checkpoint import Checkpoint
from vyrec.formats.sources import open_checkpoint
from vyrec.models import Ds4FlashConfig, build_model
from vyrec.models.families import FAMILIES, family_of

U8, U32, BOOL, STRING, ARRAY = 0, 4, 7, 8, 9
LARGE_FILE = 8 << 30


def text(content):
    return struct.pack("<Q", len(content)) + content.encode()


def key(name, kind, value):
    return text(name) + struct.pack("<I", kind) + value


def array(kind, count):
    return struct.pack("<IQ", kind, count)


def vector(name, length, offset):
    return text(name) + struct.pack("<IQIQ", 1, length, 0, offset)


def gguf(keys=(), tensors=(), counts=None):
    return b"GGUF" + struct.pack("<IQQ", 3, *(counts or (len(tensors), len(keys)))) + b"".join([*keys, *tensors])


def entry(begin, dtype="F32", shape=(2,)):
    return json.dumps({"dtype": dtype, "shape": shape, "data_offsets": [begin, begin + 8]})


def write_safetensors(folder, header):
    (folder / "config.json").write_text("{}")
    (folder / "model.safetensors").write_bytes(text(header) + bytes(16))
    return folder


def check_toml(path, content):
    path.write_text(content)
    Ds4FlashConfig(**open_source(path, Options(), download=False)[0].sizes)


def config_of(folder, config):
    (folder / "config.json").write_text(json.dumps(config))
    checkpoint = open_checkpoint(folder)
    return family_of(checkpoint).read(checkpoint)


@pytest.mark.parametrize(
    ("content", "cure"),
    [
        ("[modle]", "Did you mean model?"),
        ("[model]\n[Compile]", "Did you mean compile?"),
        ("[model]\nhiden_dim = 8", "Did you mean hidden_dim?"),
        ("[model]\nsorce = '.'", "Did you mean source?"),
        ("[model]\nthreads = 2", "Move it to [compile]."),
        ("[model]\n[compile]\ngpu-memory = 1", "Did you mean gpu_memory?"),
        ("[model]\n[compile]\nzzz = 1", "speculate, draft, tuned."),
    ],
)
def test_a_misspelt_toml_key_gets_the_nearest_right_one(tmp_path, content, cure):
    with pytest.raises(vyrec.ConfigError) as caught:
        check_toml(tmp_path / "config.toml", content)
    assert str(caught.value).endswith(cure)


@pytest.mark.parametrize("wrong", ["rope_thetta", "Rope_Theta", "rope-theta", "rope_theta "])
def test_a_misspelt_json_key_does_not_leave_a_default_in_force(tmp_path, wrong):
    config = {wrong if name == "rope_theta" else name: value for name, value in VARIANTS["llama"].items()}
    with pytest.raises(vyrec.ConfigError, match=f'"{wrong}" is not a key.*Did you mean rope_theta'):
        config_of(tmp_path, config)
    assert config_of(tmp_path, config | {"rope_theta": 7.0, "attention_dropout": 0}).rope_theta == 7


def test_no_key_of_one_family_is_taken_for_a_misspelling_by_another():
    families = {family for (kind, _), family in FAMILIES.items() if kind == "hub"}
    keys = {name for family in families for name in family.model_fields}
    for family in families:
        foreign = dict.fromkeys(keys - family.model_fields.keys())
        assert foreign.keys() <= family.entries(Checkpoint("hub", Path(), foreign, {})).keys()


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("#\n" * 40_000, "limit is 65,536"),
        ("[model]\n" + "a." * 30_000 + "a = 1", "line 2 has over 2,000"),
        ("[model]\nhidden_dim" + ".a" * 990 + " = 1", "over 32 deep"),
    ],
    ids=["file", "line", "depth"],
)
def test_limits_of_toml(tmp_path, content, words):
    with pytest.raises(vyrec.ConfigError, match=f"config.toml.*{words}"):
        check_toml(tmp_path / "config.toml", content)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        (lambda: {"notes": "x" * (4 << 20)}, "limit is 4,194,304"),
        (lambda: {"hidden_size": json.loads("[" * 40 + "]" * 40)}, "over 32 deep"),
        (lambda: dict.fromkeys(map(str, range(4096))), "over 4,096 keys"),
        (lambda: {"layer_types": [0] * 100_000}, "layer_types.0 is 0"),
    ],
    ids=["file", "depth", "keys", "faults"],
)
def test_limits_of_json(tmp_path, changes, words):
    with pytest.raises(vyrec.ConfigError, match=words):
        config_of(tmp_path, VARIANTS["llama"] | changes())


BAD_GGUF = {
    "tensors are announced": gguf(counts=(1 << 30, 0)),
    "metadata keys are announced": gguf(counts=(0, 1 << 30)),
    "at bytes, .* array items are announced": gguf([key("bytes", ARRAY, array(U8, 1 << 30))]),
    "at words, .* array items are announced": gguf([key("words", ARRAY, array(STRING, 1 << 29))]),
    "inner arrays are announced": gguf([key("a", ARRAY, array(ARRAY, 1 << 20))]),
    "nested too deeply": gguf([key("a", ARRAY, array(ARRAY, 1) * 40)]),
    "passes the limit of 268,435,456 bytes": gguf([key("a", STRING, struct.pack("<Q", 1 << 32))]),
    "over 65,535 characters": gguf([key("a" * 65536, U8, b"\0")]),
    "lists a twice": gguf([key("a", U8, b"\0")] * 2),
    "neither 0 nor 1": gguf([key("a", BOOL, b"\2")]),
    "alignment is 12": gguf([key("general.alignment", U32, struct.pack("<I", 12))]),
    "quantization_version is 3": gguf([key("general.quantization_version", U32, struct.pack("<I", 3))]),
    "a does not start at a multiple of 32": gguf(tensors=[vector("a", 8, 4)]),
    "b overlaps a": gguf(tensors=[vector("b", 8, 32), vector("a", 9, 0)]),
    "little-endian": b"GGUF" + struct.pack(">IQQ", 3, 0, 0),
}


@pytest.mark.parametrize("words", BAD_GGUF)
def test_a_bad_header_of_a_large_gguf_file_takes_little_memory(tmp_path, words):
    (path := tmp_path / "m.gguf").write_bytes(BAD_GGUF[words])
    os.truncate(path, LARGE_FILE)
    tracemalloc.start()
    try:
        with pytest.raises(vyrec.CheckpointError, match=f"m.gguf.*{words}"):
            open_checkpoint(path)
        assert tracemalloc.get_traced_memory()[1] < 16 << 20
    finally:
        tracemalloc.stop()


def test_an_embedding_that_is_no_matrix(tmp_path):
    scalar = text("token_embd.weight") + struct.pack("<IIQ", 0, 0, 0)
    (path := tmp_path / "m.gguf").write_bytes(gguf([key("general.architecture", STRING, text("llama"))], [scalar]))
    os.truncate(path, 1000)
    with pytest.raises(vyrec.CheckpointError, match=r"token_embd.weight has shape \[\]"):
        build_model(open_checkpoint(path))


def test_older_gguf_keys(tmp_path):
    def read(metadata):
        checkpoint = open_checkpoint(write_gguf(tmp_path / "m.gguf", "llama", metadata=metadata))
        return family_of(checkpoint).read(checkpoint)

    older = read({"rope.scale_linear": 4.0, "tensor_data_layout": "Meta AI original pth"})
    assert older.decoder() == read({"rope.scaling.factor": 4.0}).decoder() != read({}).decoder()
    with pytest.raises(vyrec.ConfigError, match='tensor_data_layout is "other"'):
        read({"tensor_data_layout": "other"})


BAD_SAFETENSORS = {
    "lists a twice": f'{{"a": {entry(0)}, "a": {entry(8)}}}',
    "b overlaps a": f'{{"a": {entry(0)}, "b": {entry(4)}}}',
    "a has no valid": f'{{"a": {entry(0, shape=[10**4000] * 2)}}}',
    "b has no valid": f'{{"b": {entry(0, shape=[2] + [1] * 32)}}}',
    "over 2,097,152 JSON values": '{"a": [' + "[]," * (1 << 20) + "0]}",
}


@pytest.mark.parametrize("words", BAD_SAFETENSORS)
def test_a_bad_safetensors_header(tmp_path, words):
    with pytest.raises(vyrec.CheckpointError, match=f"model.safetensors.*{words}"):
        open_checkpoint(write_safetensors(tmp_path, BAD_SAFETENSORS[words]))


@pytest.mark.parametrize("dtype", ["f32", "Q8_0", "MXFP4"])
def test_a_dtype_that_safetensors_lacks_is_not_read_as_a_format(tmp_path, dtype):
    tensor = open_checkpoint(write_safetensors(tmp_path, f'{{"a": {entry(0, dtype, [64])}}}')).tensors["a"]
    with pytest.raises(vyrec.CheckpointError, match=f"a is stored as DTYPE {dtype.upper()}"):
        _ = tensor.format


def test_safetensors_may_have_padding_scalars_and_empty_tensors(tmp_path):
    empty = json.dumps({"dtype": "F32", "shape": [0, 3], "data_offsets": [8, 8]})
    header = f'{{"b": {entry(8)}, "empty": {empty}, "scalar": {entry(0, "I64", [])}, "__metadata__": {{}}}}   '
    assert list(open_checkpoint(write_safetensors(tmp_path, header)).tensors) == ["b", "empty", "scalar"]


def test_paths_may_hold_a_tilde_spaces_accents_and_brackets(tiny, cli, tmp_path, monkeypatch):
    compiled = artifact_for(*open_source(tiny, Options(), download=False))
    monkeypatch.setenv("HOME", str(tmp_path))
    (home := tmp_path / "mes modèles [1]").mkdir()
    (home / "modèle").symlink_to(tiny)
    (home / "config.toml").write_text("[model]\nsource = '~/mes modèles [1]/modèle'", "utf-8")
    cli("run", "~/mes modèles [1]/config.toml", "--prompt", "a", "--max-tokens", 1)
    monkeypatch.setattr("vyrec.driver.compiler.compile_source", lambda *_: compiled)
    cli("compile", "~/mes modèles [1]/modèle", "-o", "~/mes modèles [1]/compilé")
    assert (home / "compilé" / "manifest.json").exists() and not any(Path().iterdir())


def test_a_prompt_file_is_utf8_with_or_without_a_mark(tiny, cli, monkeypatch):
    asked = []
    monkeypatch.setattr("vyrec.engine.conversation.Conversation.remember", lambda _, text, answer: asked.append(text))
    for encoding in ("utf-8", "utf-8-sig"):
        cli("run", tiny, "--max-tokens", 1, stdin="Größe\r\n".encode(encoding))
    for encoding in ("cp1252", "utf-16"):
        assert "Save it as UTF-8" in cli("run", tiny, stdin="Größe\r\n".encode(encoding), code=1).stderr
    cli("run", tiny, "--max-tokens", 1, stdin="Größe\rGröße\r".encode())
    assert asked == ["Größe"] * 4


def test_a_json_config_with_a_comment_is_not_taken_for_ir(cli):
    Path("config.json").write_text("// mine\n{}")
    assert "config.json is not valid JSON" in cli("compile", "config.json", code=1).stderr
