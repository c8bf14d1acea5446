"""What generated code and the runtime agree on. Artifacts hold that code, so no name or number here may change.

On a CPU, `vyrec_run(control, program, slots, workers, profile)` runs a program on the caller and on any workers
that join. `vyrec_help(control, worker)` joins the runs that start, and returns after about 10 ms without one.
"""

import re
from typing import Any, NamedTuple

RUN_SYMBOL, HELP_SYMBOL = "vyrec_run", "vyrec_help"
WORD, LINE = 8, 64
"""Bytes of each field and slot, and of a cache line."""
ANY_WORKER = -1
"""Such a worker takes its number from the order in which they join. The caller of a run is worker 0."""

# Slots: the addresses of these regions, then those of the program's arguments, then its named sizes.
REGIONS = ("arena", "weights", "cache")
FIRST_ARGUMENT = len(REGIONS)

# Bytes of the control block that the thread pool shares. What it contends for has a cache line of its own.
CONTROL_BYTES, CONTROL_ALIGNMENT = 512, 64
START_BARRIER = 0
"""It counts the workers inside in its low bits, then has OPEN, then numbers the runs."""
OPEN, RUN = 1 << 20, 1 << 21
ORIGIN = 64
"""Where the counters start in the next run. Code up to format 5 has its own counters at 128 and 256."""
TABLE, SLOTS, WORKERS, PROFILE = 384, 392, 400, 408
TRACE = 416
"""The address of a buffer of spans, or 0."""
CANCELLED, SLICES = 424, 432
"""A worker cuts its tasks into at least SLICES calls where it can, and looks at CANCELLED before each.

The code of the first artifacts does not, and so finishes its run.
"""
COUNTERS = 440
"""The address of the memory below, which starts as zeros."""
STOP = 448
"""Workers leave the generated code at once when it is not 0."""

# Bytes of that memory: for each of the last dispatches a line that counts its finished tasks, then the queues.
WINDOW = 32
QUEUES = WINDOW * LINE
NODE_START, NODE_WORKERS = 0, 8
"""The first worker of a queue's NUMA node, and how many that has. Both are 0 where there is one node."""
CLAIMED = LINE
"""A word for each of the last dispatches."""
QUEUE_BYTES = CLAIMED + WINDOW * WORD

# Bytes of the buffer of spans. A span is a worker, a dispatch and two times.
SPAN_ROOM, SPAN_COUNT, RUN_START, RUN_END, SPANS = 0, 8, 16, 24, 64
SPAN_BYTES = 32

# A model's step, which both the runtime and a C library's generated code feed.
INPUTS = {"tokens": "tokens", "positions": "tokens", "tables": "tokens", "pages": "page_entries", "rows": "outputs"}
"""Each `u32` input that its caller fills, with its size."""
SLOT_ENTRIES = "trail_entries"
"""The size of each slot mapping."""
CHECKPOINT_INTERVAL = 512
"""The rows that the token at each multiple of this reads are kept. They are a state checkpoint."""
SEGMENTS, STATE_ENTRIES = "segments", "state_entries"
STATE_INPUTS = {"segments": SEGMENTS, "sources": "tokens", "targets": "tokens", "state_pages": STATE_ENTRIES}
"""Those of a step with recurrent states. `nn.RecurrentOp` says what they hold."""
REMAINING = "remaining"
"""A size: how far the step's nearest token lies before one that needs all layers. It is 1 if none may be skipped."""
LONGEST_PAGES = "longest_pages"
"""A size: the pages of the step's longest KV context, up to its bound."""
QUERIES_A_KEY, EXPANDED_PAGES, LEAST_REUSE, LEAST_CACHED = "queries_a_key", "expanded_pages", 16, 256
"""Two sizes: the step's pairs of a query and a key for each row that was cached before it, and its `page_entries`.

At least LEAST_CACHED rows count, which stands for the plain form's fixed costs.
Both are 1 with fewer queries a key than LEAST_REUSE, and with more entries than the second's bound.
"""
PAGE_POSITIONS = 64
LOGITS, MAXIMA, BEST_LOGITS, BEST_TOKENS = "logits", "logits.maxima", "logits.best", "logits.best_tokens"
CANDIDATE_OUTPUTS = {MAXIMA, BEST_LOGITS, BEST_TOKENS}
"""Those that `find-candidates` adds. A call that wants the best wants the maxima too, and with those the logits."""


def counter_bytes(workers: Any) -> Any:
    """For a count, or for a value in generated code."""
    return QUEUES + workers * QUEUE_BYTES


def entry_name(kernel: str) -> str:
    """Of its function in PTX, where the prefix also keeps it from being a keyword."""
    return "vyrec_" + re.sub(r"\W", "_", kernel, flags=re.ASCII)


class TaskRow(NamedTuple):
    """The i32 that start a dispatch's row in the table of a persistent kernel. Its waits and arguments follow.

    That kernel takes the table, a queue for each workgroup, a counter for each row, room for two times of each row and
    workgroup, the bytes between queues, the number of workgroups, and whether to note times.

    A queue is its length, and then its entries from last to first. Each is a row, with the first of the workgroup's
    tasks above `ROW_BITS`. After those tasks the workgroup adds 1 to the row's counter. A wait is a row too, with the
    count that it must reach.
    """

    kernel: int
    tasks: int
    workgroups: int
    """They take the tasks in turns."""
    entry: int = 0
    """A workgroup puts its own into its copy."""


ROW_BITS, MOST_WAITS, COUNTER_BYTES = 20, 8, 32
WAITS_AT = 16
"""Those before a task reads its inputs, and then those before it reads the inputs that select its weights.

A short list is filled with repeats, and an empty one with zeros.
"""
ARGUMENTS_AT = WAITS_AT + 2 * 4 * MOST_WAITS
ROW_BYTES = ARGUMENTS_AT + 16 * WORD


# A handover: a persistent kernel and its host's thread pool meet in a mailbox in pinned memory.
SEND_KERNEL, RECEIVE_KERNEL = "host_send", "host_receive"
"""Each takes a source, a destination and the mailbox, then the bytes to copy and a count of calls.

The first copies, and then sets SENT to that count. The second waits until ANSWERED has reached it, and then copies.
"""
SERVE_SYMBOL = "vyrec_serve"
"""`vyrec_serve(control, calls, count, workers, mailbox)` runs each call once it is sent, and counts it in ANSWERED.

A call is a program and the address of its slots. It returns ANSWERED: at the end, or after a short while without work.
"""
SENT, ANSWERED, GAVE_UP, MAILBOX_BYTES = 0, 128, 136, 256
EVERY_CALL = 1 << 30
"""In ANSWERED, it lets the GPU end without its host. The GPU puts it in GAVE_UP once it has waited for a second."""


def state_interval(pages: int) -> int:
    """Between the lasting checkpoints of a recurrent state of so many pages. They take no more than the KV cache."""
    return max(1 << (pages * PAGE_POSITIONS - 1).bit_length(), CHECKPOINT_INTERVAL)


class SlidingCache(NamedTuple):
    """A sliding-window KV cache, or a compressor's state. The program's input `name` is its slot mapping."""

    name: str
    block_size: int
    look_back: int
    """A token reads the rows of its block so far, and this many before them."""
    page_slots: int

    def first_read(self, position: int) -> int:
        """The earliest position whose row the token at `position` reads."""
        return max(position - position % self.block_size - self.look_back, 0)

    @property
    def window_size(self) -> int:
        """The most earlier rows that any token reads."""
        return self.block_size - 1 + self.look_back

    @property
    def interval(self) -> int:
        """Between its state checkpoints. A window that would fill the usual one gets one of four windows or more."""
        is_long = self.look_back + 1 >= CHECKPOINT_INTERVAL
        return 1 << (4 * self.look_back).bit_length() if is_long else CHECKPOINT_INTERVAL

    def checkpoint_rows(self, interval: int = CHECKPOINT_INTERVAL) -> int:
        """How many of an interval's last positions belong to its state checkpoint."""
        return min(self.window_size if interval % self.block_size else self.look_back, interval)

    def pages(self, slots: int) -> int:
        return -(-slots // self.page_slots)
