"""What a library's code, its header and its file of weights agree on."""

import hashlib
import math
import re
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

from xdsl.dialects.builtin import ModuleOp

from vyrec.backends.cpu.generate_interface.paging import Paging
from vyrec.dialects import exec, nn
from vyrec.dialects.buffer import ALIGNMENT, layout_of
from vyrec.dialects.exec.sizes import largest_size
from vyrec.dialects.module import setting
from vyrec.dialects.traversal import children
from vyrec.errors import CompileError, ConfigError
from vyrec.passes.exec.pages import has_only_windows
from vyrec.passes.exec.predicates import WANTS
from vyrec.passes.exec.sharing import STEP
from vyrec.passes.target import target_of
from vyrec.runtime.abi import FIRST_ARGUMENT, INPUTS, REMAINING, SLOT_ENTRIES, STATE_INPUTS, SlidingCache, counter_bytes
from vyrec.targets import Cpu

MOST_THREADS = 1024

# A file of weights is a header, the weights from the next page on, and the header's stamp again at the end. The stamp
# covers their layout, the seal samples of their values, and the origin those of their checkpoint. Older files have
# 0 for the last two.
MAGIC = b"vyrec.w1"
STAMP_AT, SEAL_AT, ORIGIN_AT = 8, 16, 24
WEIGHTS_AT, TRAILER_BYTES = 4096, ALIGNMENT
ALWAYS_STAMPED = ("below", "first_row", "row_step", "streamed", "transposed")
"""The attributes that the first release stamped even at their defaults."""
SEAL_SAMPLES, SEAL_FACTOR = 256, 0x100_0000_01B3
# Bytes of an engine, after the workers' control block, and of a sequence. Both start with a tag once they are set up.
ENGINE_TAG, BUSY, THREADS, ENGINE_ORIGIN, SLOTS = 512, 520, 528, 536, 576
SEQUENCE_TAG, CAPACITY, LENGTH, CACHE = 0, 8, 16, ALIGNMENT
# Of sliding windows and recurrent states: the position that they go on from, and the earliest that they can.
READY, EARLIEST = 24, 32
SEQUENCE_ORIGIN = 40
"""Of the weights that filled its KV cache."""
STATE_COPY = 48
"""Which of the two copies of a recurrent state is the later."""


class Status(IntEnum):
    OK = 0
    BAD_ARGUMENT = -1
    UNSUPPORTED_CPU = -2
    WRONG_WEIGHTS = -3
    BAD_TOKEN = -4
    CONTEXT_FULL = -5
    NOT_FINITE = -6
    BUSY = -7


MESSAGES = {
    Status.OK: "no error",
    Status.BAD_ARGUMENT: "a number is out of range, or memory is null, misaligned, too small or not set up",
    Status.UNSUPPORTED_CPU: "this CPU lacks features that the library was compiled for",
    Status.WRONG_WEIGHTS: "the weights are damaged, were not packed for this library, or are not the sequence's",
    Status.BAD_TOKEN: "a token is outside the vocabulary",
    Status.CONTEXT_FULL: "the sequence has no room for these tokens",
    Status.NOT_FINITE: "the logits are not finite; the weights may be damaged",
    Status.BUSY: "another thread is feeding this engine",
}


class Output(NamedTuple):
    """One of the step's outputs besides the logits."""

    name: str
    format: str
    width: int
    row_bytes: int
    per_token: bool
    """Whether it has a row for each token, or else for each row of logits."""
    argument: int


@dataclass(frozen=True)
class Interface:
    prefix: str
    cpu: Cpu
    program: int
    """The step's number for `vyrec_run`."""
    sizes: tuple[str, ...]
    """In the order of their slots."""
    vocabulary: int
    token_limit: int
    step_tokens: int
    context: int
    page_bytes: int
    arena_bytes: int
    weight_bytes: int
    stamp: int
    logits_argument: int
    outputs: tuple[Output, ...] = ()
    sliding_caches: tuple[SlidingCache, ...] = ()
    """In the order of the step's inputs."""
    state_pages: int = 0
    only_windows: bool = False
    further_inputs: tuple[str, ...] = ()

    @property
    def paging(self) -> Paging:
        return Paging(self.sliding_caches, self.step_tokens, self.state_pages, self.only_windows)

    @property
    def inputs(self) -> tuple[str, ...]:
        slots = {sliding.name: self.slots_of(sliding) for sliding in self.sliding_caches}
        return *INPUTS, *(slots.get(name, name) for name in self.further_inputs)

    @property
    def arguments(self) -> int:
        return len(self.inputs) + 1 + len(self.outputs)

    @staticmethod
    def slots_of(sliding: SlidingCache) -> str:
        return f"slots of {sliding.name}"

    @property
    def fixed_bytes(self) -> int:
        """Of a sequence of any length."""
        return CACHE + self.paging.fixed_pages * self.page_bytes

    @property
    def period_bytes(self) -> int:
        """What a sequence needs for each period. After its pages, it keeps any tokens that may run again."""
        return self.paging.period_pages * self.page_bytes + 4 * self.paging.period * self.paging.is_hybrid

    @property
    def file_bytes(self) -> int:
        return WEIGHTS_AT + self.weight_bytes + TRAILER_BYTES

    @property
    def samples(self) -> range:
        """Where in the file the words lie that the seal covers."""
        return range(WEIGHTS_AT, WEIGHTS_AT + self.weight_bytes, 8 * max(self.weight_bytes // (8 * SEAL_SAMPLES), 1))

    @property
    def pages(self) -> int:
        return -(-self.context // nn.PAGE)

    @property
    def tag(self) -> int:
        return fingerprint(
            self.stamp, self.page_bytes, self.context, self.arena_bytes, *self.sliding_caches, *self.outputs
        )

    @property
    def offsets(self) -> dict[str, int]:
        """Where the step's inputs, the counters, unwanted outputs and the arena lie in an engine, and its end."""
        sizes = dict.fromkeys(self.inputs, 4 * self.step_tokens) | {"pages": 4 * self.pages}
        sizes |= dict.fromkeys(
            map(self.slots_of, self.sliding_caches), 4 * (self.paging.window_size + self.step_tokens)
        )
        sizes |= {"state_pages": 2 * 4 * self.state_pages} if self.state_pages else {}
        sizes |= {f"unwanted {output.name}": output.row_bytes * self.step_tokens for output in self.outputs}
        sizes |= {
            "counters": counter_bytes(MOST_THREADS),
            "unwanted": 4 * self.vocabulary,
            "arena": self.arena_bytes,
            "end": 0,
        }
        slots = 8 * (FIRST_ARGUMENT + self.arguments + len(self.sizes))
        offsets, offset = {}, SLOTS + slots + -slots % ALIGNMENT
        for name, size in sizes.items():
            offsets[name], offset = offset, offset + size + -size % ALIGNMENT
        return offsets


def check_prefix(prefix: str) -> None:
    """C and C++ reserve the names that start with an underscore or have two in a row."""
    if len(prefix) > 64 or not re.fullmatch(r"[A-Za-z](_?[A-Za-z0-9])*", prefix):
        raise ConfigError(
            f"The prefix {prefix!r:.80} cannot start a C name. Use up to 64 ASCII letters and digits, "
            "a letter first, with single underscores between them."
        )


def fingerprint(*facts: object) -> int:
    return int.from_bytes(hashlib.sha256(repr(facts).encode()).digest()[:8], "little") >> 1


def further_inputs(step: exec.ProgramOp) -> list[str]:
    """Those after `INPUTS`. Edited IR may have renamed `places`, which then comes first."""
    names = list(step.inputs.data[len(INPUTS) :])
    return ["places", *names[1:]] if step.sliding_caches.data and "places" not in names else names


def is_whole_model(step: exec.ProgramOp) -> bool:
    slots = {name: SLOT_ENTRIES for name, *_ in step.sliding_caches.data}
    further = ({"places": "tokens"} | slots if slots else {}) | (STATE_INPUTS if step.state_pages.data else {})
    sizes = step.largest.keys() - {REMAINING, *(WANTS + name for name in step.outputs.data)}
    has_inputs = len(step.inputs.data) == len(INPUTS) + len(further) and {*further_inputs(step)} == further.keys()
    return has_inputs and bool(step.outputs.data) and sizes == {*INPUTS.values(), *further.values()}


def describe_output(step: exec.ProgramOp, argument: int) -> Output:
    name, layout = step.outputs.data[argument - len(step.inputs.data)], layout_of(step.body.block.args[argument])
    rows, *row = layout.shape
    namesakes = [other for other in step.outputs.data if other.upper() == name.upper()]
    if not re.fullmatch(r"[A-Za-z0-9](_?[A-Za-z0-9])*", name) or len(namesakes) > 1:
        raise CompileError(
            f"the output {name!r:.80} cannot have a C name of its own, in capitals. "
            "Name it with ASCII letters, digits and single underscores."
        )
    if rows not in ("tokens", "outputs") or not all(isinstance(size, int) for size in row):
        raise CompileError(f"a C interface cannot give {name}. Give it a row for each of `tokens` or of `outputs`.")
    width = math.prod(map(int, row))
    return Output(name, layout.format.name, width, layout.format.row_bytes(width), rows == "tokens", argument)


def describe_interface(module: ModuleOp) -> Interface:
    cpu, context = target_of(module), setting(module, "context")
    if not isinstance(cpu, Cpu):
        raise CompileError("a C interface is for CPUs, and the target is a GPU. Use --target cpu.")
    programs = children(module, exec.ProgramOp)
    step = next((program for program in programs if program.sym_name.data == STEP), None)
    if step is None or not is_whole_model(step):
        raise CompileError(f"a C interface needs a whole model: a program @step from {', '.join(INPUTS)} to logits.")
    if not context.isdecimal() or int(context) < 1:
        raise CompileError("the module does not say how long a sequence may be (vyrec.context). Give --context.")
    memory = children(step, exec.MemoryOp)
    weights = [op for op in memory if isinstance(op, exec.WeightOp | exec.ConstantOp)]
    pages = (layout_of(op.result).byte_strides({})[0] for op in memory if isinstance(op, exec.CacheOp))
    arguments, names = range(len(step.inputs.data), len(step.body.block.args)), step.outputs.data
    logits = arguments[names.index("logits") if "logits" in names else 0]
    vocabulary = int(layout_of(step.body.block.args[logits]).shape[-1])

    sliding_caches = sorted(
        (SlidingCache(*sliding) for sliding in step.sliding_caches.data), key=lambda t: step.inputs.data.index(t.name)
    )

    def limit(name: str, otherwise: int) -> int:
        return min((limit for input, limit in step.index_limits.data if input == name), default=otherwise)

    def extent(ops: list) -> int:
        return max((op.offset.data + largest_size(op, step) for op in ops if op.offset is not None), default=0)

    return Interface(
        prefix=setting(module, "prefix"),
        cpu=cpu,
        program=programs.index(step),
        sizes=tuple(step.largest),
        vocabulary=vocabulary,
        token_limit=limit("tokens", vocabulary),
        step_tokens=min(step.largest["tokens"], step.largest["outputs"]),
        context=min(int(context), limit("positions", int(context))),
        page_bytes=max(pages, default=ALIGNMENT),
        arena_bytes=extent([op for op in memory if isinstance(op, exec.AllocOp)]),
        weight_bytes=extent(weights),
        stamp=fingerprint(setting(module, "identity"), *map(placement, weights)),
        logits_argument=logits,
        outputs=tuple(describe_output(step, argument) for argument in arguments if argument != logits),
        sliding_caches=tuple(sliding_caches),
        state_pages=step.state_pages.data,
        only_windows=has_only_windows([step]),
        further_inputs=tuple(further_inputs(step)),
    )


def placement(op: exec.MemoryOp) -> list[str]:
    """What a weight is, where it lies and in which layout. Its loader's name changes nothing.

    Nor does a new attribute at its default, or it would lock out the files of weights that users have.
    """
    known = op.get_irdl_definition().properties
    stamped = (
        f"{key}={value}"
        for key, value in sorted(op.properties.items())
        if key in ALWAYS_STAMPED or (key != "loader" and value != known[key].default_value)
    )
    return [str(op.result.type), *stamped]
