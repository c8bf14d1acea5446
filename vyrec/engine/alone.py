"""Runs one request on an engine of its own, in the thread of whoever reads the answer."""

from collections import deque
from collections.abc import Callable, Generator
from dataclasses import replace

from vyrec.engine.engine import Engine, SchedulerConfig
from vyrec.engine.model import EngineModel
from vyrec.engine.requests import EngineRequest, Update
from vyrec.errors import InputError
from vyrec.runtime.device import Progress
from vyrec.runtime.sequence import Sequence, shared_length

ALONE = SchedulerConfig(idle_prefill_chunk=8192)
"""No request can come meanwhile, so only the size of a drafter's outputs bounds a feed."""


def run_alone(
    model: EngineModel, request: EngineRequest, progress: Progress | None, shorten: Callable[[], None] | None = None
) -> Generator[Update, None, None]:
    """The model takes a step only when the updates of the last have been read.

    If the answer can outgrow the context, `shorten` must then make the request's `full_prompt` shorter.
    """
    completion = request.completion
    if completion.is_complete and request.scores_prompt:
        yield from until_context_is_full(model, request, progress)
    elif completion.is_complete:
        yield Update([], finish_reason="length")
    while not completion.is_complete:
        yield from until_context_is_full(model, replace(request), progress)
        if shorten and not completion.is_complete:
            shorten()
            progress = None


def until_context_is_full(
    model: EngineModel, request: EngineRequest, progress: Progress | None
) -> Generator[Update, None, None]:
    """A lent sequence never shows more than it would without drafts: it gains a token as each update is read."""
    completion, lent, outcomes = request.completion, request.lent, deque[Update | Exception]()
    if lent is not None:
        tokens = (request.full_prompt or completion.prompt) + completion.tokens
        cut_to_prefix(model, lent, tokens[:1] if request.scores_prompt else tokens, progress)
    engine, request.deliver = Engine(model, ALONE, progress=progress), outcomes.append
    engine.submit([request])
    try:
        while not outcomes and engine.admit():
            engine.step()
        yield delivered(outcomes.popleft())
        shown = len(request.wanted)
        while outcomes or (engine.running and len(request.tokens) < model.context):
            if lent is not None:
                check_unchanged(lent, request.tokens[:shown])
            try:
                while not outcomes:
                    engine.step()
            finally:
                if lent is not None and len(lent) > shown:
                    lent.set_aside(len(lent) - shown)
            update = delivered(outcomes.popleft())
            if lent is not None:
                reveal(lent, request.tokens[shown], ends_round=not outcomes)
            shown += 1
            yield update
    finally:
        engine.abandon()


def reveal(sequence: Sequence, token: int, ends_round: bool) -> None:
    if not sequence.restore():  # Its owner has used it, and then put it back as it was.
        sequence.feed([token])
    if ends_round:
        sequence.truncate(len(sequence))


def delivered(outcome: Update | Exception) -> Update:
    if isinstance(outcome, Exception):
        raise outcome
    return outcome


def cut_to_prefix(model: EngineModel, sequence: Sequence, tokens: list[int], progress: Progress | None) -> None:
    shared = shared_length(sequence.tokens, tokens[:-1])  # The last token is fed for its logits.
    if model.speculator:
        shared = model.speculator.resumable(sequence, tokens, shared)
    sequence.truncate(shared)
    if progress and shared:
        progress(shared)


def check_unchanged(sequence: Sequence, expected: list[int]) -> None:
    if sequence.tokens != expected:
        raise InputError(
            "The sequence was changed while this answer was using it. "
            "Give each unfinished answer its own, such as sequence.fork()."
        )
