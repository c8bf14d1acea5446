"""Ranks hand on outputs besides the logits, and run second programs."""

from support.named_outputs import write_family

SCRIPT = """
import sys, vyrec
sys.path.insert(0, {tests!r})
from support.named_outputs import check_outputs, check_second_programs, expected_of
source, plugin, *passes = sys.argv[1:]
if model := vyrec.load_on_ranks(source, plugins=plugin, passes=passes, precision="exact"):
    with model:
        check_second_programs(model, *(expected := expected_of(source, plugin)))
        check_outputs(model, expected[0])
    print(model.depth)
"""


def test_outputs_and_second_programs_of_either_rank_come_back(mpirun, tmp_path, pytestconfig):
    script = SCRIPT.format(tests=str(pytestconfig.rootpath / "test"))
    first = ("-c", script, *write_family(tmp_path), "split-layers{starts=1}")
    assert mpirun(first, (*first, "place-experts{mapped=2}")).end()[0] == "2\n"
