"""What the engine asks of a drafter. A wrong draft costs time, but never changes a token."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from vyrec.runtime.model import TokenModel
from vyrec.runtime.sequence import Sequence

FEW_ROWS = 128


class Draft(NamedTuple):
    """A guess at the tokens that follow a context."""

    tokens: list[int]
    """It may be empty."""
    confidences: list[float] | None = None
    """For each token, the chance that it is accepted if those before it are. The engine calibrates them."""


@dataclass(eq=False)
class DraftContext:
    """One drafter's view of one completion. It only grows, and never holds a token that was not verified.

    After a prefix cache hit, a preemption or a truncation there is a new context. Its sequence may then hold tokens
    from the start, with whatever second programs have cached for them, and no outputs come for those.
    """

    sequence: Sequence
    """The target's. A drafter may `call` second programs on it, also beyond its tokens, but not feed it."""
    tokens: list[int]
    """The prompt and the answer so far. It has at least one token more than `sequence`. Do not change it."""
    prompt_length: int = 0
    """Where the answer begins in `tokens`."""
    prediction: list[int] = field(default_factory=list)
    """What the user expects the answer to resemble."""
    state: Any = None
    """The drafter's own."""
    _unread: list[Mapping[str, np.ndarray]] = field(default_factory=list)
    unread: int = 0
    """How many of the sequence's last positions have outputs that were not taken yet."""

    def add_outputs(self, outputs: Mapping[str, np.ndarray]) -> None:
        """The engine gives those of the positions that the sequence has just gained."""
        count = len(next(iter(outputs.values())))
        # A few rows may wait for many rounds, and must not hold on to a step's whole array meanwhile.
        self._unread.append({name: rows.copy() for name, rows in outputs.items()} if count <= FEW_ROWS else outputs)
        self.unread += count

    def take_outputs(self) -> tuple[int, dict[str, np.ndarray]]:
        """A position, and the `Drafter.outputs` of all from there to the end of the sequence. Each comes once."""
        start, parts = len(self.sequence) - self.unread, self._unread
        self._unread, self.unread = [], 0
        if len(parts) < 2:
            return start, dict(*parts)
        return start, {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


class Drafter(ABC):
    """One serves all of a model's completions. What it knows of each belongs in that one's `DraftContext.state`.

    A `ContextError` from `propose` or `catch_up` means that the KV cache is full, and costs only that draft.
    Any other exception is logged, and the drafter is not asked about those contexts again.
    Threads that share a model may call it at once, each with contexts of its own.
    """

    outputs: tuple[str, ...] = ()
    """The named outputs of the target's step that it reads. Each has a row for each token."""
    longest: int = 8
    """The most tokens in a draft."""
    is_cheap: bool = False
    """Whether it takes no time to speak of. It is then asked in every round, and any other only when that pays."""

    def __init__(self, model: TokenModel) -> None:  # noqa: B027
        """It must not keep `model`, which is freed when its user drops it. Later, ask a context's sequence for it."""

    @classmethod
    def suits(cls, model: TokenModel) -> bool:
        """Whether the model has the outputs and the second programs that it needs."""
        return model.outputs.keys() >= set(cls.outputs)

    def resumable(self, sequence: Sequence, tokens: list[int], length: int) -> int:
        """How many of `tokens` a new context may take over from `sequence`, which has the first `length` of them.

        It is not asked on a GPU, where computing them again could change the answer.
        """
        return length

    def serves(self, context: DraftContext) -> bool:
        """Asked once about each new context. If not, it hears no more of that one."""
        return True

    @abstractmethod
    def propose(self, wanted: Mapping[DraftContext, int]) -> Mapping[DraftContext, Draft]:
        """Draft up to so many tokens, at least one, for each context. It may give fewer, or leave a context out.

        Each sequence holds all of its context's tokens but the last, the anchor. The drafts follow that one, and fit
        the model's context. Rounds may pass without a call, so there may be many outputs to take.
        """

    def catch_up(self, contexts: Collection[DraftContext]) -> None:  # noqa: B027
        """Take their outputs without drafting. Those that are left are dropped.

        This follows each prefill chunk, comes before a sequence is forked or outlives its completion, and bounds the
        outputs that pile up while no drafts are wanted. Only a drafter with `outputs` gets the call.
        """

    def release(self, context: DraftContext) -> None:  # noqa: B027
        """The context has ended. The garbage collector may call this, so it may close sequences but not use them."""

    def close(self) -> None:  # noqa: B027
        """The model is being closed."""
