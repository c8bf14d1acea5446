import json
import os
import shutil
import struct

import gguf
import numpy as np
import pytest
from support.gguf_file import write_gguf
from support.gguf_shards import split_gguf

import vyrec
from vyrec.errors import CheckpointError
from vyrec.formats.sources import open_checkpoint

VOCABULARY = {
    "tokenizer.ggml.model": "gpt2",
    "tokenizer.ggml.pre": "deepseek-v3",
    "tokenizer.ggml.tokens": ["a", "b", "ab"],
    "tokenizer.ggml.merges": ["a b"],
}


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    return write_gguf(tmp_path_factory.mktemp("whole") / "m.gguf", "llama", num_hidden_layers=1)


@pytest.fixture
def shards(whole, tmp_path):
    paths = split_gguf(whole, tmp_path / "split" / "m.gguf", extra=VOCABULARY)
    assert len(paths) == 4
    return paths


def values_of(tensor, dtype):
    return np.fromfile(tensor.file, dtype, np.prod(tensor.shape), offset=tensor.offset).reshape(tensor.shape)


@pytest.mark.parametrize("bare_first", [False, True])
def test_any_shard_or_the_folder_opens_the_whole(whole, tmp_path, bare_first):
    shards, expected = split_gguf(whole, tmp_path / "m.gguf", bare_first=bare_first), gguf.GGUFReader(whole).tensors
    for source in (*shards, tmp_path):
        checkpoint = open_checkpoint(source)
        assert (checkpoint.path, checkpoint.metadata["general.architecture"]) == (shards[0], "llama")
        assert list(checkpoint.tensors) == [tensor.name for tensor in expected]
        for tensor in expected:
            np.testing.assert_array_equal(values_of(checkpoint.tensors[tensor.name], np.float32), tensor.data)


def test_shards_compile_plan_and_run(whole, shards, cli, monkeypatch):
    with vyrec.load(whole) as model:
        expected = model.sequence().feed([1, 2, 3])
    cli("compile", shards[2], "-o", "m.vyrec")
    monkeypatch.setattr("vyrec.driver.compiler.compile_source", lambda *_: pytest.fail("It was compiled again."))
    for source in ("m.vyrec", shards[3], shards[0].parent):
        with vyrec.load(source) as model:
            np.testing.assert_array_equal(model.sequence().feed([1, 2, 3]), expected)
            assert model.tokenizer.encode("abb") == [2, 1]
    plan = json.loads(cli("plan", shards[1], "--json").stdout)
    assert plan["parameters"] == sum(tensor.n_elements for tensor in gguf.GGUFReader(whole).tensors)
    shards[3].unlink()
    with pytest.raises(CheckpointError, match="00004-of-00004.gguf is missing"):
        vyrec.load("m.vyrec")


def patch(path, old, new):
    assert old in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(old, new))


def setting(key, code, value):
    return key.encode() + struct.pack(f"<I{code}", {"H": 2, "i": 5}[code], value)


FAULTS = {
    "is missing": lambda shards, whole: shards[2].unlink(),
    "ends at byte": lambda shards, whole: os.truncate(shards[2], shards[2].stat().st_size - 100),
    "ends early": lambda shards, whole: os.truncate(shards[2], 120),
    "is shard 2 of 4": lambda shards, whole: shutil.copy(shards[1], shards[2]),
    "is no shard": lambda shards, whole: shutil.copy(whole, shards[2]),
    "is shard 3 of 5": lambda shards, whole: patch(shards[2], *(setting("split.count", "H", n) for n in (4, 5))),
    "a model of 99 tensors": lambda shards, whole: patch(
        shards[2], *(setting("split.tensors.count", "i", n) for n in (len(gguf.GGUFReader(whole).tensors), 99))
    ),
    "repeats .* in m-00002": lambda shards, whole: patch(
        shutil.copy(shards[1], shards[2]), *(setting("split.no", "H", n) for n in (1, 2))
    ),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_the_faulty_shard_is_named(whole, shards, fault):
    FAULTS[fault](shards, whole)
    for source in filter(os.path.exists, (*shards, shards[0].parent)):
        with pytest.raises(CheckpointError, match=f"^[^ ]*m-00003-of-00004.gguf.*{fault}"):
            open_checkpoint(source)


def test_folder_without_its_first_shard(shards):
    shards[0].unlink()
    with pytest.raises(CheckpointError, match="m-00001-of-00004.gguf is missing"):
        open_checkpoint(shards[0].parent)


def test_renamed_shard(shards):
    with pytest.raises(CheckpointError, match="one of 4 shards.*NAME-00001-of-00004.gguf"):
        open_checkpoint(shards[0].rename(shards[0].with_name("m.gguf")))


def test_merged_file_may_keep_the_name_of_a_shard(whole, tmp_path):
    assert open_checkpoint(shutil.copy(whole, tmp_path / "m-00001-of-00004.gguf")).tensors


def test_integers_and_new_types_are_indexed(tmp_path):
    table = np.arange(6, dtype=np.int32).reshape(3, 2)
    writer = gguf.GGUFWriter(tmp_path / "m.gguf", "deepseek4", split_max_tensors=1)
    writer.add_tensor("table", table)
    writer.add_tensor("new", np.zeros(3, np.int8), raw_dtype=43)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    tensors = open_checkpoint(tmp_path).tensors
    assert (tensors["table"].encoding, tensors["new"].shape) == ("i32", (3,))
    np.testing.assert_array_equal(values_of(tensors["table"], np.int32), table)
