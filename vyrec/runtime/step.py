"""Turns the new tokens of some sequences into calls of a model's step, or of a program that shares its memory."""

import math
import weakref
from array import array
from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

import numpy as np

from vyrec.errors import CheckpointError, CompileError, ConfigError
from vyrec.runtime.abi import BEST_LOGITS, CANDIDATE_OUTPUTS, INPUTS, LOGITS, MAXIMA, PAGE_POSITIONS
from vyrec.runtime.candidates import LeftLogits
from vyrec.runtime.device import Executable, KeepsOutputs, Pipeline, Progress
from vyrec.runtime.garbage import without_collection
from vyrec.runtime.hybrid_cache import HybridCache
from vyrec.runtime.hybrid_inputs import HybridInputs
from vyrec.runtime.large_arrays import Recycler, is_finite
from vyrec.runtime.manifest import STEP, Buffer, Entry, Manifest
from vyrec.runtime.prefill_chunks import PrefillChunks, has_large_steps
from vyrec.runtime.signature import (
    WANTS,
    check_signature,
    filled_inputs,
    given_inputs,
    has_rows,
    inputs_of,
    outputs_of,
)

Arrays = dict[str, np.ndarray]
NO_ROWS = np.zeros(0, np.float32)


class Segment(NamedTuple):
    """A request segment: `tokens` from position `start` on, of the sequence whose block table is `table`."""

    tokens: list[int]
    start: int
    table: "array[int]"
    hybrid: HybridCache | None = None
    inputs: Mapping[str, np.ndarray] = {}
    """The program's own, with a row for each token."""
    remaining: int = 0
    """The tokens of its prompt that a later feed brings. With any, it gives no row of logits."""


class Rows(NamedTuple):
    """The rows of a buffer, worked out once: a decoded token is too short to ask the manifest."""

    per_token: bool
    shape: tuple[int, ...]
    dtype: np.dtype
    recycler: Recycler

    @classmethod
    def of(cls, buffer: Buffer) -> "Rows":
        return cls(buffer.shape[0] == "tokens", tuple(map(int, buffer.shape[1:])), buffer.dtype, Recycler())

    def empty(self, count: int) -> np.ndarray:
        return self.recycler.empty((count, *self.shape), self.dtype)


def step_of(manifest: Manifest) -> Entry:
    """The program that is a whole model. Edited IR may lack it, or give it other arguments."""
    entry = manifest.programs.get(STEP)
    if entry is None and (ranks := len(manifest.stages)):
        raise ConfigError(f"The model is split among {ranks} ranks. Start it with mpirun -n {ranks}.")
    if entry is not None and (logits := outputs_of(entry).get(LOGITS)):
        found = {name: (buffer.format, buffer.shape) for name, buffer in inputs_of(entry).items()}
        takes_inputs = found == {name: ("u32", (size,)) for name, size in filled_inputs(entry).items()}
        if takes_inputs and logits.format == "f32" and len(logits.shape) == 2 and has_rows(logits, "outputs"):
            check_signature(entry)
            return entry
    raise CompileError(
        f"There is no program @{STEP} from {', '.join(INPUTS)} to logits, so this is not a whole model. "
        "Compile a config or a checkpoint, or keep the step's arguments as they were printed."
    )


class Step:
    """Keeps its arguments from call to call, so that decoding a token allocates only the outputs that are wanted."""

    def __init__(self, entry: Entry, executable: Executable, largest_output: int) -> None:
        self.entry, self._executable = entry, executable
        self.pipeline = executable if isinstance(executable, Pipeline) else None
        inputs, filled = inputs_of(entry), filled_inputs(entry)
        self._keeper = executable if isinstance(executable, KeepsOutputs) else None
        self.inputs, outputs = given_inputs(entry), outputs_of(entry)
        self.has_candidates = bool(self._keeper) and entry.name == STEP and outputs.keys() >= CANDIDATE_OUTPUTS
        hidden = CANDIDATE_OUTPUTS if self.has_candidates else ()
        self.outputs = {name: buffer for name, buffer in outputs.items() if name not in hidden}
        """Those that a caller may ask for."""
        self.rows = {name: Rows.of(buffer) for name, buffer in outputs.items()}
        self._wants = {name: WANTS + buffer.name for name, buffer in outputs.items()}
        self._left: Callable[[], LeftLogits | None] = lambda: None
        self._batch = batch = min(entry.bounds["tokens"], entry.bounds.get("outputs", entry.bounds["tokens"]))
        row_bytes = sum(buffer.size({"outputs": 1}) for buffer in self.outputs.values() if "outputs" in buffer.shape)
        self._most_rows = max(largest_output // max(row_bytes, 1), 1)
        self._chunks = PrefillChunks(entry) if has_large_steps(entry) else None
        self._order = list(inputs)
        self._arrays: Arrays = {name: np.zeros(batch, np.uint32) for name in filled}
        self._arrays |= {name: Rows.of(buffer).empty(batch) for name, buffer in inputs.items() if name not in filled}
        self._spare: Arrays = {name: rows.empty(1) for name, rows in self.rows.items()}
        """Where outputs go that are not wanted."""
        self._sizes = dict(entry.bounds)
        self._hybrid = HybridInputs(entry, self._arrays)

    def start(
        self,
        segments: list[Segment],
        all_rows: bool,
        wanted: Collection[str],
        progress: Progress | None,
        left_logits: list[LeftLogits] | None = None,
    ) -> Callable[[], Arrays]:
        """A pipeline may still be at work when this returns. What it returns waits for the `wanted` outputs.

        They have the rows of all segments in order: one for each token or, without `all_rows`, for the last of each
        segment. `left_logits` gets those of each run that has rows, for a caller who wants only candidates.
        """
        left = tokens_in_all = sum([len(segment.tokens) for segment in segments])
        total = left if all_rows else sum([not segment.remaining for segment in segments])
        waits: list[Callable[[], None]] = []
        results = {name: self._empty(name, left if self.rows[name].per_token else total) for name in wanted}
        # Not NumPy's arrays, which take half a microsecond for each assignment.
        ids, positions, tables, pages, rows = lists = [array("I") for _ in INPUTS]
        batch = count = written = 0
        self._hybrid.clear()
        for tokens, start, table, hybrid, inputs, remaining in segments:
            done, length = 0, len(tokens)
            while done < length:
                if not count:
                    batch = self._chunk_for(left, all_rows, hybrid, start + done, length)
                taken = min(length - done, batch - count)
                if taken == 1:  # Decoding, in a third of the time.
                    ids.append(tokens[done])
                    positions.append(start + done)
                    tables.append(len(pages))
                else:
                    ids.fromlist(tokens[done : done + taken])
                    positions.extend(range(start + done, start + done + taken))
                    tables.fromlist([len(pages)] * taken)
                pages.extend(table[: (start + done + taken - 1) // PAGE_POSITIONS + 1])
                for name, values in inputs.items():
                    self._arrays[name][count : count + taken] = values[done : done + taken]
                if hybrid:
                    self._hybrid.add(count, taken, start + done, hybrid)
                count, done = count + taken, done + taken
                if all_rows:
                    rows.extend(range(count - taken, count))
                elif done == length and not remaining:
                    rows.append(count - 1)
                if count in (batch, left):
                    waits += self._run(count, lists, results, tokens_in_all - left, written)
                    if rows and left_logits is not None:
                        left_logits.append(LeftLogits(self._fetch_logits, len(rows)))
                        self._left = weakref.ref(left_logits[-1])
                    self._hybrid.finish()
                    if progress:
                        progress(count)
                    left, count, written = left - count, 0, written + len(rows)
                    for each in lists:
                        del each[:]

        def finish() -> Arrays:
            for wait in waits:
                wait()
            if waits and total and LOGITS in results:
                check_finite(results[LOGITS])
            return results

        return finish

    def _chunk_for(self, left: int, all_rows: bool, hybrid: HybridCache | None, position: int, length: int) -> int:
        batch = min(self._batch, self._most_rows) if all_rows else self._batch
        if self.entry.shares_windows:  # A segment may be a block, whose tokens see each other.
            return batch - batch % length or batch
        if self.pipeline:
            return min(self.pipeline.chunk_for(left), batch)
        return self._chunks.next(batch, left, hybrid, position) if self._chunks and left > 1 else batch

    def _empty(self, name: str, count: int) -> np.ndarray:
        rows = self.rows[name]
        pinned = self._keeper.pinned_array((count, *rows.shape), rows.dtype) if self._keeper else None
        return rows.empty(count) if pinned is None else pinned

    def _fetch_logits(self, first: int, count: int) -> np.ndarray:
        assert self._keeper
        logits, argument = self._empty(LOGITS, count), len(self._order) + list(self.rows).index(LOGITS)
        with without_collection():
            self._keeper.fetch(argument, first * logits[0].nbytes, logits)
        return logits

    def _run(
        self, tokens: int, lists: "list[array[int]]", results: Arrays, first_token: int, first_row: int
    ) -> list[Callable[[], None]]:
        if left := self._left():
            left.save()
        arrays, sizes, outputs = self._arrays, self._sizes, {}
        *_, entries, rows = map(len, lists)
        if entries > len(arrays["pages"]):
            arrays["pages"] = np.zeros(2 * entries, np.uint32)
        arrays["rows"][0] = tokens - 1  # The program always gives a row.
        for name, values in zip(INPUTS, lists, strict=True):
            arrays[name].data[: len(values)] = values
        sizes["tokens"], sizes["outputs"], sizes["page_entries"] = tokens, rows or 1, entries or 1
        self._hybrid.begin(sizes)
        for name, kind in self.rows.items():
            first, count = (first_token, tokens) if kind.per_token else (first_row, rows)
            is_wanted = sizes[self._wants[name]] = int(count > 0 and name in results)
            outputs[name] = results[name][first : first + count] if is_wanted else self._unwanted(name, count or 1)
        witness = outputs.get(LOGITS, NO_ROWS)
        """It is finite if the logits are."""
        if self.has_candidates and rows:
            if BEST_LOGITS in results:
                witness = outputs[BEST_LOGITS]
            elif LOGITS in results:
                witness = outputs[MAXIMA] = self._room_for(MAXIMA, rows)[:rows]
            sizes[self._wants[LOGITS]] = sizes[self._wants[MAXIMA]] = int(len(witness) > 0)
        arguments = [*map(arrays.__getitem__, self._order), *outputs.values()]
        ordered = list(map(sizes.__getitem__, self.entry.bounds))
        # The run waits for other threads. If one collected an abandoned generation, it would wait for the model.
        with without_collection():
            if self.pipeline:
                return [self.pipeline.start(arguments, ordered)]
            self._executable.run(arguments, ordered)
        if len(witness):
            check_finite(witness, self.has_candidates)
        return []

    def _unwanted(self, name: str, rows: int) -> np.ndarray:
        """An empty array, so that no device copies it back, at the start of room that a CPU's kernels can write."""
        return self._room_for(name, 1 if self._keeper else rows)[:0]

    def _room_for(self, name: str, rows: int) -> np.ndarray:
        if len(self._spare[name]) < rows:
            self._spare[name] = self.rows[name].empty(rows)
        return self._spare[name]


def check_finite(logits: np.ndarray, are_largest: bool = False) -> None:
    """The largest, as a GPU finds them, have +inf for any that is not finite."""
    if not (math.isfinite(logits.item(logits.argmax())) if are_largest else is_finite(logits)):
        raise CheckpointError(
            "The model's logits are not finite. Check that its weights are undamaged, or try --precision exact."
        )
