"""Each pass has a FileCheck test under its own name."""

import re
from pathlib import Path

from vyrec.passes.pipeline import PASSES, XDSL_SUMMARIES

FOLDER = Path(__file__).parents[1] / "filecheck" / "passes"


def test_each_pass_is_run_by_a_file_of_its_name():
    tested = {path.stem for path in FOLDER.glob("*.mlir") if re.search(f"RUN:.*-p .*{path.stem}", path.read_text())}
    assert not PASSES.keys() - XDSL_SUMMARIES.keys() - tested
