"""The functions that a library's header declares. Pointers arrive as numbers, so that they can be checked."""

from contextlib import ExitStack

from xdsl.dialects.builtin import i32, i64

from vyrec.backends.cpu.generate_interface import interface as at
from vyrec.backends.cpu.generate_interface.features import conditions
from vyrec.backends.cpu.generate_interface.interface import ALIGNMENT, MESSAGES, Interface, Status
from vyrec.backends.cpu.generate_interface.trails import SAVE_EVERY
from vyrec.backends.cpu.generate_workers import FIRST_ARGUMENT, STOP, function, help_out, pointer_at
from vyrec.dialects import nn, vec
from vyrec.dialects.emitter import Value, Variable
from vyrec.dialects.vec_emitter import VecEmitter

ARENA_SLOT, WEIGHTS_SLOT, CACHE_SLOT = range(FIRST_ARGUMENT)
EXPONENT = 0x7F80_0000


class Checks(ExitStack):
    """What is emitted after a `require` runs only if it holds. `result` is the first failure, or else is OK."""

    def __init__(self, e: VecEmitter) -> None:
        super().__init__()
        self.e, self.result = e, Variable(e.scalar(Status.OK))

    def require(self, condition: Value, failure: Status = Status.BAD_ARGUMENT) -> None:
        self.result.value = self.e.scalar(failure)
        self.enter_context(self.e.when(condition, [self.result]))
        self.result.value = self.e.scalar(Status.OK)

    def memory(self, address: Value, alignment: int = ALIGNMENT) -> Value:
        self.require(address.differs(0) & (address & alignment - 1).equals(0))
        return pointer_at(self.e, address)

    def tagged(self, address: Value, field: int, tag: int) -> Value:
        memory = self.memory(address)
        self.require(self.e.load(i64, memory, field).equals(tag))
        return memory


def export(e: VecEmitter, model: Interface, name: str, result: Value) -> vec.FunctionOp:
    return e.finish(f"{model.prefix}_{name}", result, role="entry", baseline=True)


def set_slot(e: VecEmitter, engine: Value, slot: int, value: Value) -> None:
    e.store(value, engine, at.SLOTS + 8 * slot)


def check_cpu(model: Interface) -> vec.FunctionOp:
    with Checks(e := function()) as checks:
        for condition in conditions(e, model.cpu):
            checks.require(condition, Status.UNSUPPORTED_CPU)
    return export(e, model, "check_cpu", checks.result.value)


def init(model: Interface) -> vec.FunctionOp:
    e, offsets = function(*[i64] * 5), model.offsets
    address, size, weights, weight_bytes, threads = e.arguments
    with Checks(e) as checks:
        checks.require(size >= offsets["end"])
        engine = checks.memory(address)
        for word in e.loop(0, at.SLOTS // 8):
            e.store(e.scalar(0), engine, word * 8)
        checks.require((threads >= 1) & (threads <= at.MOST_THREADS))
        checks.require(e.call(f"{model.prefix}_check_cpu").equals(Status.OK), Status.UNSUPPORTED_CPU)
        checks.require(weight_bytes.equals(model.file_bytes), Status.WRONG_WEIGHTS)
        file = checks.memory(weights)
        marks = {0: int.from_bytes(at.MAGIC, "little"), at.STAMP_AT: model.stamp, model.file_bytes - 8: model.stamp}
        for offset, mark in marks.items():
            checks.require(e.load(i64, file, offset).equals(mark), Status.WRONG_WEIGHTS)
        seal, found = e.load(i64, file, at.SEAL_AT), Variable(e.scalar(0))
        for number in e.loop(0, len(model.samples), [found]):
            word = e.load(i64, file, number * model.samples.step, plus=model.samples.start)
            found.value = found.value * at.SEAL_FACTOR + word
        checks.require(seal.equals(0) | seal.equals(found.value), Status.WRONG_WEIGHTS)

        e.store(e.load(i64, file, at.ORIGIN_AT), engine, at.ENGINE_ORIGIN)
        set_slot(e, engine, ARENA_SLOT, address + offsets["arena"])
        set_slot(e, engine, WEIGHTS_SLOT, weights + at.WEIGHTS_AT)
        for slot, name in enumerate(model.inputs, FIRST_ARGUMENT):
            set_slot(e, engine, slot, address + offsets[name])
        # A step holds one sequence, and the pages of all lie alike, so one table serves all.
        for row in e.loop(0, model.step_tokens):
            e.store(e.scalar(0, i32), engine, row * 4, plus=offsets["tables"])
            if model.trails:
                e.store((row + model.paging.reach).to(i32), engine, row * 4, plus=offsets["places"])
        for page in e.loop(0, model.pages):
            e.store(model.paging.lasting_page(page).to(i32), engine, page * 4, plus=offsets["pages"])
        e.store(threads, engine, at.THREADS)
        e.store(e.scalar(model.tag), engine, at.ENGINE_TAG)
    return export(e, model, "init", checks.result.value)


def stop(model: Interface) -> vec.FunctionOp:
    with Checks(e := function(i64)) as checks:
        e.atomic("swap", checks.tagged(e.arguments[0], at.ENGINE_TAG, model.tag), STOP, 1)
    return export(e, model, "stop", checks.result.value)


def start(model: Interface) -> vec.FunctionOp:
    e = function(i64, i64)
    address, size = e.arguments
    with Checks(e) as checks:
        checks.require(size >= model.fixed_bytes + model.period_bytes)
        sequence = checks.memory(address)
        periods = ((size - model.fixed_bytes) // model.period_bytes).min(model.pages)
        e.store((periods * model.paging.period).min(model.context), sequence, at.CAPACITY)
        for field in (at.LENGTH, at.READY, at.EARLIEST) if model.trails else (at.LENGTH,):
            e.store(e.scalar(0), sequence, field)
        e.store(e.scalar(model.tag), sequence, at.SEQUENCE_TAG)
    return export(e, model, "start", checks.result.value)


def length(model: Interface) -> vec.FunctionOp:
    with Checks(e := function(i64)) as checks:
        sequence = checks.tagged(e.arguments[0], at.SEQUENCE_TAG, model.tag)
        checks.result.value = e.load(i64, sequence, at.LENGTH)
    return export(e, model, "length", checks.result.value)


def rewind_trails(e: VecEmitter, sequence: Value, length: Value) -> None:
    """Go back to `length` if the rings still have its rows, and otherwise to the saved state before it."""
    length, earliest = length.min(e.load(i64, sequence, at.READY)), e.load(i64, sequence, at.EARLIEST)
    ready = (length >= earliest).select(length, length - length % SAVE_EVERY)
    e.store(ready, sequence, at.READY)
    e.store(earliest.min(ready), sequence, at.EARLIEST)


def truncate(model: Interface) -> vec.FunctionOp:
    e = function(i64, i64)
    address, kept = e.arguments
    with Checks(e) as checks:
        sequence = checks.tagged(address, at.SEQUENCE_TAG, model.tag)
        checks.require((kept >= 0) & (kept <= e.load(i64, sequence, at.LENGTH)))
        e.store(kept, sequence, at.LENGTH)
        if model.trails:
            rewind_trails(e, sequence, kept)
    return export(e, model, "truncate", checks.result.value)


def all_finite() -> vec.FunctionOp:
    """Whether `count` floats are."""
    e = function(vec.pointer, i64)
    floats, count = e.arguments
    largest = Variable(e.scalar(0, i32))
    for index in e.loop(0, count, [largest]):
        largest.value = largest.value.max(e.load(i32, floats, index * 4) & EXPONENT)
    return e.finish("vyrec_all_finite", (largest.value < EXPONENT).to(i64, signed=False))


def one_step(model: Interface) -> vec.FunctionOp:
    """Runs `count` tokens from `position` on, with logits for the last `wanted`, and gives whether those are finite."""
    e, offsets = function(i64, vec.pointer, i64, i64, i64, i64), model.offsets
    address, tokens, count, position, logits, wanted = e.arguments
    engine = pointer_at(e, address)
    # The program always gives a row.
    outputs, logits = wanted.max(1), wanted.equals(0).select(address + offsets["unwanted"], logits)
    for row in e.loop(0, count):
        e.store(e.load(i32, tokens, row * 4), engine, row * 4, plus=offsets["tokens"])
        e.store((position + row).to(i32), engine, row * 4, plus=offsets["positions"])
    for row in e.loop(0, outputs):
        e.store((count - outputs + row).to(i32), engine, row * 4, plus=offsets["rows"])
    sizes = {"tokens": count, "outputs": outputs, "page_entries": (position + count + nn.PAGE - 1) // nn.PAGE}
    if model.trails:
        sizes["trail_entries"] = count + model.paging.reach
        for entry in e.loop(0, sizes["trail_entries"]):
            listed = (position + entry - model.paging.reach).max(0)
            for trail in model.trails:
                e.store(
                    model.paging.slot(trail, listed).to(i32), engine, entry * 4, plus=offsets[model.slots_of(trail)]
                )
    for slot, value in enumerate([logits, *(sizes[name] for name in model.sizes)], FIRST_ARGUMENT + len(model.inputs)):
        set_slot(e, engine, slot, value)
    slots, no_profile = pointer_at(e, address + at.SLOTS), pointer_at(e, e.scalar(0))
    e.call("vyrec_run", engine, model.program, slots, e.load(i64, engine, at.THREADS), no_profile)
    return e.finish("vyrec_one_step", e.call("vyrec_all_finite", pointer_at(e, logits), outputs * model.vocabulary))


def keep_tokens(e: VecEmitter, model: Interface, sequence_at: Value, tokens: Value, count: Value) -> Value:
    """Append tokens to those that a sequence keeps, and give the address of its first."""
    sequence = pointer_at(e, sequence_at)
    periods = (e.load(i64, sequence, at.CAPACITY) + (SAVE_EVERY - 1)) // SAVE_EVERY
    kept = sequence_at + at.CACHE + model.paging.first_page(periods) * model.page_bytes
    appended = pointer_at(e, kept + e.load(i64, sequence, at.LENGTH) * 4)
    for index in e.loop(0, count):
        e.store(e.load(i32, tokens, index * 4), appended, index * 4)
    return kept


def feed(model: Interface) -> vec.FunctionOp:
    e = function(*[i64] * 6)
    engine_at, sequence_at, tokens_at, count, logits, rows = e.arguments
    with Checks(e) as checks:
        engine = checks.tagged(engine_at, at.ENGINE_TAG, model.tag)
        sequence = checks.tagged(sequence_at, at.SEQUENCE_TAG, model.tag)
        tokens = checks.memory(tokens_at, 4)
        checks.require((count >= 1) & (rows >= 0) & (rows <= count) & (rows.equals(0) | logits.differs(0)))
        position = e.load(i64, sequence, at.LENGTH)
        origin = e.load(i64, engine, at.ENGINE_ORIGIN)
        is_own = position.equals(0) | e.load(i64, sequence, at.SEQUENCE_ORIGIN).equals(origin)
        checks.require(is_own, Status.WRONG_WEIGHTS)
        checks.require(count <= e.load(i64, sequence, at.CAPACITY) - position, Status.CONTEXT_FULL)
        largest = Variable(e.scalar(0))
        for index in e.loop(0, count, [largest]):
            largest.value = largest.value.max(e.load(i32, tokens, index * 4).to(i64, signed=False))
        checks.require(largest.value < model.token_limit, Status.BAD_TOKEN)
        checks.require(e.atomic("swap", engine, at.BUSY, 1).equals(0), Status.BUSY)

        e.store(origin, sequence, at.SEQUENCE_ORIGIN)
        set_slot(e, engine, CACHE_SLOT, sequence_at + at.CACHE)
        if model.trails:  # The tokens whose trails a truncation found gone run again, before the new ones.
            ready = e.load(i64, sequence, at.READY)
            tokens_at = keep_tokens(e, model, sequence_at, tokens, count) + ready * 4
            position, count = ready, position + count - ready
        done, finite, first_wanted = Variable(e.scalar(0)), Variable(e.scalar(1)), count - rows
        for _ in e.repeat(lambda: (done.value < count) & finite.value.differs(0), [done, finite]):
            end = (done.value + model.step_tokens).min(count)
            written = (done.value - first_wanted).max(0)
            new = pointer_at(e, tokens_at + done.value * 4), end - done.value, position + done.value
            wanted = logits + written * (4 * model.vocabulary), (end - first_wanted).max(0) - written
            finite.value, done.value = e.call("vyrec_one_step", engine_at, *new, *wanted), end
        with e.when(finite.value.differs(0)):
            e.store(position + count, sequence, at.LENGTH)
        if model.trails:
            e.store(reached := position + done.value, sequence, at.READY)
            e.store(e.load(i64, sequence, at.EARLIEST).max(reached - model.step_tokens), sequence, at.EARLIEST)
            rewind_trails(e, sequence, finite.value.differs(0).select(reached, position))
        e.atomic("swap", engine, at.BUSY, 0)
        checks.require(finite.value.differs(0), Status.NOT_FINITE)
    return export(e, model, "feed", checks.result.value)


def describe(model: Interface) -> vec.FunctionOp:
    e = function(i64)
    cell = e.emit(vec.LocalOp, vec.pointer, size=8)

    def choose(message: str) -> None:
        text = message.encode() + b"\0"
        words = [int.from_bytes(text[start : start + 8], "little") for start in range(0, len(text), 8)]
        e.store(e.emit(vec.TableOp, vec.pointer, values=words), cell)

    choose("unknown status")
    for status, message in MESSAGES.items():
        with e.when(e.arguments[0].equals(status)):
            choose(message)
    return export(e, model, "describe", e.load(i64, cell))


def functions_of(model: Interface) -> list[vec.FunctionOp]:
    exported = [build(model) for build in (check_cpu, init, stop, start, length, truncate, feed, describe)]
    # An engine starts with the workers' control block, so a helper needs no more than it does under Python.
    return [all_finite(), one_step(model), *exported, help_out(f"{model.prefix}_help")]
