"""Turns the new tokens of some sequences into calls of a model's step program."""

import math
from array import array
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from vyrec.errors import CheckpointError, CompileError, ConfigError
from vyrec.runtime.device import Executable, Pipeline, Progress
from vyrec.runtime.garbage import without_collection
from vyrec.runtime.manifest import STEP, Entry, Manifest
from vyrec.runtime.trails import Trails

INPUTS = {"tokens": "tokens", "positions": "tokens", "tables": "tokens", "pages": "page_entries", "rows": "outputs"}


class Run(NamedTuple):
    """`tokens` from position `start` on, of the sequence whose pages are in `table`."""

    tokens: list[int]
    start: int
    table: "array[int]"
    trails: Trails | None = None


def step_of(manifest: Manifest) -> Entry:
    """The program that is a whole model. Edited IR may lack it, or give it other arguments."""
    entry = manifest.programs.get(STEP)
    if entry is None and (ranks := len(manifest.stages)):
        raise ConfigError(f"The model is split among {ranks} ranks. Start it with mpirun -n {ranks}.")
    trailing = {"places": "tokens"} | {t.name: "trail_entries" for t in entry.trails} if entry and entry.trails else {}
    expected = [("u32", (size,)) for size in (INPUTS | trailing).values()]
    match [(buffer.format, buffer.shape) for buffer in entry.buffers] if entry else []:
        case [*inputs, ("f32", ("outputs", int()))] if inputs == expected:
            assert entry is not None
            return entry
    raise CompileError(
        f"There is no program @{STEP} from {', '.join(INPUTS)} to logits, so this is not a whole model. "
        "Compile a config or a checkpoint, or keep the step's arguments as they were printed."
    )


class Step:
    """Keeps its arguments from call to call, so that decoding a token allocates only its logits."""

    def __init__(self, entry: Entry, executable: Executable, largest_output: int) -> None:
        self._executable = executable
        self.pipeline = executable if isinstance(executable, Pipeline) else None
        self._batch = min(entry.bounds["tokens"], entry.bounds["outputs"])
        self.vocab_size = int(entry.buffers[-1].shape[-1])
        self._most_rows = max(largest_output // (4 * self.vocab_size), 1)
        self._tokens, self._positions, self._tables, self._rows, self._pages = np.zeros((5, self._batch), np.uint32)
        self._counting = np.arange(self._batch, dtype=np.uint32)
        self._unwanted = np.empty((1, self.vocab_size), np.float32)
        self._sizes = dict(entry.bounds)
        order = [buffer.name for buffer in entry.buffers[len(INPUTS) + 1 : -1]]
        self._trail_of_input = [[trail.name for trail in entry.trails].index(name) for name in order]
        self._reach = max((trail.reach for trail in entry.trails), default=0)
        self._places, self._slots = np.zeros(self._batch, np.uint32), np.zeros((len(order), self._batch), np.uint32)
        self._trail_entries = 0

    def __call__(self, runs: list[Run], all_logits: bool, progress: Progress | None) -> np.ndarray:
        """The logits after every token, or after the last of each run."""
        return self.start(runs, all_logits, progress)()

    def start(self, runs: list[Run], all_logits: bool, progress: Progress | None) -> Callable[[], np.ndarray]:
        """A pipeline may still be at work when this returns. What it returns waits for the logits."""
        left = sum(len(run.tokens) for run in runs)
        total, batch = left if all_logits else len(runs), self._piece_of(left, all_logits)
        waits: list[Callable[[], None]] = []
        logits = np.empty((total, self.vocab_size), np.float32)
        count = entries = rows = written = 0
        waiting: list[Trails] = []
        self._trail_entries = 0
        for tokens, start, table, trails in runs:
            done = 0
            while done < len(tokens):
                taken = min(len(tokens) - done, batch - count)
                self._place(count, tokens[done : done + taken], start + done, entries, table)
                if trails:
                    self._place_trails(count, taken, start + done, trails)
                    waiting.append(trails)
                count, entries, done = count + taken, entries + len(table), done + taken
                if all_logits:
                    self._rows[:count], rows = self._counting[:count], count
                elif done == len(tokens):
                    self._rows[rows], rows = count - 1, rows + 1
                if count == batch or written + rows == total:
                    waits += self._run(count, entries, logits[written : written + rows])
                    while waiting:
                        waiting.pop().sweep()
                    if progress:
                        progress(count)
                    batch = self._piece_of(left := left - count, all_logits)
                    count, entries, rows, written = 0, 0, 0, written + rows

        def finish() -> np.ndarray:
            for wait in waits:
                wait()
            return checked(logits) if waits else logits

        return finish

    def _piece_of(self, left: int, all_logits: bool) -> int:
        batch = min(self._batch, self._most_rows) if all_logits else self._batch
        return min(self.pipeline.piece_for(left), batch) if self.pipeline else batch

    def _place(self, row: int, tokens: list[int], position: int, entry: int, table: "array[int]") -> None:
        rows, end = slice(row, row + len(tokens)), entry + len(table)
        self._tokens[rows] = tokens
        self._positions[rows] = self._counting[: len(tokens)] + position
        self._tables[rows] = entry
        if end > len(self._pages):
            self._pages = np.resize(self._pages, 2 * end)
        self._pages[entry:end] = table

    def _place_trails(self, row: int, count: int, position: int, trails: Trails) -> None:
        """A run always lists `_reach` entries before its own, so that decoding repeats its sizes."""
        first = self._trail_entries + self._reach
        self._trail_entries = end = first + count
        self._places[row : row + count] = self._counting[:count] + first
        if end > self._slots.shape[1]:
            self._slots = np.pad(self._slots, ((0, 0), (0, end)))
        trails.extend(position + count)
        earlier = min(self._reach, position)
        for entries, number in zip(self._slots, self._trail_of_input, strict=True):
            entries[first - earlier : end] = trails.slots[number][position - earlier :]

    def _run(self, tokens: int, entries: int, logits: np.ndarray) -> list[Callable[[], None]]:
        if len(logits) == 0:  # The program always gives a row.
            self._rows[0], logits = tokens - 1, self._unwanted
        self._sizes.update(tokens=tokens, outputs=len(logits), page_entries=entries)
        arguments = [self._tokens, self._positions, self._tables, self._pages, self._rows]
        if self._trail_of_input:
            self._sizes["trail_entries"], self._trail_entries = self._trail_entries, 0
            arguments += [self._places, *self._slots]
        # The run waits for other threads. If one of them collected an abandoned answer, it would wait for the model.
        with without_collection():
            if self.pipeline:
                return [self.pipeline.start([*arguments, logits], list(self._sizes.values()))]
            self._executable.run([*arguments, logits], list(self._sizes.values()))
        checked(logits)
        return []


def checked(logits: np.ndarray) -> np.ndarray:
    if not (math.isfinite(logits.max()) and math.isfinite(logits.min())):
        raise CheckpointError(
            "The model's logits are not finite. Check that its weights are undamaged, or try --precision exact."
        )
    return logits
