"""docs/reference.md follows the definitions."""

import re
import runpy
from dataclasses import dataclass
from pathlib import Path

from xdsl.passes import ModulePass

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


def test_a_pass_with_options_lists_them():
    @dataclass(frozen=True)
    class Unroll(ModulePass):
        name = "unroll"
        factor: int = 4

    assert "| `factor` | `4` |" in GENERATOR["describe_fields"](Unroll)
