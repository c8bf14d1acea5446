"""What a sequence keeps beside its full-attention KV cache: sliding windows, and recurrent states.

Unlike that cache, these can go back only to a state checkpoint. The tokens after it are then computed again.
Drafts are the exception: until they are settled, it keeps all that it needs to go back to any of them.
"""

from collections.abc import Sequence

from vyrec.runtime.manifest import Entry
from vyrec.runtime.pages import PagePool
from vyrec.runtime.recurrent_states import RecurrentStates, StatePool
from vyrec.runtime.skipped_layers import SkippedLayers
from vyrec.runtime.sliding_caches import SlidingSlots, SlotPool


class HybridCache:
    """One sequence's, for one program."""

    def __init__(self, program: Entry, pools: Sequence[SlotPool], states: StatePool | None) -> None:
        self.windows = SlidingSlots(pools)
        self.states = RecurrentStates(states) if states else None
        self._skipped = SkippedLayers(program.warm_up) if program.warm_up else None
        self.first_result = 0
        """In the feed under way, the first token that needs all layers."""
        self.drafts = range(0)
        """The positions of the tokens that may be taken back."""

    @property
    def length(self) -> int:
        """The position that it can go on from."""
        return self.windows.length

    def lacks_windows_for(self, wanted: int) -> bool:
        """Whether it must go back to give the token at `wanted` a right result."""
        return self._skipped is not None and self._skipped.first_result(self.length) > wanted

    def resumable(self, length: int) -> int:
        """The most tokens, up to `length`, from which it can go on and give a right result at `length`."""
        kept = self._checkpoint(length)
        return self._checkpoint(self._skipped.restart_for(kept, length)) if self._skipped else kept

    def expect(self, wanted: int, end: int) -> None:
        """The tokens up to `end` come next, and the results of those from `wanted` on are read."""
        if self._skipped:
            if self.lacks_windows_for(wanted):
                self.rewind(self._skipped.restart_for(self.length, wanted))
            self.first_result = self._skipped.plan(self.length, wanted, end)
        if self.states:
            self.states.expect(self.length, self._settled(end))

    def reserve(self, start: int, count: int) -> int:
        """Take the tokens from `start` on as drafts: `count`, or as many as there is room for."""
        self.settle()
        self.hold(range(start, start + count))
        if self.states:
            self.hold(self.drafts[: self.states.reserve(count)])
        return len(self.drafts)

    def hold(self, drafts: range) -> None:
        self.drafts = drafts
        if self.states:
            self.states.hold(drafts)

    def settle(self, length: int | None = None) -> None:
        """The drafts that are left will stay, or those of the first `length` tokens."""
        if drafts := self.drafts:
            self.hold(range(0) if length is None else range(max(length, drafts.start), drafts.stop))
            self.sweep()

    def sweep(self) -> None:
        """After a step, give back what neither the next tokens nor a state checkpoint will read."""
        self.windows.sweep(self._settled(self.length))
        if self.states:
            self.states.sweep(self.length)

    def lent_to(self, program: Entry) -> "HybridCache":
        """For one call of a program that shares these windows. The caller rewinds what that writes."""
        lent = HybridCache(program, (), None)
        lent.windows = self.windows.part([sliding.name for sliding in program.sliding_caches])
        lent.hold(range(self.length, self.length + 1))
        return lent

    def share(self, other: "HybridCache", length: int) -> None:
        self.windows.share(other.windows, length := other._checkpoint(length))
        if self.states and other.states:
            self.states.share(other.states, length)
        if self._skipped and other._skipped:
            self._skipped.share(other._skipped, length)

    def start_at(self, length: int, first_result: int) -> None:
        """Give an empty one room for what `length` reads. Those rows are right for tokens from `first_result` on."""
        self.windows.start_at(length)
        if self.states and length:
            self.states.start_at(length)
        if self._skipped and first_result:
            self._skipped.start_before(first_result)

    def first_reader_of(self, positions: range) -> int:
        """The first token for which their rows are right in all layers, or 0 if none were skipped."""
        return self._skipped.first_reader_of(positions) if self._skipped else 0

    def rewind(self, length: int) -> None:
        length = self._checkpoint(length)
        for part in (self.windows, self.states, self._skipped):
            if part:
                part.rewind(length)

    def _settled(self, length: int) -> int:
        return min(length, self.drafts.start) if self.drafts else length

    def _checkpoint(self, length: int) -> int:
        """The latest position, up to `length`, for which both the windows' rows and the state are there."""
        length = self.windows.resumable(length)
        while self.states and (earlier := self.states.latest(length)) < length:
            length = self.windows.resumable(earlier)
        return length


class HybridCaches:
    """Makes those of a model's sequences."""

    def __init__(self, programs: Sequence[Entry], pages: PagePool) -> None:
        self._programs = [
            (
                program,
                [SlotPool(sliding, pages, program.page_positions) for sliding in program.sliding_caches],
                StatePool(pages, program.state_pages, in_place=not program.may_rerun) if program.state_pages else None,
            )
            for program in programs
            if (program.sliding_caches or program.state_pages) and not program.shares_windows
        ]

    def __call__(self) -> dict[str, HybridCache]:
        """For each program that needs one."""
        return {program.name: HybridCache(program, pools, states) for program, pools, states in self._programs}
