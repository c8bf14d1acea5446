"""Drafts in a small batch have the bits of plain decoding, and are taken back with nothing computed again."""

import pytest
from support import qwen3_5
from support.mla_relatives import write_relative
from support.rollback import check_few_drafts
from support.v41 import write_v41_hub

import vyrec

pytestmark = pytest.mark.thorough

WRITERS = {
    "qwen3.5": lambda folder: qwen3_5.write_hub(folder, "dense"),
    "glm-5.3": lambda folder: write_relative(folder, "glm-5.3"),
    "v4.1": write_v41_hub,
}
SLOW = [pytest.param(family, marks=pytest.mark.thorough_on_vulkan) for family in ("glm-5.3", "v4.1")]


@pytest.mark.parametrize("family", ["qwen3.5", *SLOW])
def test_drafts_are_taken_back(target, tmp_path, family):
    with vyrec.load(WRITERS[family](tmp_path), target=target, context=256) as model:
        check_few_drafts(model, 59)
