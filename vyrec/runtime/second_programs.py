"""Calls the programs that run on the weights, the arena and the KV cache of a model's step, such as an MTP layer."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from vyrec.errors import ContextError, InputError
from vyrec.runtime.device import Executable, SharesMemory
from vyrec.runtime.hybrid_cache import HybridCache
from vyrec.runtime.manifest import Entry
from vyrec.runtime.pages import PagePool
from vyrec.runtime.requests import checked_inputs, checked_outputs, is_count
from vyrec.runtime.results import Outputs, by_sequence
from vyrec.runtime.sequence import Sequence
from vyrec.runtime.signature import Signature, check_signature, given_inputs, outputs_of
from vyrec.runtime.step import Arrays, Segment, Step

FillWindows = Callable[[Sequence], HybridCache]
"""Gives the step's windows, once they hold all that the sequence's next token reads."""


class SecondPrograms:
    """Its caller holds the model's lock, and has checked that the sequences are that model's."""

    def __init__(
        self, entries: Iterable[Entry], executable: Executable, pages: PagePool, largest_output: int, token_limit: int
    ) -> None:
        self._entries = {entry.name: entry for entry in entries}
        self._executable, self._pages = executable, pages
        self._largest_output, self._token_limit = largest_output, token_limit
        self._steps: dict[str, Step] = {}
        """Of those that have been called."""

    @property
    def signatures(self) -> dict[str, Signature]:
        return {name: Signature(given_inputs(entry), outputs_of(entry)) for name, entry in self._entries.items()}

    def call(
        self,
        program: str,
        inputs: Mapping[Sequence, Any],
        starts: Mapping[Sequence, Any],
        all_logits: bool,
        outputs: Iterable[str] | None,
        context: int,
        fill_windows: FillWindows,
    ) -> Outputs:
        step = self._step_of(program)
        wanted = checked_outputs(step.outputs if outputs is None else outputs, step)
        segments = {
            sequence: self._checked_segment(step, sequence, given, starts.get(sequence), context, fill_windows)
            for sequence, given in inputs.items()
        }
        return by_sequence(self._run(step, segments, all_logits, wanted), segments, step, all_logits)

    def end_of(self, sequence: Sequence, program: str, context: int) -> int:
        """The latest position at which a call can start."""
        entry = self._step_of(program).entry
        return sequence._end_of(program, entry.own_cache) if entry.page_bytes else context

    def close(self) -> None:
        self._steps.clear()

    def _step_of(self, program: str) -> Step:
        if not isinstance(program, str) or program not in self._entries:
            cure = f"Use one of {', '.join(self._entries)}." if self._entries else "A family or a pass can add one."
            raise InputError(f"The model has no second program {program!r:.60}. {cure}")
        if program not in self._steps:
            assert isinstance(self._executable, SharesMemory)
            check_signature(entry := self._entries[program])
            self._steps[program] = Step(entry, self._executable.share_with(entry), self._largest_output)
        return self._steps[program]

    def _checked_segment(
        self, step: Step, sequence: Sequence, given: Any, start: Any, context: int, fill_windows: FillWindows
    ) -> Segment:
        if sequence._aside:
            sequence._rewind(len(sequence))
        entry, (tokens, inputs) = step.entry, checked_inputs(given, step, self._token_limit)
        end = self.end_of(sequence, entry.name, context)
        if start is None:
            start = end if entry.page_bytes else 0
        elif not is_count(start, end):
            raise InputError(f"@{entry.name} cannot start at {start!r:.60}. Give a position from 0 to {end}.")
        start, hybrid = int(start), sequence._hybrids.get(entry.name)
        if entry.shares_windows:
            if start != len(sequence):  # Earlier rows may belong to forks too, so nothing writes them again.
                raise InputError(
                    f"@{entry.name} shares the step's windows, so it starts after its tokens. Start at {len(sequence)}."
                )
            hybrid = fill_windows(sequence).lent_to(entry)
        if hybrid and (kept := hybrid.resumable(start)) < start:
            raise InputError(f"@{entry.name} no longer has its window or state for position {start}. Start at {kept}.")
        if start + len(tokens) > (context := min(context, entry.limit_of("positions") or context)):
            raise ContextError(
                f"@{entry.name} cannot take {len(tokens):,} tokens from position {start:,} on: the context holds "
                f"{context:,}. Give fewer, or load the model with a larger context (--context)."
            )
        return Segment(tokens, start, sequence._table, hybrid, inputs)

    def _run(self, step: Step, segments: dict[Sequence, Segment], all_logits: bool, wanted: list[str]) -> Arrays:
        """After a failure, the program's part of each KV cache ends where its segment starts."""
        entry = step.entry
        cached = segments if entry.page_bytes else {}
        try:
            for sequence, (tokens, start, table, hybrid, *_) in cached.items():
                sequence._rewind_program(entry.name, start)
                if hybrid:
                    # What it writes beyond the sequence's tokens is a draft, which the next feed takes back.
                    hybrid.hold(range(len(sequence), len(sequence) + 1))
                    hybrid.expect(start, start + len(tokens))
                self._pages.make_writable(table, start, start + len(tokens))
            wait = step.start(list(segments.values()), all_logits, wanted, None)
            results = wait() if wanted else {}  # Waiting for nothing would drain the ranks' pipeline.
        except BaseException:
            for sequence, segment in cached.items():
                sequence._rewind_program(entry.name, segment.start)
            raise
        finally:
            for segment in cached.values() if entry.shares_windows else ():
                assert segment.hybrid
                segment.hybrid.rewind(segment.start)
        for sequence, segment in cached.items():
            sequence._reached[entry.name] = segment.start + (0 if entry.shares_windows else len(segment.tokens))
        return results
