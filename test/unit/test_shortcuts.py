"""What makes compiling quick must give what xDSL's own, slower ways give."""

import gc
import inspect
import re
import subprocess
import sys

import pytest
from support import write_gguf
from xdsl.dialects.builtin import ModuleOp, f32, i32, i64
from xdsl.ir import Block, Operation, Region
from xdsl.irdl.operations import VarIRConstruct, irdl_op_arg_definition
from xdsl.parser import Parser
from xdsl.transforms.dead_code_elimination import DeadCodeElimination
from xdsl.transforms.loop_invariant_code_motion import LoopInvariantCodeMotionPass

from vyrec.dialects import alu, vec
from vyrec.dialects.module import configure
from vyrec.dialects.shortcuts import MOST_REMEMBERED, append, cached_by_identity, clone_of, ops_inside
from vyrec.dialects.syntax import Int, Op
from vyrec.dialects.text import SELF_CONTAINED, new_context, new_verifier, parse, show, verify
from vyrec.errors import CompileError
from vyrec.formats.sources import open_checkpoint
from vyrec.models import build_model
from vyrec.passes.runner import lower
from vyrec.passes.vec.dce import Dce
from vyrec.passes.vec.licm import Licm
from vyrec.runtime.garbage import until_exit


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return write_gguf(tmp_path_factory.mktemp("quick") / "model.gguf", "llama", format="q4_0", num_hidden_layers=1)


@pytest.fixture(scope="module")
def untidy(source):
    """At the `vec` level, with its invariant and its dead code."""
    configure(module := ModuleOp(list(build_model(open_checkpoint(source)).programs)), target="avx2")
    lower(module, disabled=["licm", "dce"])
    return module


def test_a_block_is_cloned_as_xdsl_clones_it(untidy):
    verify(clone := ModuleOp(Region(clone_of(untidy.body.block)), untidy.attributes))
    assert show(clone) == show(untidy.clone())
    assert not set(ops_inside(clone)) & set(ops_inside(untidy))


def test_an_op_is_built_as_xdsl_builds_it():
    def fields(op):
        own = {name: getattr(op, name) for name in Operation.__dataclass_fields__}
        (result,) = own.pop("results")
        uses = [(use.operation is op, use.index) for use in own.pop("_operand_uses")]
        links = [own.pop(name) is None for name in ("parent", "_prev_op", "_next_op")]
        return own, uses, links, vars(result) | {"op": result.op is op}

    block = Block([alu.ConstantOp.of(f32, value=1.0)], arg_types=[f32])
    x = block.args[0]
    block.add_op(theirs := alu.AddOp.create(operands=[x, x], result_types=[f32]))
    expected = fields(theirs)
    append(block, ours := alu.AddOp.of(f32, x, x))
    assert fields(ours)[:3] == expected[:3]
    assert fields(ours)[3].items() >= expected[3].items()
    assert [(use.operation, use.index) for use in x.uses] == [(ours, 1), (ours, 0), (theirs, 1), (theirs, 0)]
    assert list(reversed(block.ops))[:2] == [ours, theirs]
    block.erase_op(theirs)
    assert [use.operation for use in x.uses] == [ours, ours]


def test_operands_and_results_are_those_that_xdsl_finds(untidy):
    for op in {(type(op), len(op.operands)): op for op in untidy.walk() if isinstance(op, Op)}.values():
        accessors = {}
        for construct in (VarIRConstruct.OPERAND, VarIRConstruct.RESULT):
            irdl_op_arg_definition(accessors, construct, op.get_irdl_definition())
        for name, accessor in accessors.items():
            assert getattr(op, name) == accessor.__get__(op), (op.name, name)


def test_ops_come_in_the_order_of_a_walk(untidy):
    assert [untidy, *ops_inside(untidy)] == list(untidy.walk())


def test_licm_and_dce_do_what_xdsl_s_do(untidy):
    ours, theirs, before = untidy.clone(), untidy.clone(), show(untidy)
    for own, other in ((Licm(), LoopInvariantCodeMotionPass()), (Dce(), DeadCodeElimination())):
        own.apply(new_context(), ours)
        other.apply(new_context(), theirs)
        assert before != (before := show(ours)) == show(theirs)


def test_types_are_read_as_xdsl_reads_them(untidy):
    ours, theirs = parse(text := show(untidy)), Parser(new_context(), text).parse_module()
    assert [op.result_types for op in ours.walk()] == [op.result_types for op in theirs.walk()]
    assert show(ours) == text


def test_a_valid_module_needs_no_full_check(untidy):
    assert new_verifier().accepts(untidy)


TWINS = """
vec.function @other (%far: vector<8xi32>, %n: i64) {
  vec.return %n
}
vec.function @twins (%x: vector<8xi32>, %narrow: vector<4xi32>, %n: i64) {
  %first = vec.swap_lanes %x {distance = 4} : vector<8xi32>
  %second = vec.swap_lanes %x {distance = 4} : vector<8xi32>
  vec.return %n
}
"""


def lose_operand(op, module):
    op.operands = [op.prev_op.result]
    op.parent.erase_op(op.prev_op, safe_erase=False)


DAMAGE = {
    "stay inside the vector": lambda op, module: setattr(op, "distance", Int(8)),
    "the types differ": lambda op, module: setattr(op, "operands", [op.parent.args[1]]),
    "property 'distance' expected": lambda op, module: op.properties.update(length=op.properties.pop("distance")),
    "not defined before it": lambda op, module: setattr(op, "operands", [op.result]),
    "IsolatedFromAbove": lambda op, module: setattr(op, "operands", module.ops.first.body.block.args[:1]),
    "Erased SSA value": lose_operand,
}


@pytest.mark.parametrize("message", DAMAGE)
def test_an_op_that_passed_does_not_vouch_for_one_that_differs(message):
    module, verifier = parse(TWINS), new_verifier()
    verify(module, verifier=verifier)
    DAMAGE[message](module.ops.last.body.block.last_op.prev_op, module)
    with pytest.raises(CompileError, match=message):
        verify(module, verifier=verifier)


def test_self_contained_verifiers_look_at_no_other_op():
    kinds = {op for dialect in SELF_CONTAINED for op in dialect.operations if not op.get_irdl_definition().regions}
    for kind in {base for op in kinds for base in op.__mro__ if issubclass(base, Op) and base is not Op}:
        for name, method in vars(kind).items():
            if name.startswith("verify"):
                own = inspect.getclosurevars(method).nonlocals.get("custom_verify", method)
                assert not re.search(r"owner|uses?\b|parent|(next|prev)_op|attributes", " ".join(own.__code__.co_names))


def test_a_freed_type_s_answer_is_not_given_for_another():
    lanes = cached_by_identity(lambda type: type.get_shape()[0])
    counts = range(1, MOST_REMEMBERED + 100)
    assert [lanes(vec.VectorType(i32, [count])) for count in counts] == list(counts)
    assert vec.vector(4, type(i64)(64)) is vec.vector(4, i64)


def test_a_command_leaves_the_collector_as_it_was():
    with pytest.raises(KeyboardInterrupt), until_exit():
        assert not gc.isenabled()
        raise KeyboardInterrupt
    assert gc.isenabled()
    assert not gc.get_freeze_count()


def test_compiling_does_not_wait_for_ml_dtypes():
    script = "import sys, vyrec.driver.loading.artifacts, vyrec.driver.compiler; sys.exit('ml_dtypes' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)
