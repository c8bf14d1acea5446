"""Runs code that a wrong pass may have made wild in a process of its own."""

import faulthandler
import os
import pickle
import signal
import sys
import traceback
import warnings
from collections.abc import Callable
from typing import TypeVar

from vyrec import errors

Result = TypeVar("Result")
FAULTS = (signal.SIGSEGV, signal.SIGBUS, signal.SIGILL, signal.SIGFPE, signal.SIGABRT, signal.SIGTRAP)


class Crash(Exception):
    """Its message is the signal's name."""


def portable(error: BaseException) -> BaseException:
    """An error like this one that can be pickled."""
    if isinstance(error, errors.Error):
        copy = next(kind for kind in type(error).__mro__ if kind.__module__ == errors.__name__)(str(error))
        copy.add_note("".join(traceback.format_exception(error)))
        return copy
    if isinstance(error, KeyboardInterrupt | MemoryError | OSError):
        return error
    return RuntimeError("".join(traceback.format_exception(error)))


def isolated(work: Callable[[], Result]) -> Result:
    """A fork keeps the IR and the plugins, which could not be sent to a fresh process."""
    sys.stdout.flush()
    reading, writing = os.pipe()
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # The child needs no other thread.
        child = os.fork()
    if child == 0:
        try:
            faulthandler.disable()
            try:
                answer: object = work()
            except BaseException as error:
                answer = portable(error)
            with os.fdopen(writing, "wb") as pipe:
                pickle.dump(answer, pipe)
        finally:
            os._exit(0)
    os.close(writing)
    try:
        with os.fdopen(reading, "rb") as source:
            data = source.read()
    except BaseException:
        os.kill(child, signal.SIGKILL)
        raise
    finally:
        code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    if -code in FAULTS:
        raise Crash(signal.Signals(-code).name)
    if not data:
        raise errors.Error("The check's process was stopped, perhaps for lack of memory. Free some, and try again.")
    if isinstance(result := pickle.loads(data), BaseException):
        raise result
    return result
