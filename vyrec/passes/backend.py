"""What a back end gives the pipeline: passes of its own, and its choices of schedule."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cache
from pkgutil import resolve_name
from typing import Any, NamedTuple, TypeVar

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.passes import ModulePass

from vyrec.dialects import nn
from vyrec.dialects.buffer import Panels
from vyrec.dialects.exec import Tiling
from vyrec.passes.spaces import Space
from vyrec.passes.target import target_of
from vyrec.targets import Target, backend_of
from vyrec.targets.table import Backend

FEWEST_SPLITS = 4
Entry = TypeVar("Entry")


class Hook(Enum):
    """The extension points of the pipeline, where back ends' own passes run."""

    BEFORE_FORMING_KERNELS = auto()
    AFTER_FORMING_KERNELS = auto()
    BEFORE_FUSION = auto()
    AFTER_FUSION = auto()
    AFTER_TILING = auto()
    AFTER_CLEAN_UP = auto()
    LAST = auto()


@dataclass(frozen=True)
class KvSplits:
    """Split-KV attention, as in flash decoding: pages go round-robin to the splits."""

    count: int
    pages_at_once: int = 1
    least_pages: int = 2
    """A shorter context is not split. A batch-invariant target splits all alike, and ignores this."""


class Variant(NamedTuple):
    """A kernel's schedule for up to `most_rows`."""

    most_rows: int
    suffix: str
    """Of its name."""
    tiling: Tiling


def count_splits(attention: nn.AttentionOp, tasks: int, heads_per_task: int) -> int:
    """How many give one token about that many tasks."""
    heads, key_heads = nn.shape_of(attention.result)[1], nn.shape_of(attention.keys)[1]
    return max(tasks // (key_heads * math.ceil(heads // key_heads / heads_per_task)), FEWEST_SPLITS)


class Schedules(ABC):
    """A back end's choices for one module. Passes write them into the IR."""

    target: Target
    """With only those capabilities that this module may use."""

    @abstractmethod
    def tiling(self, root: Any) -> Tiling:
        """Of the kernel with this root op."""

    def variants(self, root: Any) -> list[Variant]:
        """For a kernel that wants others for fewer rows, from the fewest on."""
        return []

    def space(self, root: Any, defaults: Sequence[Tiling], is_small: bool) -> Space | None:
        """The legal schedules of variants that change together. `is_small` says that a small batch may run them."""
        return None

    @abstractmethod
    def panels(self, matrix: SSAValue, unit: int, grain: int) -> Panels:
        """The packed layout of a weight matrix, in which a row's runs have `unit` bytes or more."""

    @abstractmethod
    def kv_splits(self, attention: nn.AttentionOp) -> KvSplits:
        """For small batches."""


class BackendPass(ModulePass):
    """A pass that acts only on modules whose back end lists it. So any pipeline may name it, whatever the target."""

    is_required = False
    """Whether it lowers the IR, and so cannot be disabled."""

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        own = lowering_of(backend_of(target_of(op))).passes.values()
        if any(pass_.name == self.name for passes in own for pass_ in passes):
            self.rewrite(op)

    @abstractmethod
    def rewrite(self, module: ModuleOp) -> None: ...


@dataclass(frozen=True)
class Lowering:
    schedules: Callable[[ModuleOp, Any], Schedules]
    """From a module and its target."""
    passes: Mapping[Hook, tuple[BackendPass, ...]]
    on_request: Mapping[type[ModulePass], str] = field(default_factory=dict)
    """Passes that run only when asked for, each with the name of the pass that it then follows."""


@cache
def lowering_of(backend: Backend) -> Lowering:
    return resolve_name(backend.lowering)


def schedules_of(module: ModuleOp) -> Schedules:
    target = target_of(module)
    return lowering_of(backend_of(target)).schedules(module, target)


def entry_for(op: object, table: Mapping[type, Entry]) -> Entry | None:
    """Every product, a plugin's too, goes by `nn.ProductOp` unless it has an entry of its own."""
    return table.get(nn.ProductOp if isinstance(op, nn.ProductOp) and type(op) not in table else type(op))
