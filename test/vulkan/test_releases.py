"""A GPU's `exec` text of an earlier release, whose products have every fused operand, still runs."""

import lzma
from pathlib import Path

import numpy as np
import pytest
from support import write_hub
from support.logits import TOKENS, assert_close, reference_logits

import vyrec


def test_old_fused_ops_give_the_right_logits(tmp_path, monkeypatch, adapter):
    if 8 not in adapter.lane_counts:
        pytest.skip("The stored text is for subgroups of 8 lanes.")
    monkeypatch.chdir(tmp_path)
    checkpoint = write_hub(tmp_path / "v4", "v4")
    Path("old.mlir").write_bytes(lzma.decompress((Path(__file__).parent / "releases/v4-exec.mlir.xz").read_bytes()))
    with vyrec.load("old.mlir") as model:
        sequence = model.sequence()
        found = [sequence.feed(tokens, all_logits=True) for tokens in (TOKENS[:20], TOKENS[20:24])]
    assert_close(np.concatenate(found), reference_logits(checkpoint, TOKENS[:24]), 0.003)
