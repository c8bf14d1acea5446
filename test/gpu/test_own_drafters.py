"""MTP layers and DSpark draft on the device, and leave the bits of the model's logits as they are."""

import pytest
from support.draft_logits import (
    ANCHORS,
    PROMPT,
    assert_roughly_equal,
    assert_same_logits,
    compiled_dspark,
    compiled_mtp,
    reference_dspark,
    reference_mtp,
)
from support.drafter_files import IN_BLOCKS, write_small
from support.logits import LONG_TOKENS, assert_close

import vyrec

pytestmark = [pytest.mark.thorough, pytest.mark.thorough_on_vulkan]


@pytest.mark.parametrize("precision", ["exact", "fast"])
@pytest.mark.parametrize("family", ["v3", "v4.1"])
def test_draft_logits(target, tmp_path, family, precision):
    own = {"dspark_markov_rank": 32} if family == "v4.1" else {}
    files = write_small(tmp_path, family, "gguf", format="q8_0", **IN_BLOCKS | own)
    with vyrec.load(files.target, draft=files.draft, target=target, precision=precision, context=256) as model:
        if files.kind == "mtp":
            found, expected = compiled_mtp(model, PROMPT[:12]), reference_mtp(files, PROMPT[:12])
        else:
            found, expected = compiled_dspark(model, ANCHORS[:4]), reference_dspark(files)[:20]
    (assert_close if precision == "exact" else assert_roughly_equal)(found, expected)


def test_a_long_prompt_gives_the_same_bits_with_an_mtp_layer(target, tmp_path):
    """The last layer then works on every token, and not on one. It is wide enough to split its sums."""
    folder = write_small(tmp_path, "v3", **IN_BLOCKS | {"hidden_size": 256}).target
    options = {"target": target, "weights": "q8_0", "context": 256}
    with vyrec.load(folder, **options) as model, vyrec.load(folder, speculate="off", **options) as plain:
        assert_same_logits(model, plain, LONG_TOKENS)
