"""A thread may go on using a model after the main thread has ended."""

import subprocess
import sys

PROGRAM = """
import sys, threading, vyrec
from vyrec.runtime import large_arrays

large_arrays.LEAST_PART = 64  # A tiny model's logits are then checked by several threads, as a real one's are.
model = vyrec.load(sys.argv[1], threads=1)

def work():
    threading.main_thread().join()
    print(model.sequence().feed([1, 2, 3], all_logits=True)[-1].tobytes().hex())
    print(len(model.generate_batch(["a", "b"], max_tokens=2)))

threading.Thread(target=work).start()
"""


def test_a_thread_that_outlives_the_main_one_gets_its_results(tiny, tiny_logits):
    done = subprocess.run([sys.executable, "-c", PROGRAM, tiny], capture_output=True, text=True)
    assert (done.stderr, done.stdout.split()) == ("", [tiny_logits.tobytes().hex(), "2"])


COMPILING = """
import sys, threading, vyrec

def work():
    threading.main_thread().join()
    print(vyrec.load(sys.argv[1], threads=1).sequence().feed([1, 2, 3]).tobytes().hex())

vyrec.load(sys.argv[1], threads=1, precision="exact").close()  # Python refuses some imports once it is ending.
threading.Thread(target=work).start()
"""


def test_it_can_also_compile(tiny, tiny_logits, tmp_path, monkeypatch):
    monkeypatch.setenv("VYREC_CACHE", str(tmp_path))
    done = subprocess.run([sys.executable, "-c", COMPILING, tiny], capture_output=True, text=True)
    assert (done.stderr, done.stdout.split()) == ("", [tiny_logits.tobytes().hex()])
