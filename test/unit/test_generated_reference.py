"""The generated pages of docs/ follow the definitions."""

import re

import pytest
from generate_reference import DOCS, PAGES
from reference import api, ir

from vyrec.dialects import exec, nn
from vyrec.kernels import language


@pytest.mark.parametrize("name", PAGES)
def test_the_page_is_not_stale(name):
    is_current = (DOCS / name).read_text("utf-8") == PAGES[name]()
    assert is_current, f"docs/{name} is stale. Run: python tools/generate_reference.py"


def test_every_op_and_type_explains_itself():
    kinds = [kind for dialect in ir.OWN_DIALECTS for kind in (*dialect.operations, *dialect.attributes)]
    assert [kind.name for kind in kinds if not ir.doc_of(kind)] == []


def test_every_name_of_the_api_explains_itself():
    assert api.undocumented() == []


def test_a_name_without_a_docstring_is_found():
    assert api.Class(language.Kernel, "grid insert", inherits=True).undocumented() == ["Kernel.insert"]


@pytest.mark.parametrize("name", PAGES)
def test_every_link_has_its_heading(name):
    text = (DOCS / name).read_text("utf-8")
    anchors = {re.sub(r"[^\w -]", "", head).lower().replace(" ", "-") for head in re.findall(r"(?m)^#+ (.*)", text)}
    assert set(re.findall(r"\]\(#(.*?)\)", text)) - anchors == set()


def test_forms_are_those_that_ops_print():
    assert ir.form_of(exec.DispatchOp) == "exec.dispatch @callee[%reads, ...][%writes, ...] {attributes}"
    assert ir.form_of(nn.MatmulOp).startswith("%result = nn.matmul %x, %weight (order %order)? (runs %runs)?")


def test_options_come_with_their_defaults_and_meanings():
    assert "| `columns` | required | Width of a block. |" in (table := ir.describe_fields(exec.Tiling))
    assert "| `ways` | `[1, 1, 1]` | Warps per CTA" in table


def test_signatures_show_how_members_are_used():
    signatures = {member.signature for member in api.Class(language.Kernel).members()}
    assert signatures >= {
        "with grid(*counts: Size) as list[Value]",
        "local(*shape: int, format: Format = F32) -> Ref",
        "tiling",
    }
