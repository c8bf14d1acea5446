"""docs/reference.md follows the definitions."""

import re
import runpy
from pathlib import Path

from vyrec.dialects import exec, nn

GENERATOR = runpy.run_path(str(Path(__file__).parents[2] / "tools/generate_reference.py"))


def test_the_reference_is_not_stale():
    is_current = GENERATOR["REFERENCE"].read_text("utf-8") == GENERATOR["generate"]()
    assert is_current, "docs/reference.md is stale. Run: python tools/generate_reference.py"


def test_every_op_and_type_explains_itself():
    kinds = [kind for dialect in GENERATOR["OWN_DIALECTS"] for kind in (*dialect.operations, *dialect.attributes)]
    assert [kind.name for kind in kinds if not GENERATOR["doc_of"](kind)] == []


def test_every_link_has_its_heading():
    text = GENERATOR["REFERENCE"].read_text("utf-8")
    anchors = {re.sub(r"[^\w -]", "", head).lower().replace(" ", "-") for head in re.findall(r"(?m)^#+ (.*)", text)}
    assert set(re.findall(r"\]\(#(.*?)\)", text)) - anchors == set()


def test_forms_are_those_that_ops_print():
    form_of = GENERATOR["form_of"]
    assert form_of(exec.DispatchOp) == "exec.dispatch @callee[%reads, ...][%writes, ...] {settings}"
    assert form_of(nn.MatmulOp).startswith("%result = nn.matmul %x, %weight (bias %bias)? (gate %gate)?")


def test_options_come_with_their_defaults_and_meanings():
    assert "| `columns` | required | Width of a block. |" in (table := GENERATOR["describe_fields"](exec.Tiling))
    assert "| `ways` | `[1, 1, 1]` | Among how many" in table
