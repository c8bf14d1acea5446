"""The functions that a library's header declares. Pointers arrive as numbers, so that they can be checked."""

from xdsl.dialects.builtin import i32, i64

from vyrec.backends.cpu.generate_interface import interface as at
from vyrec.backends.cpu.generate_interface.emitting import (
    ARENA_SLOT,
    WEIGHTS_SLOT,
    Checks,
    export,
    set_slot,
)
from vyrec.backends.cpu.generate_interface.features import conditions
from vyrec.backends.cpu.generate_interface.feeding import all_finite, feed, feed_outputs, one_step, truncate
from vyrec.backends.cpu.generate_interface.interface import Interface, Status
from vyrec.backends.cpu.generate_interface.listings import listings
from vyrec.backends.cpu.generate_workers.emitting import function
from vyrec.dialects import vec
from vyrec.dialects.emitter import Variable
from vyrec.runtime.abi import ANY_WORKER, COUNTERS, FIRST_ARGUMENT, STOP, counter_bytes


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
            for name in ("tables", "segments", "sources") if model.state_pages else ("tables",):
                e.store(e.scalar(0, i32), engine, row * 4, plus=offsets[name])
            if model.sliding_caches:
                e.store((row + model.paging.window_size).to(i32), engine, row * 4, plus=offsets["places"])
        for page in e.loop(0, model.pages):
            e.store(model.paging.full_attention_page(page).to(i32), engine, page * 4, plus=offsets["pages"])
        for word in e.loop(0, counter_bytes(threads) // 8):
            e.store(e.scalar(0), engine, word * 8, plus=offsets["counters"])
        e.store(address + offsets["counters"], engine, COUNTERS)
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
        for field in (at.LENGTH, at.READY, at.EARLIEST, at.STATE_COPY) if model.paging.is_hybrid else (at.LENGTH,):
            e.store(e.scalar(0), sequence, field)
        e.store(e.scalar(model.tag), sequence, at.SEQUENCE_TAG)
    return export(e, model, "start", checks.result.value)


def length(model: Interface) -> vec.FunctionOp:
    with Checks(e := function(i64)) as checks:
        sequence = checks.tagged(e.arguments[0], at.SEQUENCE_TAG, model.tag)
        checks.result.value = e.load(i64, sequence, at.LENGTH)
    return export(e, model, "length", checks.result.value)


def worker_loop(model: Interface, pool: vec.FunctionOp) -> vec.FunctionOp:
    """An engine starts with the workers' control block. The `pool` of older `vec` text takes no worker's number."""
    e = function(vec.pointer)
    arguments = [*e.arguments, e.scalar(ANY_WORKER)][: len(pool.body.block.args)]
    return e.finish(f"{model.prefix}_help", e.call(pool.sym_name.data, *arguments), role="entry")


def functions_of(model: Interface, pool: vec.FunctionOp) -> list[vec.FunctionOp]:
    exported = [build(model) for build in (check_cpu, init, stop, start, length, truncate, feed_outputs, feed)]
    return [all_finite(), one_step(model), *exported, *listings(model), worker_loop(model, pool)]
