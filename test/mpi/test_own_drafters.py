"""DSpark, whose window the step fills, drafts on ranks as it does in one process."""

from support.drafter_files import write_drafted
from support.tiny_runs import write_tiny

SCRIPT = """
import sys, vyrec
sys.path.insert(0, {tests!r})
from pathlib import Path
from support.draft_logits import compiled_drafts, reference_drafts
from support.drafter_files import Files
from support.logits import TOKENS, assert_close
from support.own_drafts import Watched, own_drafter
from support.speculation import check_same, request
(source,) = sys.argv[1:]
if model := vyrec.load_on_ranks(source, passes="split-layers{{starts=1}}", precision="exact"):
    with model:
        assert_close(compiled_drafts(model), reference_drafts(Files("dspark", Path(source))))
        watcher = Watched(own_drafter(model), [], [(3, 1), (2, 2)])
        prompts = [[token % 96 for token in TOKENS[first:]] for first in range(2)]
        new_requests = lambda: [request(model, prompt, 6, seed=1) for prompt in prompts]
        check_same(model, new_requests, lambda texts: [watcher.texts.extend(texts) or watcher])
        watcher.check(model)
    print(model.depth)
"""


def test_drafts_are_those_of_the_reference_and_of_a_fresh_run(mpirun, tmp_path, pytestconfig):
    write_tiny(tmp_path / "model")
    sizes = {"num_hidden_layers": 2, "compress_ratios": [0, 0], "num_hash_layers": 0}
    files = write_drafted(tmp_path, "v4-dspark", **sizes, dspark_target_layer_ids=[0, 1])
    rank = ("-c", SCRIPT.format(tests=str(pytestconfig.rootpath / "test")), files.target)
    assert mpirun(rank, rank).end()[0] == "2\n"
