"""Who runs which task, and what is prefetched, on kernels that only take notes and on made-up machines."""

import os
import threading
from contextlib import closing

import numpy as np
import pytest
from support import write_gguf
from support.logits import TOKENS
from xdsl.dialects.builtin import ModuleOp, i64
from xdsl.ir import Block
from xdsl.rewriter import Rewriter

import vyrec
from vyrec.backends.cpu.generate_workers import GenerateWorkers
from vyrec.backends.cpu.generate_workers.emitting import function, wait_while
from vyrec.backends.cpu.partition_weights import Streams
from vyrec.dialects import exec, nn, vec
from vyrec.dialects.buffer import Buffer
from vyrec.dialects.emitter import Variable
from vyrec.dialects.module import configure
from vyrec.dialects.syntax import Items
from vyrec.driver.compiler import compile_module
from vyrec.runtime import abi, machine
from vyrec.runtime.cpu import numa, topology
from vyrec.runtime.cpu.device import CpuDevice
from vyrec.targets import describe_cpu

WORDS = 4096
NOTES = Buffer.of(nn.Tensor.of([2 * WORDS]))


@pytest.fixture
def make_machine(tmp_path, monkeypatch):
    """Gives the CPUs that each thread has asked to stay on."""

    def make(cores, nodes=(), usable=None):
        files = {f"node/node{number}/cpulist": cpus for number, cpus in enumerate(nodes)}
        for core in cores:
            files |= {f"cpu/cpu{cpu}/topology/thread_siblings_list": ",".join(map(str, core)) for cpu in core}
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text + "\n")
        pinned = {}
        monkeypatch.setattr(topology, "SYSTEM", tmp_path)
        monkeypatch.setattr(machine, "MEMBERSHIPS", tmp_path / "none")
        monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(usable or sum(cores, ())))
        monkeypatch.setattr(os, "sched_setaffinity", lambda _, cpus: pinned.update({threading.current_thread(): cpus}))
        return pinned

    return make


def single(count):
    return [(cpu,) for cpu in range(count)]


def kernel(name, body, tasks=None, streams=None):
    """`body(e, x, y, task)` emits a task. Without `tasks`, the size `n` counts them."""
    e = function(vec.pointer, vec.pointer, i64, i64, i64)
    x, y, count, begin, end = e.arguments
    for task in e.loop(begin, end):
        body(e, x, y, task)
    made = e.finish(name, tasks or count, role="kernel", sizes=["n"])
    made.attributes |= {exec.STREAMS: Items(tuple(streams))} if streams else {}
    return made


def module_of(kernels, dispatches, buffers, lookahead=None):
    body = Block(arg_types=[NOTES] * buffers)
    for name, read, written, *when in dispatches:
        dispatch = exec.DispatchOp.of(None, [body.args[read]], [body.args[written]], callee=name, when=when)
        body.add_ops([dispatch, exec.BarrierOp.of(None)])
    names = [f"b{number}" for number in range(buffers)]
    program = exec.ProgramOp.of(None, sym_name="p", inputs=[], outputs=names, bounds=[("n", WORDS)], body=body)
    configure(module := ModuleOp([*kernels, program]), target=str(describe_cpu("cpu")), precision="exact")
    GenerateWorkers(lookahead).rewrite(module)
    return module


def notes(count):
    return [np.zeros(WORDS, np.int64) for _ in range(count)]


def take_turn(e, x, y, task):
    e.store(task, y, e.atomic("add", y, 0, 1) * 8, plus=8)


def order_of_one_worker(threads, tasks, streams=None):
    """The others are away, so the caller runs its own share, and then each of theirs."""
    artifact = compile_module(module_of([kernel("k", take_turn, streams=streams)], [("k", 0, 1)], 2))
    with closing(CpuDevice(threads).load(artifact, "p")) as executable:
        executable._workers.close()
        executable.run(buffers := notes(2), [tasks])
    return buffers[1][1 : 1 + buffers[1][0]].tolist()


def test_a_worker_has_consecutive_tasks_and_needs_no_other(make_machine):
    make_machine(single(5))
    assert order_of_one_worker(5, 203, Streams(7, 64, 0, (0,))) == list(range(203))


def test_a_node_takes_a_slice_of_each_matrix_and_steals_near_first(make_machine):
    make_machine(single(5), ["0-1", "2-4"])
    near, far = ([10 * matrix + column for matrix in range(3) for column in own] for own in (range(4), range(4, 10)))
    order = order_of_one_worker(5, 30, Streams(10, 64, 0, (0,)))
    assert (order[:12], sorted(order[12:])) == (near, far)


@pytest.mark.parametrize(("threads", "nodes"), [(1, ()), (3, ()), (7, ("0-1", "2-5", "6"))])
def test_each_task_runs_once_and_after_what_it_reads(make_machine, threads, nodes):
    """The program is longer than the window, and some of its dispatches do not run."""

    def mix(e, x, y, task):
        other = e.load(i64, x, (task * 7 + 3) % e.arguments[2] * 8)
        e.store((e.load(i64, y, task * 8) * 3 + other + task + 1) % 1_000_003, y, task * 8)

    make_machine(single(7), nodes)
    rng, kernels = np.random.default_rng(0), [kernel("a", mix), kernel("b", mix, streams=Streams(6, 64, 6, (0,)))]
    pairs = [rng.choice(40 if number % 2 else 4, 2, replace=False).tolist() for number in range(3 * abi.WINDOW + 5)]
    dispatches = [("ab"[n % 3 % 2], *pair, ("n", 1, 20 if n % 5 == 0 else WORDS)) for n, pair in enumerate(pairs)]
    with closing(CpuDevice(threads).load(compile_module(module_of(kernels, dispatches, 40)), "p")) as executable:
        for count in [1, 2, 6, 13, 600, WORDS - 4] * 3:
            found, expected, tasks = notes(40), notes(40), np.arange(count)
            executable.run(found, [count])
            for _, read, written, (_, _, most) in dispatches:
                if count <= most:
                    own = expected[written][:count]
                    own[:] = (own * 3 + expected[read][(tasks * 7 + 3) % count] + tasks + 1) % 1_000_003
            np.testing.assert_array_equal(found, expected)


def test_a_dispatch_passes_an_unfinished_one_that_it_does_not_read(make_machine):
    """The first ends only when the second has run, or else after a long while."""

    def wait(e, x, y, task):
        spins = Variable(e.scalar(0))
        for _ in e.repeat(lambda: e.atomic("load", x, 8 * WORDS).equals(0) & (spins.value < 50_000_000), [spins]):
            e.system("yield")
            spins.value += 1
        e.store(e.atomic("load", x, 8 * WORDS), y)

    make_machine(single(2))
    module = module_of([kernel("wait", wait, 1), kernel("k", take_turn, 2)], [("wait", 0, 1), ("k", 2, 3)], 4)
    with closing(CpuDevice(2).load(compile_module(module), "p")) as executable:
        memory = np.zeros(2 * WORDS, np.int64)  # The first peeks past its input, at the second's result.
        executable.run([memory[:WORDS], *(seen := notes(2)), memory[WORDS:]], [1])
    assert seen[0][0] > 0


@pytest.mark.parametrize(("lookahead", "lines"), [(1 << 20, 4 * 40), (2048, 32)])
def test_a_waiting_worker_prefetches_its_own_weights(make_machine, lookahead, lines):
    """Each prefetch marks its line here. One worker stays in the first dispatch until the other has marked so many."""

    def wait(e, x, y, task):
        def marked():
            total = Variable(e.scalar(0))
            for line in e.loop(0, 8 * 40, [total]):
                total.value += e.atomic("load", x, line * 64)
            return total.value

        wait_while(e, lambda: (marked() < lines) & (e.atomic("add", y, 0, 1) < 5_000_000))

    def copy(e, x, y, task):
        for line in e.loop(task * 40, task * 40 + 40):
            e.store(e.load(i64, x, line * 64), y, line * 8)

    make_machine(single(2))
    kernels = [kernel("wait", wait, 1), kernel("copy", copy, 8, Streams(8, 40 * 64, 8, (0,)))]
    module = module_of(kernels, [("wait", 0, 1), ("copy", 0, 1)], 2, lookahead)
    for op in [op for op in module.walk() if isinstance(op, vec.PrefetchOp)]:
        Rewriter.replace_op(op, list(marking(op)), [])
    with closing(CpuDevice(2).load(compile_module(module), "p")) as executable:
        executable.run(buffers := notes(2), [1])
    marked = np.flatnonzero(buffers[1][: 8 * 40]).tolist()
    assert marked in (list(range(lines)), list(range(4 * 40, 4 * 40 + lines)))


def marking(prefetch):
    one = function().scalar(1).ssa.owner
    one.detach()
    return one, vec.StoreOp.of(None, prefetch.base, prefetch.offset, one.result)


@pytest.mark.parametrize(
    ("cores", "usable", "expected"),
    [
        ([(0, 4), (1, 5), (2, 6), (3, 7)], None, 4),
        ([(0, 1), (2, 3), (4,), (5,), (6,)], None, 5),
        ([(0, 4), (1, 5), (2, 6), (3, 7)], [0, 4, 5], 2),
        ([], [0, 1, 2], 3),
    ],
)
def test_the_default_is_a_worker_a_core(make_machine, cores, usable, expected):
    make_machine(cores, usable=usable)
    assert topology.physical_cores() == expected


@pytest.mark.parametrize(
    ("workers", "usable", "expected"),
    [(6, None, [4, 2]), (3, None, [2, 1]), (1, None, []), (4, [0, 1, 6, 7], []), (3, [3, 4, 5, 11], [1, 2])],
)
def test_nodes_get_workers_by_their_cores(make_machine, workers, usable, expected):
    make_machine([(cpu, cpu + 6) for cpu in range(6)], ["0-3,6-9", "", "4-5,10-11"], usable)
    assert [len(node.workers) for node in topology.nodes_for(workers)] == expected


def test_each_node_holds_a_slice_of_each_expert(tmp_path, make_machine, monkeypatch):
    source, touched = write_gguf(tmp_path / "model.gguf", "v3", format="q4_k"), []
    with vyrec.load(source, threads=1) as model:
        expected = model.sequence().feed(TOKENS, all_logits=True)
    pinned, touch = make_machine(single(4), ["0", "1-3"]), numa.touch
    monkeypatch.setattr(
        numa, "touch", lambda part: (touched.append((pinned[threading.current_thread()], part)), touch(part))
    )
    with vyrec.load(source) as model:
        np.testing.assert_array_equal(model.sequence().feed(TOKENS, all_logits=True), expected)
        weights = [weight for weight in model.manifest.programs["step"].weights if weight.panel_rows > 1]
        workers = {thread.name: cpus for thread, cpus in pinned.items() if "worker" in thread.name}
    assert set(workers.values()) == {frozenset({1, 2, 3})} and threading.main_thread() not in pinned
    experts = next(
        weight for weight in weights if "exps" in weight.source and weight.rows % (4 * weight.panel_rows) == 0
    )
    assert len(touched) == 2 * len(weights)
    shapes = {(min(cpus), part.shape) for cpus, part in touched}
    assert {
        (0, (experts.matrices, experts.matrix_bytes // 4)),
        (1, (experts.matrices, experts.matrix_bytes * 3 // 4)),
    } <= shapes
