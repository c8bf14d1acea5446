"""Messages from each rank to the next. A wait in MPI would spin on a core, so nothing here blocks in it for long."""

import sys
import time
from collections import deque
from collections.abc import Callable
from threading import Event, Lock, Thread
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from mpi4py import MPI

Item = TypeVar("Item")
SHORTEST_NAP, LONGEST_NAP = 50e-6, 0.01
BEAT_SECONDS, SILENCE_SECONDS = 1, 15
BEAT, FAREWELL = "beat", "farewell"


def wait_for(is_ready: Callable[[], object]) -> None:
    """A nap is a fiftieth of the wait so far, which bounds both the delay and the work."""
    started = time.monotonic()
    while not is_ready():
        time.sleep(min(max((time.monotonic() - started) / 50, SHORTEST_NAP), LONGEST_NAP))


def gathered(comm: "MPI.Comm", own: Item) -> list[Item]:
    wait_for(comm.Ibarrier().Test)
    return comm.allgather(own)


class Ring:
    """A thread keeps messages moving while the rank computes, and ends the job if the rank before falls silent."""

    def __init__(self, comm: "MPI.Comm", hosts: list[str]) -> None:
        self._comm, self.rank, self.size = comm, comm.rank, comm.size
        self._before, self._after = (self.rank - 1) % self.size, (self.rank + 1) % self.size
        self._silent = f"rank {self._before} on {hosts[self._before]} has not answered for {SILENCE_SECONDS} seconds"
        self._inbox, self._sending = deque[Any](), deque["MPI.Request"]()
        self._turn, self._closed, self._hurry = Lock(), Event(), Event()
        self._was_heard = self._has_left = False
        self._progress_thread = Thread(target=self._keep_moving, name="vyrec-ring", daemon=True)
        self._progress_thread.start()

    def send(self, message: Any) -> None:
        with self._turn:
            self._sending.append(self._comm.isend(message, self._after))
        self._move()
        if self._sending:
            self._hurry.set()

    def receive(self) -> Any:
        self._move_until(lambda: bool(self._inbox))
        return self._inbox.popleft()

    def close(self) -> None:
        """Each rank calls it."""
        self._closed.set()
        self._progress_thread.join()
        self.send(FAREWELL)
        self._move_until(lambda: self._has_left and not self._sending)

    def _move_until(self, is_done: Callable[[], bool]) -> None:
        def has_moved_enough() -> bool:
            self._move()
            return is_done()

        wait_for(has_moved_enough)

    def _move(self) -> None:
        with self._turn:
            while self._sending and self._sending[0].Test():
                self._sending.popleft()
            while arriving := self._comm.improbe(self._before):
                message, self._was_heard = arriving.recv(), True
                self._has_left |= message == FAREWELL
                if message not in (BEAT, FAREWELL):
                    self._inbox.append(message)

    def _keep_moving(self) -> None:
        """Silence is counted in this thread's own beats, so a pause of this rank, or of all, blames nobody."""
        beaten, unanswered = time.monotonic(), 0
        while not self._closed.is_set():
            self._hurry.wait(4 * SHORTEST_NAP if self._sending else LONGEST_NAP)
            self._hurry.clear()
            self._move()
            if time.monotonic() - beaten > BEAT_SECONDS:
                self.send(BEAT)
                unanswered = 0 if self._was_heard or self._has_left else unanswered + 1
                beaten, self._was_heard = time.monotonic(), False
                if unanswered * BEAT_SECONDS >= SILENCE_SECONDS:
                    print(
                        f"error: {self._silent}. Check it and the network, then start again.",
                        file=sys.stderr,
                        flush=True,
                    )
                    self._comm.Abort(1)
