"""A whole model with recurrent states, whose prompts take the delta rule's chunked form."""

import numpy as np
import pytest
from support.logits import assert_close, reference_logits
from support.qwen3_5 import write_hub
from support.small_steps import check_small_steps

import vyrec
from vyrec.runtime.step import step_of

pytestmark = pytest.mark.thorough

TOKENS = np.random.default_rng(0).integers(0, 101, 150).tolist()
CHUNKED = {"linear_num_key_heads": 1, "linear_num_value_heads": 2, "linear_key_head_dim": 32}
CHUNKED |= {"linear_value_head_dim": 32, "num_hidden_layers": 2, "layer_types": ["linear_attention", "full_attention"]}


@pytest.mark.parametrize(
    ("precision", "tolerance"), [("exact", 1e-4), pytest.param("fast", 1e-2, marks=pytest.mark.matrices)]
)
def test_sequences_that_share_steps_are_forked_and_rewound(target, tmp_path, precision, tolerance):
    expected = reference_logits(source := write_hub(tmp_path, "dense", **CHUNKED), TOKENS)

    def feed(counts):
        new = {sequence: TOKENS[len(sequence) :][:count] for sequence, count in counts.items()}
        for sequence, logits in model.feed(new, all_logits=True).items():
            assert_close(logits, expected[len(sequence) - len(logits) : len(sequence)], tolerance)

    with vyrec.load(source, target=target, precision=precision) as model:
        assert any("delta_scan" in dispatch.kernel for dispatch in step_of(model.manifest).dispatches)
        first, second = model.sequence(), model.sequence()
        feed({first: 75})
        feed({first: 1, second: 37, (fork := first.fork(70)): 45})
        feed({first: 1, second: 1, fork: 2})
        first.truncate(21)
        feed({first: 3, second: 50, fork: 1})
        assert first.reserve_drafts(8) == 8  # With the anchor, too many for a small batch.
        feed({first: 9})
        assert first.resumable(28) == 28
        first.truncate(28)
        feed({first: 2})
        check_small_steps(model, TOKENS, starts=(60,))
