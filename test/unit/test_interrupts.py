"""Ctrl-C inside a native call, and what closing gives back."""

import gc
import signal
import threading
import weakref

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import vyrec
from vyrec.runtime import abi
from vyrec.runtime.cpu import interrupts, memory

PROMPT = [5, 6, 7, 8] * 128


@pytest.fixture(autouse=True)
def usual_handler():
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job inherits it ignored.
    yield
    signal.signal(signal.SIGINT, before)


def press_ctrl_c():
    signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)


@pytest.mark.parametrize("threads", [1, 2])
def test_ctrl_c_stops_a_step_and_leaves_the_sequence_usable(tiny, tiny_logits, monkeypatch, threads):
    def run_after_ctrl_c(*arguments):
        press_ctrl_c()
        for _ in range(1000):
            if pool._fields[abi.CANCELLED // abi.WORD]:
                break
            threading.Event().wait(0.01)
        run(*arguments)

    with vyrec.load(tiny, threads=threads) as model:
        expected = model.sequence().feed([1, 2, *PROMPT])
        sequence, executable = model.sequence(), model._executable
        sequence.feed([1, 2])
        pool = executable._workers._pool
        run, executable._arena[:] = pool.code.run, 0x55
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(pool.code, "run", run_after_ctrl_c)
            sequence.feed(PROMPT)
        assert np.all(executable._arena == 0x55)  # No task ran.
        assert_array_equal(sequence.fork().feed([3]), tiny_logits)
        assert_array_equal(sequence.feed(PROMPT), expected)


def test_a_second_ctrl_c_still_waits_for_the_call():
    cancels, ends = threading.Semaphore(0), []

    def call():
        for _ in range(2):
            press_ctrl_c()
            cancels.acquire(timeout=10)
        ends.append(True)

    with pytest.raises(KeyboardInterrupt):
        interrupts.call_interruptibly(call, cancels.release)
    assert ends


def test_a_long_step_runs_where_no_thread_can_start(monkeypatch):
    def refuse(_):
        raise RuntimeError("can't start new thread")

    calls = []
    monkeypatch.setattr(threading.Thread, "start", refuse)
    interrupts.call_interruptibly(lambda: calls.append("call"), lambda: calls.append("cancel"))
    assert calls == ["call"]


def test_closing_unmaps_all_memory_without_the_collector(tiny, monkeypatch):
    def reserve(size, reserve=memory.reserve):
        mappings.append(weakref.ref(mapping := reserve(size)))
        return mapping

    mappings = []
    monkeypatch.setattr(memory, "reserve", reserve)
    gc.disable()
    try:
        with vyrec.load(tiny) as model:
            (sequence := model.sequence()).feed(PROMPT)
        assert len(sequence) and len(mappings) >= 3 and all(mapping() is None for mapping in mappings)
    finally:
        gc.enable()
