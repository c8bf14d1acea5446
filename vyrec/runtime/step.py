"""Turns the new tokens of some sequences into calls of a model's step program."""

import math
from array import array
from typing import NamedTuple

import numpy as np

from vyrec.errors import CheckpointError, CompileError
from vyrec.runtime.device import Executable, Progress
from vyrec.runtime.manifest import STEP, Entry, Manifest

INPUTS = {"tokens": "tokens", "positions": "tokens", "tables": "tokens", "pages": "page_entries", "rows": "outputs"}


class Run(NamedTuple):
    """`tokens` from position `start` on, of the sequence whose pages are in `table`."""

    tokens: list[int]
    start: int
    table: "array[int]"


def step_of(manifest: Manifest) -> Entry:
    """The program that is a whole model. Edited IR may lack it, or give it other arguments."""
    entry = manifest.programs.get(STEP)
    match [(buffer.format, buffer.shape) for buffer in entry.buffers] if entry else []:
        case [*inputs, ("f32", ("outputs", int()))] if inputs == [("u32", (size,)) for size in INPUTS.values()]:
            assert entry is not None
            return entry
    raise CompileError(
        f"There is no program @{STEP} from {', '.join(INPUTS)} to logits, so this is not a whole model. "
        "Compile a config or a checkpoint, or keep the step's arguments as they were printed."
    )


class Step:
    """Keeps its arguments from call to call, so that decoding a token allocates only its logits."""

    def __init__(self, entry: Entry, executable: Executable) -> None:
        self._executable = executable
        self._batch = min(entry.bounds["tokens"], entry.bounds["outputs"])
        self.vocab_size = int(entry.buffers[-1].shape[-1])
        self._tokens, self._positions, self._tables, self._rows, self._pages = np.zeros((5, self._batch), np.uint32)
        self._counting = np.arange(self._batch, dtype=np.uint32)
        self._unwanted = np.empty((1, self.vocab_size), np.float32)
        self._sizes = dict(entry.bounds)

    def __call__(self, runs: list[Run], all_logits: bool, progress: Progress | None) -> np.ndarray:
        """The logits after every token, or after the last of each run."""
        total = sum(len(run.tokens) for run in runs) if all_logits else len(runs)
        logits = np.empty((total, self.vocab_size), np.float32)
        count = entries = rows = written = 0
        for tokens, start, table in runs:
            done = 0
            while done < len(tokens):
                taken = min(len(tokens) - done, self._batch - count)
                self._place(count, tokens[done : done + taken], start + done, entries, table)
                count, entries, done = count + taken, entries + len(table), done + taken
                if all_logits:
                    self._rows[:count], rows = self._counting[:count], count
                elif done == len(tokens):
                    self._rows[rows], rows = count - 1, rows + 1
                if count == self._batch or written + rows == total:
                    self._run(count, entries, logits[written : written + rows])
                    if progress:
                        progress(count)
                    count, entries, rows, written = 0, 0, 0, written + rows
        return logits

    def _place(self, row: int, tokens: list[int], position: int, entry: int, table: "array[int]") -> None:
        rows, end = slice(row, row + len(tokens)), entry + len(table)
        self._tokens[rows] = tokens
        self._positions[rows] = self._counting[: len(tokens)] + position
        self._tables[rows] = entry
        if end > len(self._pages):
            self._pages = np.resize(self._pages, 2 * end)
        self._pages[entry:end] = table

    def _run(self, tokens: int, entries: int, logits: np.ndarray) -> None:
        if len(logits) == 0:  # The program always gives a row.
            self._rows[0], logits = tokens - 1, self._unwanted
        self._sizes.update(tokens=tokens, outputs=len(logits), page_entries=entries)
        arguments = (self._tokens, self._positions, self._tables, self._pages, self._rows, logits)
        self._executable.run(arguments, list(self._sizes.values()))
        if not (math.isfinite(logits.max()) and math.isfinite(logits.min())):
            raise CheckpointError(
                "The model's logits are not finite. Check that its weights are undamaged, or try --precision exact."
            )
