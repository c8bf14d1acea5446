"""MTP layers and DSpark draft on ranks as they do in one process."""

import pytest
from support.drafter_files import write_small

SCRIPT = """
import sys, vyrec
sys.path.insert(0, {tests!r})
from pathlib import Path
from support.draft_logits import compiled_drafts, reference_drafts
from support.drafter_files import Files
from support.logits import TOKENS, assert_close
from support.own_drafts import Watched, own_drafter
from support.speculation import check_same, every_round, request
kind, source, starts = sys.argv[1:]
if model := vyrec.load_on_ranks(source, passes=f"split-layers{{{{starts={{starts}}}}}}", precision="exact"):
    with model:
        assert_close(compiled_drafts(model), reference_drafts(Files(kind, Path(source))))
        watcher = Watched(own_drafter(model), [], every_round(3))
        prompts = [[token % 96 for token in TOKENS[first:]] for first in range(3)]
        new_requests = lambda: [request(model, prompt, 12, seed=1) for prompt in prompts]
        check_same(model, new_requests, lambda texts: [watcher.texts.extend(texts) or watcher])
        watcher.check(model)
    print(model.depth)
"""


@pytest.mark.parametrize(("family", "starts"), [("qwen-dense", 1), ("v4.1", 2)])
def test_drafts_are_those_of_the_reference_and_of_a_fresh_run(mpirun, tmp_path, pytestconfig, family, starts):
    """V4.1's first tap lies on the first rank."""
    files = write_small(tmp_path, family)
    rank = ("-c", SCRIPT.format(tests=str(pytestconfig.rootpath / "test")), files.kind, files.target, starts)
    assert mpirun(rank, rank).end()[0] == "2\n"
