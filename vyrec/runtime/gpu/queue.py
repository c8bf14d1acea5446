"""Records work for a GPU, submits it and waits for it."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Generic, NamedTuple, Protocol, TypeVar, runtime_checkable

from vyrec.errors import DeviceError
from vyrec.runtime.gpu.kernels import Kernels
from vyrec.runtime.gpu.memory import Place
from vyrec.runtime.gpu.plan import Binding, Call

SPIN_SECONDS = 0.02
"""Waking a thread can take a twentieth of a token's time, so a GPU is polled for this long first."""
MOST_AHEAD = 4
"""Submissions that the device has at once. Ctrl-C must wait for them, but not for the rest of a long step."""
PATIENCE_SECONDS = 600


class Commands(Protocol):
    """Work that can be submitted any number of times, until it is freed."""

    def barrier(self) -> None:
        """Later kernels, transfers and the host see all that came before, in any submission."""

    def copy(self, source: Place, destination: Place, size: int) -> None: ...

    def launch(self, binding: Binding, calls: Sequence[Call]) -> None:
        """Some of the binding's calls. Each sees what those of earlier phases among them wrote."""

    def free(self) -> None: ...


Own = TypeVar("Own", bound=Commands)


class Pause(NamedTuple):
    """Work for the host, once all submissions but the last `ahead` are done, or else at once."""

    act: Callable[[], object]
    ahead: int | None = None


class Serving(NamedTuple):
    """Work for the host that the last submission waits for. `act` does some, and tells whether that was all."""

    act: Callable[[], bool]
    cancel: Callable[[], object]
    """Lets the submission end without it."""


class Copy(NamedTuple):
    source: Place
    destination: Place
    size: int


@runtime_checkable
class CopiesAhead(Protocol):
    """A queue whose device can copy from pinned memory while it computes."""

    def copy_ahead(self, copies: Sequence[Copy]) -> int:
        """They start after all earlier submissions, and run beside later ones. An event marks their end."""

    def await_copies(self, event: int) -> None:
        """Makes later submissions wait for them."""


class Queue(ABC, Generic[Own]):
    """Submissions are numbered from 1. Once one has failed, every later one is refused."""

    kernels: Kernels
    """Those that new commands launch."""

    def __init__(self, name: str, spins: bool) -> None:
        self._name, self._spin_seconds, self._submitted = name, SPIN_SECONDS * spins, 0
        self.failure: DeviceError | None = None
        self.is_stuck = False
        """Whether work may never end, so that nothing can be destroyed."""

    @abstractmethod
    def recording(self) -> AbstractContextManager[Own]:
        """A failure in its `with` frees the commands."""

    @abstractmethod
    def wait_until_idle(self) -> None:
        """It raises nothing: a lost device is idle too."""

    @abstractmethod
    def _submit(self, commands: Own, number: int) -> None: ...

    @abstractmethod
    def _is_done(self, number: int, may_sleep: bool) -> bool:
        """It sleeps so briefly that Ctrl-C is seen."""

    @contextmanager
    def at_once(self) -> Iterator[Own]:
        """Records work, does it and forgets it."""
        with self.recording() as commands:
            yield commands
            commands.barrier()
        try:
            self.run([commands])
        finally:
            commands.free()

    def run(self, submissions: Iterable[Own | Pause | Serving]) -> None:
        """However this ends, the device no longer uses the commands or their memory."""
        done = self._submitted
        try:
            for item in submissions:
                if isinstance(item, Pause):
                    if item.ahead is not None:
                        self.wait(done := self._submitted - item.ahead)
                    item.act()
                elif isinstance(item, Serving):
                    try:
                        self.wait(self._submitted, until=item.act)
                    except BaseException:
                        item.cancel()
                        raise
                else:
                    if self._submitted - done >= MOST_AHEAD:
                        self.wait(done := self._submitted - MOST_AHEAD + 1)
                    self.submit(item)
            self.wait(self._submitted)
        except BaseException:
            self.wait_until_idle()
            raise

    def submit(self, commands: Own) -> int:
        """Gives the number to wait for."""
        self._submitted += 1
        try:
            self._submit(commands, self._submitted)
        except DeviceError as error:
            self.failure = DeviceError(str(error))
            raise
        return self._submitted

    def wait(self, submission: int, until: Callable[[], bool] = bool) -> None:
        """It ends sooner once `until` holds."""
        started, waited = time.monotonic(), 0.0
        try:
            while not (until() or self._is_done(submission, waited >= self._spin_seconds)):
                if (waited := time.monotonic() - started) > PATIENCE_SECONDS:
                    self.is_stuck = True
                    raise DeviceError(
                        f"{self._name} has not answered for {PATIENCE_SECONDS} seconds. "
                        "Start the program again; if that keeps happening, update the driver or use --target cpu."
                    )
        except DeviceError as error:
            self.failure = DeviceError(str(error))
            raise
