"""Python handles signals only on the main thread, between native calls. So a long call is made on another."""

import time
from collections.abc import Callable
from contextlib import suppress
from threading import Lock, Thread, current_thread, main_thread

NAP_SECONDS = 0.1
"""A signal that the system hands to another thread does not end a wait."""


def call_interruptibly(call: Callable[[], object], cancel: Callable[[], object]) -> None:
    """If a signal's handler raises, `cancel` must hasten `call`, which has ended by the time the error comes out."""
    if current_thread() is not main_thread():
        call()
        return
    calling, ended, is_wanted = Lock(), Lock(), True
    ended.acquire()

    def stand_in() -> None:
        with calling:
            if is_wanted:
                call()
        ended.release()

    try:
        try:
            Thread(target=stand_in, name="vyrec-step", daemon=True).start()
        except RuntimeError:  # The system has no thread to spare, or Python is exiting.
            stand_in()
        while not ended.acquire(timeout=NAP_SECONDS):
            pass
    except BaseException:
        is_wanted = False
        while True:
            with suppress(BaseException):  # A second Ctrl-C must not free memory that the call still uses.
                cancel()
                while calling.locked():
                    time.sleep(0.001)
                break
        raise
