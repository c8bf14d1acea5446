"""The functions that change a sequence: feeding it, a step at a time, and truncating it."""

from xdsl.dialects.builtin import i32, i64

from vyrec.backends.cpu.generate_interface import interface as at
from vyrec.backends.cpu.generate_interface.emitting import (
    CACHE_SLOT,
    Checks,
    export,
    set_slot,
)
from vyrec.backends.cpu.generate_interface.interface import Interface, Status
from vyrec.backends.cpu.generate_workers.emitting import function, pointer_at
from vyrec.dialects import nn, vec
from vyrec.dialects.emitter import Value, Variable
from vyrec.dialects.vec_emitter import VecEmitter
from vyrec.passes.exec.predicates import WANTS
from vyrec.runtime.abi import CHECKPOINT_INTERVAL, FIRST_ARGUMENT, SLOT_ENTRIES, STATE_ENTRIES

EXPONENT = 0x7F80_0000


def rewind(e: VecEmitter, model: Interface, sequence: Value, length: Value) -> None:
    """Go back to `length` if its rows and its state are there, and otherwise to the state checkpoint before it."""
    length, earliest = length.min(e.load(i64, sequence, at.READY)), e.load(i64, sequence, at.EARLIEST)
    ready = (length >= earliest).select(length, length - length % model.paging.interval)
    e.store(ready, sequence, at.READY)
    e.store(earliest.min(ready), sequence, at.EARLIEST)


def list_states(e: VecEmitter, model: Interface, engine: Value, sequence: Value, start: Value, count: Value) -> None:
    """The source and the target of a step's one segment."""
    offsets, pages, copy = model.offsets, model.state_pages, e.load(i64, sequence, at.STATE_COPY)
    for number in e.loop(0, pages):
        for first, length, own in ((0, start, copy), (pages, start + count, 1 - copy)):
            page = model.paging.state_page(length, own, number)
            e.store(page.to(i32), engine, (number + first) * 4, plus=offsets["state_pages"])
    for row in e.loop(0, count):
        e.store(row.equals(count - 1).select(pages, 0, i32), engine, row * 4, plus=offsets["targets"])
    e.store(1 - copy, sequence, at.STATE_COPY)


def truncate(model: Interface) -> vec.FunctionOp:
    e = function(i64, i64)
    address, kept = e.arguments
    with Checks(e) as checks:
        sequence = checks.tagged(address, at.SEQUENCE_TAG, model.tag)
        checks.require((kept >= 0) & (kept <= e.load(i64, sequence, at.LENGTH)))
        e.store(kept, sequence, at.LENGTH)
        if model.paging.is_hybrid:
            rewind(e, model, sequence, kept)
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
    sizes[STATE_ENTRIES] = e.scalar(2 * model.state_pages)
    if model.sliding_caches:
        sizes[SLOT_ENTRIES] = count + model.paging.window_size
        for entry in e.loop(0, sizes[SLOT_ENTRIES]):
            listed = (position + entry - model.paging.window_size).max(0)
            for sliding in model.sliding_caches:
                e.store(
                    model.paging.slot(sliding, listed).to(i32), engine, entry * 4, plus=offsets[model.slots_of(sliding)]
                )
    set_slot(e, engine, FIRST_ARGUMENT + model.logits_argument, logits)
    others = {WANTS + output.name for output in model.outputs}
    for slot, name in enumerate(model.sizes, FIRST_ARGUMENT + model.arguments):
        if name not in others:  # The logits are always wanted, since they show whether the weights are whole.
            set_slot(e, engine, slot, sizes[name] if name in sizes else e.scalar(1))
    slots, no_profile = pointer_at(e, address + at.SLOTS), pointer_at(e, e.scalar(0))
    e.call("vyrec_run", engine, model.program, slots, e.load(i64, engine, at.THREADS), no_profile)
    return e.finish("vyrec_one_step", e.call("vyrec_all_finite", pointer_at(e, logits), outputs * model.vocabulary))


def keep_tokens(e: VecEmitter, model: Interface, sequence_at: Value, tokens: Value, count: Value) -> Value:
    """Append tokens to those that a sequence keeps, and give the address of its first."""
    sequence = pointer_at(e, sequence_at)
    periods = (e.load(i64, sequence, at.CAPACITY) + (CHECKPOINT_INTERVAL - 1)) // CHECKPOINT_INTERVAL
    kept = sequence_at + at.CACHE + model.paging.first_page(periods) * model.page_bytes
    appended = pointer_at(e, kept + e.load(i64, sequence, at.LENGTH) * 4)
    for index in e.loop(0, count):
        e.store(e.load(i32, tokens, index * 4), appended, index * 4)
    return kept


def point_outputs(
    e: VecEmitter, model: Interface, engine_at: Value, outputs: Value, first_token: Value, first_row: Value
) -> None:
    """Have the next step write the caller's `outputs` from those rows on. A negative row is not wanted."""
    for number, output in enumerate(model.outputs):
        first, given = first_token if output.per_token else first_row, Variable(e.scalar(0))
        with e.when(outputs.differs(0) & (first >= 0), [given]):
            given.value = e.load(i64, pointer_at(e, outputs), 8 * number)
        unwanted = engine_at + model.offsets[f"unwanted {output.name}"]
        address = given.value.equals(0).select(unwanted, given.value + first * output.row_bytes)
        set_slot(e, pointer_at(e, engine_at), FIRST_ARGUMENT + output.argument, address)
        if (size := WANTS + output.name) in model.sizes:
            slot = FIRST_ARGUMENT + model.arguments + model.sizes.index(size)
            set_slot(e, pointer_at(e, engine_at), slot, given.value.differs(0).to(i64, signed=False))


def feed_outputs(model: Interface) -> vec.FunctionOp:
    e = function(*[i64] * 7)
    engine_at, sequence_at, tokens_at, count, logits, rows, outputs = e.arguments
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
        new_tokens = count
        if model.paging.is_hybrid:  # The tokens whose windows or state are gone run again, before the new ones.
            ready = e.load(i64, sequence, at.READY)
            tokens_at = keep_tokens(e, model, sequence_at, tokens, count) + ready * 4
            position, count = ready, position + count - ready
        done, finite, first_wanted = Variable(e.scalar(0)), Variable(e.scalar(1)), count - rows
        for _ in e.repeat(lambda: (done.value < count) & finite.value.differs(0), [done, finite]):
            end = (done.value + model.step_tokens).min(count)
            if model.state_pages:  # A step ends at a state checkpoint.
                end = end.min(done.value + model.paging.interval - (position + done.value) % model.paging.interval)
            written, first_token = (done.value - first_wanted).max(0), done.value - (count - new_tokens)
            if model.paging.is_hybrid and model.outputs:  # The caller has no room for tokens that run again.
                end = (first_token < 0).select(end.min(count - new_tokens), end)
            point_outputs(e, model, engine_at, outputs, first_token, (end > first_wanted).select(written, e.scalar(-1)))
            new = pointer_at(e, tokens_at + done.value * 4), end - done.value, position + done.value
            if model.state_pages:
                list_states(e, model, engine, sequence, position + done.value, end - done.value)
            wanted = logits + written * (4 * model.vocabulary), (end - first_wanted).max(0) - written
            finite.value, done.value = e.call("vyrec_one_step", engine_at, *new, *wanted), end
        with e.when(finite.value.differs(0)):
            e.store(position + count, sequence, at.LENGTH)
        if model.paging.is_hybrid:
            e.store(reached := position + done.value, sequence, at.READY)
            slack = 0 if model.state_pages else model.step_tokens
            e.store(e.load(i64, sequence, at.EARLIEST).max(reached - slack), sequence, at.EARLIEST)
            rewind(e, model, sequence, finite.value.differs(0).select(reached, position))
        e.atomic("swap", engine, at.BUSY, 0)
        checks.require(finite.value.differs(0), Status.NOT_FINITE)
    return export(e, model, "feed_outputs", checks.result.value)


def feed(model: Interface) -> vec.FunctionOp:
    e = function(*[i64] * 6)
    return export(e, model, "feed", e.call(f"{model.prefix}_feed_outputs", *e.arguments, e.scalar(0)))
