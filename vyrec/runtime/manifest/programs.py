"""The programs of a compiled module."""

from collections.abc import Collection
from itertools import count, takewhile
from typing import NamedTuple

from vyrec.formats.kv_cache import DEFAULT_KV_CACHE
from vyrec.runtime.abi import SlidingCache
from vyrec.runtime.manifest.buffers import Buffer
from vyrec.runtime.manifest.costs import Dispatch
from vyrec.runtime.manifest.launches import Allocation, Kernel, Launch
from vyrec.runtime.manifest.record import Record
from vyrec.runtime.manifest.weights import Constant, Weight
from vyrec.targets.gpu import SMALL_BATCH

STEP = "step"
"""The program that is a whole model."""


class Hybrid(NamedTuple):
    """What a program keeps for a sequence beside the full-attention KV cache, and the most tokens in a call."""

    sliding_caches: tuple[SlidingCache, ...]
    state_pages: int
    tokens: int


class WindowLayout(NamedTuple):
    """Where one layer keeps its rows in a page of that sliding-window cache. The rows of a head adjoin."""

    sliding: str
    offset: int
    heads: int
    head_bytes: int
    row_bytes: int


class Entry(Record):
    """One `exec.program`."""

    name: str
    number: int
    """Selects the program in the compiled code."""
    buffers: tuple[Buffer, ...]
    bounds: dict[str, int]
    """The largest value of each named size, in the order in which the code takes them."""
    index_limits: tuple[tuple[str, int], ...]
    at_most: tuple[tuple[int | str, int | str], ...]
    weights: tuple[Weight, ...]
    constants: tuple[Constant, ...]
    dispatches: tuple[Dispatch, ...]
    weight_bytes: int
    arena_bytes: int
    page_positions: int
    page_bytes: int
    """0 for a program without a KV cache."""
    sliding_caches: tuple[SlidingCache, ...] = ()
    window_layouts: tuple[WindowLayout, ...] = ()
    """Older artifacts lack them."""
    only_windows: bool = False
    """Whether the module has no other caches. Its block tables then need no pages behind them."""
    state_pages: int = 0
    """That hold one recurrent state of all its layers."""
    warm_up: int = 0
    """If it skips layers for the start of a long prompt: how many tokens fill all their sliding windows."""
    launches: tuple[Launch, ...] = ()
    """For a GPU, one for each dispatch."""
    scratch: tuple[Allocation, ...] = ()
    """For a GPU, the buffers of the arena."""
    shares: str | None = None
    """The program whose weights, arena and KV cache it can run on. That one's entry covers what both need."""
    own_cache: bool = False
    """Whether it has a part of the KV cache that the program which it `shares` does not fill."""
    shares_windows: bool = False
    """Whether its `sliding_caches` are those of the program which it `shares`."""
    second_hybrids: tuple[Hybrid, ...] = ()
    """Of the programs that share its memory."""
    own_weight_bytes: int | None = None
    """If others share its memory: its own weights and constants all lie below this offset."""

    @property
    def hybrids(self) -> tuple[Hybrid, ...]:
        """All that take pages of its KV cache."""
        own = Hybrid(self.sliding_caches, self.state_pages, self.bounds.get("tokens", 0))
        has_own = (own.sliding_caches or own.state_pages) and not self.shares_windows
        return (own, *self.second_hybrids) if has_own else self.second_hybrids

    @property
    def pages_a_position(self) -> float:
        """Of the full-attention KV cache."""
        return 0 if self.only_windows else 1 / self.page_positions

    @property
    def may_rerun(self) -> bool:
        """A GPU gives up on a host that is late, and then runs the step again. So that must change nothing in place."""
        return any(dispatch.on_host for dispatch in self.dispatches)

    @property
    def invariant_tokens(self) -> int:
        """In any step of up to so many tokens, a token has the same bits.

        Beyond a small batch a GPU has other kernels, and it may take over the experts that it left to the host.
        """
        ranges = (each for dispatch in self.dispatches if dispatch.on_host for each in dispatch.cost.condition.when)
        on_host = [most for size, least, most in ranges if size == "tokens" and least <= 1]
        return min([self.bounds["tokens"], *on_host, *[SMALL_BATCH] * bool(self.launches)])

    def limit_of(self, name: str) -> int | None:
        """The values of that input must stay below it."""
        return min((limit for input, limit in self.index_limits if input == name), default=None)


class Manifest(Record):
    target: str
    precision: str
    weights: str | None
    """The format that weights are converted to while loading."""
    kv_cache: str = DEFAULT_KV_CACHE
    context: int | None
    checkpoint: str | None
    """An absolute path or a hub id."""
    config_digest: str | None = None
    """Of the checkpoint's config. IR text stands for itself, and has none."""
    programs: dict[str, Entry]
    kernels: dict[str, Kernel] = {}
    """For a GPU."""
    host: "Manifest | None" = None
    """Of the programs that a GPU's step calls on the CPU. Their object code follows the kernels."""

    @property
    def stages(self) -> list[Entry]:
        """The step of each rank, if it is split among several."""
        names = takewhile(self.programs.__contains__, (f"{STEP}.{rank}" for rank in count()))
        return [self.programs[name] for name in names]

    def sharing(self, entry: Entry) -> list[Entry]:
        """The programs that can run on its memory."""
        return [other for other in self.programs.values() if other.shares == entry.name]

    def without(self, names: Collection[str]) -> "Manifest":
        """Without those second programs of the step, and the weights and windows that only they need."""
        step = self.programs.get(STEP)
        if step is None or step.own_weight_bytes is None:
            return self
        others = [other for other in self.sharing(step) if other.name not in names]
        size = max([step.own_weight_bytes, *(other.weight_bytes for other in others)])
        memory = {
            "weights": tuple(weight for weight in step.weights if weight.streamed_for or weight.offset < size),
            "constants": tuple(constant for constant in step.constants if constant.offset < size),
            "weight_bytes": size,
            "second_hybrids": tuple(hybrid for other in others for hybrid in other.hybrids),
        }
        kept = {name: each for name, each in self.programs.items() if name not in names or each.shares != STEP}
        return self.model_copy(update={"programs": kept | {STEP: step.model_copy(update=memory)}})

    def offloaded_by(self, entry: Entry) -> list[Entry]:
        """The host's programs that it calls or takes weights from, or that a program does which shares its memory."""
        entries = entry, *self.sharing(entry)
        names = dict.fromkeys(dispatch.kernel for each in entries for dispatch in each.dispatches if dispatch.on_host)
        names |= dict.fromkeys(weight.host_program for each in entries for weight in each.weights if weight.from_twin)
        return [self.host.programs[name] for name in names if name in self.host.programs] if self.host else []

    @property
    def loaders(self) -> set[str]:
        return {weight.loader for entry in self.programs.values() for weight in entry.weights if weight.loader}
