"""What earlier releases wrote still runs. `test/releases/N` holds files of artifact format N, which never change."""

import json
import lzma
from pathlib import Path

import pytest
from support import write_gguf
from support.logits import TOKENS, assert_close, reference_logits

import vyrec
from vyrec.backends.cpu.generate_interface.interface import describe_interface
from vyrec.dialects.shortcuts import SEGMENTS
from vyrec.dialects.text import parse
from vyrec.dialects.upgrade import CURRENT_OPS, OLD_OPS
from vyrec.runtime.artifact import read_artifact

RELEASES = Path(__file__).parents[1] / "releases"
STORED = sorted(RELEASES.glob("*/*"))


@pytest.mark.parametrize("stored", STORED, ids=lambda path: f"{path.parent.name}-{path.name}")
def test_stored_files_give_the_right_logits(stored, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    checkpoint = write_gguf(tmp_path / "model.gguf", "v3", format="q4_k", num_hidden_layers=1, first_k_dense_replace=0)
    if stored.suffix == ".xz":
        (tmp_path / stored.stem).write_bytes(lzma.decompress(stored.read_bytes()))
    with vyrec.load(stored if stored.is_dir() else stored.stem) as model:
        assert_close(model.sequence().feed(TOKENS, all_logits=True), reference_logits(checkpoint))


@pytest.mark.parametrize("stored", [path for path in STORED if path.is_dir()][:3], ids=lambda path: path.parent.name)
def test_costs_give_the_totals_that_older_manifests_list(stored):
    listed = json.loads((stored / "manifest.json").read_text())["programs"]["step"]["dispatches"]
    for old, new in zip(listed, read_artifact(stored).manifest.programs["step"].dispatches, strict=True):
        assert (new.weight_bytes, new.parameters) == (old["weight_bytes"], old["parameters"])
        assert new.operations == (0 if new.layer == "head" else old["operations"])
        assert sum(read.row_bytes for read in new.cache_reads) == sum(read[0] for read in old.get("cache_reads", ()))


def test_weights_that_lie_as_before_keep_their_stamp():
    """Libraries, their `vec` text and their files of weights hold it. The number is the one that 0.1.0 gives."""
    module = parse(lzma.decompress((RELEASES / "3/exec.mlir.xz").read_bytes()).decode())
    assert describe_interface(module).stamp == 3625709085726939673


@pytest.mark.parametrize("name", sorted(OLD_OPS.keys() & CURRENT_OPS.keys()))
def test_the_old_syntax_of_an_op_includes_todays(name):
    """All text is parsed with it."""
    old, current = (ops[name].get_irdl_definition() for ops in (OLD_OPS, CURRENT_OPS))
    assert old.properties.keys() >= current.properties.keys() - {SEGMENTS}
    assert dict(old.operands).keys() >= dict(current.operands).keys()
