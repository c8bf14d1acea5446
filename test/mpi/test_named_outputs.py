"""Ranks hand on outputs besides the logits, and refuse second programs."""

from support.named_outputs import write_family

SCRIPT = """
import sys, pytest, vyrec
sys.path.insert(0, {tests!r})
from support.named_outputs import check_outputs, expected_of
source, plugin = sys.argv[1:]
if model := vyrec.load_on_ranks(source, plugins=plugin, passes="split-layers{{starts=1}}", precision="exact"):
    with model:
        check_outputs(model, expected_of(source, plugin)[0])
        with pytest.raises(vyrec.InputError, match="on several ranks runs only its step"):
            model.sequence().call("early", dict(tokens=[1]))
    print(model.depth)
"""


def test_an_output_of_the_first_rank_comes_back(mpirun, tmp_path, pytestconfig):
    script = SCRIPT.format(tests=str(pytestconfig.rootpath / "test"))
    assert mpirun(*[("-c", script, *write_family(tmp_path))] * 2).end()[0] == "2\n"
