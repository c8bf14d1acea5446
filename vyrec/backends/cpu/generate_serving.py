"""Give a GPU's host the loop that answers a step's calls, so that all of them are one native call.

It acts on the module `@host`. `runtime/abi.py` describes the mailbox through which the calls come.
"""

from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp, StringAttr, i64
from xdsl.ir import Block

from vyrec.dialects import vec
from vyrec.dialects.emitter import Variable
from vyrec.dialects.module import HOST, symbols
from vyrec.dialects.vec_emitter import VecEmitter
from vyrec.passes.backend import BackendPass
from vyrec.runtime.abi import ANSWERED, RUN_SYMBOL, SENT, SERVE_SYMBOL, WORD

MOST_SPINS = 1 << 16
"""A few milliseconds. Then the caller can see Ctrl-C, or that the GPU has failed."""


def serve() -> vec.FunctionOp:
    e = VecEmitter(Block(arg_types=[vec.pointer, vec.pointer, i64, i64, vec.pointer]))
    control, calls, count, workers, mailbox = e.arguments
    answered, spins = Variable(e.atomic("load", mailbox, ANSWERED)), Variable(e.scalar(0))
    for _ in e.repeat(lambda: (answered.value < count) & (spins.value < MOST_SPINS), [answered, spins]):
        spins.value += 1
        with e.when(e.atomic("load", mailbox, SENT) > answered.value, [answered, spins]):
            program, slots = (e.load(i64, calls, answered.value * 2 * WORD, plus=at) for at in (0, WORD))
            slots, no_profile = (e.pure(vec.AddressOp, vec.pointer, address) for address in (slots, e.scalar(0)))
            e.call(RUN_SYMBOL, control, program, slots, workers, no_profile)
            answered.value, spins.value = answered.value + 1, e.scalar(0)
            e.atomic("swap", mailbox, ANSWERED, answered.value)
        e.system("pause")
    return e.finish(SERVE_SYMBOL, answered.value, role="entry")


@dataclass(frozen=True)
class GenerateServing(BackendPass):
    name = "generate-serving"

    def rewrite(self, module: ModuleOp) -> None:
        if module.sym_name == StringAttr(HOST) and SERVE_SYMBOL not in symbols(module):
            module.body.block.add_op(serve())
