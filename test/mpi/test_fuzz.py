"""The fuzzer's models, split among ranks at drawn layers.

pytest test/mpi/test_fuzz.py -s --fuzz 0:200
"""

import os
import re
from pathlib import Path

from support.fuzzing.report import seeds_of
from support.fuzzing.seeds import is_model


def test_drawn_splits_keep_the_bits(mpirun, tmp_path, pytestconfig, monkeypatch):
    here = Path(__file__).parent
    monkeypatch.setenv("PYTHONPATH", str(here.parent), prepend=os.pathsep)
    # `-m mpi4py` ends the whole job if one rank raises.
    rank = "-m", "mpi4py", here / "drawn_splits.py", tmp_path, *filter(is_model, seeds_of(pytestconfig))
    job = mpirun(*[rank] * 3)
    output, errors = job.communicate()
    print(output)
    assert job.returncode == 0, errors
    assert int(re.search(r"(\d+) splits passed", output)[1]) > 0
