"""Files that change during a compile, a load or a step."""

import gc
import os
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from numpy.testing import assert_array_equal
from support import write_gguf, write_hub
from support.changes import before_next_call, overwrite, overwrite_and_chmod, replace, truncate
from support.logits import TOKENS

import vyrec
from vyrec.dialects import nn
from vyrec.formats.gguf import headers as gguf_files
from vyrec.formats.sources import open_checkpoint
from vyrec.reference.weights import TensorsOnDisk
from vyrec.runtime.cpu import CpuDevice, mapped
from vyrec.runtime.cpu.workers import Workers

CHANGES = [overwrite, replace, truncate, os.remove]
MAPPED = {"passes": "place-experts{mapped=0}", "threads": 2}


def names(path):
    return pytest.raises(vyrec.CheckpointError, match=f"{path.name} (has changed|cannot be read)")


@pytest.fixture
def weights(tiny, tiny_logits, tmp_path):
    return shutil.copytree(tiny, tmp_path / "copy") / "model.safetensors"


@pytest.fixture
def experts(tmp_path):
    """The last shard of a model with experts, some of which are in it."""
    sizes = {"num_hidden_layers": 1, "hidden_size": 32, "intermediate_size": 32}
    checkpoint = open_checkpoint(write_hub(tmp_path / "moe", "granitemoe", shards=2, **sizes))
    return next(tensor.file for name, tensor in checkpoint.tensors.items() if "output_linear" in name)


@pytest.mark.parametrize("change", CHANGES)
def test_weights_that_change_after_their_header_was_read(weights, monkeypatch, change):
    before_next_call(monkeypatch, CpuDevice, "load", lambda: change(weights))
    with names(weights):
        vyrec.load(weights.parent)


@pytest.mark.parametrize("change", [overwrite, truncate])
def test_weights_that_change_under_a_loader(weights, monkeypatch, change):
    monkeypatch.setattr(mapped, "SMALLEST_MAPPED", 0)
    before_next_call(monkeypatch, Workers, "run", lambda: change(weights))
    with names(weights):
        vyrec.load(weights.parent)


def test_a_loader_reads_a_mapping_as_it_does_a_copy(tiny, tiny_logits, monkeypatch):
    monkeypatch.setattr(mapped, "SMALLEST_MAPPED", 0)
    with vyrec.load(tiny) as model:
        assert_array_equal(model.sequence().feed([1, 2, 3]), tiny_logits)


@pytest.mark.parametrize("name", ["config.json", "tokenizer.json", "tokenizer_config.json", "chat_template.jinja"])
def test_a_config_or_a_tokenizer_that_changes_before_the_load_ends(weights, monkeypatch, name):
    before_next_call(monkeypatch, Workers, "run", lambda: weights.with_name(name).write_text("{}"))
    with names(weights.with_name(name)):
        vyrec.load(weights.parent)


def test_a_loaded_model_needs_and_keeps_no_file(weights, tiny_logits, monkeypatch):
    before_next_call(monkeypatch, Workers, "run", weights.with_name("train.log").touch)
    with vyrec.load(weights.parent) as model:
        assert weights not in [link.resolve() for link in Path("/proc/self/fd").iterdir()]
        truncate(weights)
        assert_array_equal(model.sequence().feed([1, 2, 3]), tiny_logits)


@pytest.mark.parametrize("change", CHANGES)
def test_a_gguf_file_that_changes_under_the_reference(tmp_path, change):
    checkpoint = open_checkpoint(path := write_gguf(tmp_path / "m.gguf", "llama", num_hidden_layers=1))
    tensor = checkpoint.tensors["output_norm.weight"]
    change(path)
    with names(path):
        TensorsOnDisk(checkpoint).rows(tensor.name, nn.Tensor.of(tensor.shape, tensor.format), 0, 1)


def test_a_file_that_shrinks_while_its_header_is_read(tmp_path, monkeypatch):
    path = write_gguf(tmp_path / "m.gguf", "llama", num_hidden_layers=1)
    monkeypatch.setattr(gguf_files, "FIRST_READ", 64)
    before_next_call(monkeypatch, gguf_files.Cursor, "key_and_value", lambda: truncate(path))
    with names(path):
        open_checkpoint(path)


@pytest.mark.parametrize("tokens", [[1], TOKENS], ids=["decode", "prefill"])
@pytest.mark.parametrize("change", [overwrite, overwrite_and_chmod, truncate])
def test_experts_that_change_during_a_step(experts, monkeypatch, change, tokens):
    with vyrec.load(experts.parent, **MAPPED) as model:
        (sequence := model.sequence()).feed([1, 2])
        before_next_call(monkeypatch, Workers, "run", lambda: change(experts))
        for _ in range(2):
            with names(experts):
                sequence.feed(tokens)
        assert sequence.tokens == [1, 2] and experts.name in str(model.failure)


def test_a_page_that_the_disk_cannot_give_is_an_error(experts, monkeypatch):
    """Such a fault leaves the file's size and times as they were."""
    with vyrec.load(experts.parent, **MAPPED) as model, ThreadPoolExecutor(1) as thread:
        monkeypatch.setattr(mapped.HeldFile, "check_unchanged", lambda _: None)
        truncate(experts)
        with pytest.raises(vyrec.CheckpointError, match=f"{experts.name} cannot be read any more"):
            thread.submit(model.sequence().feed, TOKENS).result()


@pytest.mark.parametrize("last", [replace, os.remove])
def test_experts_in_use_may_be_moved_linked_replaced_or_deleted(experts, last):
    moved = experts.with_name("moved")
    with vyrec.load(experts.parent, **MAPPED) as model:
        expected = model.sequence().feed(TOKENS)
        for act in (
            lambda: experts.chmod(0o400),
            lambda: os.link(experts, experts.with_name("link")),
            lambda: experts.rename(moved),
            lambda: last(moved),
        ):
            act()
            assert_array_equal(model.sequence().feed(TOKENS), expected)


def test_no_thread_of_a_step_collects_garbage(tiny, monkeypatch):
    """It could close an abandoned answer, and so wait for the feed that waits for it."""
    collects = []
    with vyrec.load(tiny) as model:
        before_next_call(monkeypatch, Workers, "run", lambda: collects.append(gc.isenabled()))
        model.sequence().feed(TOKENS)
    assert collects == [False] and gc.isenabled()


def test_a_fault_in_another_mapping_still_ends_the_process(tmp_path):
    (tmp_path / "file").write_bytes(b"x")
    script = """
import mmap, resource, sys
from vyrec.runtime.cpu.faults import guarding
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
mapping = mmap.mmap((file := open(sys.argv[1], "r+b")).fileno(), 0)
file.truncate(0)
with guarding([]):
    mapping[0]
"""
    assert subprocess.run([sys.executable, "-c", script, tmp_path / "file"], timeout=60).returncode == -signal.SIGBUS
