"""Draft logits against those that `record_draft_logits.py` took from llama.cpp, which runs every family's drafter."""

import numpy as np
import pytest
from support.draft_logits import AS_IN_LLAMA_CPP, KEPT, RECORDED, reference_drafts
from support.drafter_files import FAMILIES, write_drafted
from support.logits import assert_close


@pytest.mark.parametrize("container", ["hub", "gguf"])
@pytest.mark.parametrize("family", FAMILIES)
def test_the_reference_gives_the_draft_logits_of_llama_cpp(tmp_path, family, container):
    files = write_drafted(tmp_path, family, container, **AS_IN_LLAMA_CPP.get(family, {}))
    assert_close(reference_drafts(files)[:, :KEPT], np.load(RECORDED)[family])
