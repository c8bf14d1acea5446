"""A child can use what it inherits, whatever its parent's other threads were doing."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import numpy as np
import pytest

import vyrec

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")


def check_children(work):
    expected, stop = work(), Event()

    def keep_busy():
        while not stop.is_set():
            work()

    with ThreadPoolExecutor(1) as pool:
        pool.submit(keep_busy)
        try:
            for _ in range(8):
                stop.wait(0.01)
                if not (child := os.fork()):
                    try:
                        signal.alarm(20)
                        os._exit(0 if np.array_equal(work(), expected) else 1)
                    finally:
                        os._exit(2)
                assert os.waitpid(child, 0)[1] == 0
        finally:
            stop.set()


def test_a_fork_during_a_feed(tiny):
    with vyrec.load(tiny, threads=2) as model:
        check_children(lambda: model.sequence().feed([1, 2, 3] * 100))


def test_a_fork_during_a_call():
    norm = vyrec.build_forward_graph(vyrec.Ds4FlashConfig(hidden_dim=256))[5].compile("cpu")
    x = np.random.default_rng(0).standard_normal((4096, 256), np.float32)

    def work():
        y = np.empty_like(x)
        norm(rms_in=x, rms_out=y)
        return y

    check_children(work)
