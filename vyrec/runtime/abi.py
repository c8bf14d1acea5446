"""What a CPU's generated workers and the runtime agree on. Artifacts hold that code, so no number here may change.

`vyrec_run(control, program, slots, workers, profile)` runs a program on the caller and on any workers that join.
`vyrec_help(control)` joins the runs that start, and returns after about 10 ms without one.
"""

RUN_SYMBOL, HELP_SYMBOL = "vyrec_run", "vyrec_help"
WORD = 8
"""Bytes of each field and slot."""

# Slots: the addresses of these regions, then those of the program's arguments, then its named sizes.
REGIONS = ("arena", "weights", "cache")
FIRST_ARGUMENT = len(REGIONS)

# Bytes of the control block that the thread pool shares. What it contends for has a cache line of its own.
CONTROL_BYTES, CONTROL_ALIGNMENT = 512, 64
GATE = 0
"""The start barrier. It counts the workers inside in its low bits, then has OPEN, then numbers the runs."""
OPEN, RUN = 1 << 20, 1 << 21
NEXT_CHUNK = 128
"""The work counter, from which a worker draws its next chunk of tasks."""
DONE = 256
"""How many chunks are finished."""
TABLE, SLOTS, WORKERS, PROFILE = 384, 392, 400, 408
TRACE = 416
"""The address of a buffer of spans, or 0."""
CANCELLED, SLICES = 424, 432
"""A chunk is run in up to SLICES calls, or in one if that is 0. Before each, its worker looks at CANCELLED.

The code of the first artifacts does not, and so finishes its run.
"""
STOP = 448
"""Workers leave the generated code at once when it is not 0."""

# Bytes of the buffer of spans. A span is a worker, a dispatch and two times.
SPAN_ROOM, SPAN_COUNT, RUN_START, RUN_END, JOINED, SPANS = 0, 8, 16, 24, 32, 64
SPAN_BYTES = 32
