"""What earlier releases wrote still runs. `test/releases/N` holds files of artifact format N, which never change."""

import lzma
from pathlib import Path

import pytest
from support import write_gguf
from support.logits import TOKENS, assert_close, reference_logits

import vyrec

STORED = sorted((Path(__file__).parents[1] / "releases").glob("*/*"))


@pytest.mark.parametrize("stored", STORED, ids=lambda path: f"{path.parent.name}-{path.name}")
def test_stored_files_give_the_right_logits(stored, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    checkpoint = write_gguf(tmp_path / "model.gguf", "v3", format="q4_k", num_hidden_layers=1, first_k_dense_replace=0)
    if stored.suffix == ".xz":
        (tmp_path / stored.stem).write_bytes(lzma.decompress(stored.read_bytes()))
    with vyrec.load(stored if stored.is_dir() else stored.stem) as model:
        assert_close(model.sequence().feed(TOKENS, all_logits=True), reference_logits(checkpoint))
